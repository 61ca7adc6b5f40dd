//! `--write`, to files and through crontab(1).

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::{CONFIG, crontab, name_backend};
use crate::support::cli::Site;
use crate::support::root::isolated;

const OLD: &[u8] = b"# caf\xe9\n@daily ship\n";

#[test]
fn a_file_is_replaced_behind_its_link_with_a_backup_elsewhere() {
    let site = Site::local();
    name_backend(&site);
    let real = site.write("real/jobs", OLD);
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    symlink(&real, site.path("link")).unwrap();
    let said = site.call("crontab wrap --all --write link").exits(0).stderr;
    assert!(site.path("link").is_symlink() && site.read("link").contains("run --key ship-"));
    assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(site.path("real")).unwrap().count(), 1);

    let backup = said.lines().find(|line| line.contains("the old text")).unwrap().rsplit(' ').next().unwrap();
    assert_eq!((&*fs::read(backup).unwrap(), fs::metadata(backup).unwrap().mode() & 0o777), (OLD, 0o600));
    site.call("crontab wrap --all --write link").says(0, "nothing to change");
    site.call("crontab unwrap --write link").says(0, "unwrapped 1 line;");
    assert_eq!(fs::read(&real).unwrap(), OLD);

    fs::hard_link(&real, site.path("twin")).unwrap();
    site.call("crontab wrap --all --write link").exits(78).stderr.find("hard links").unwrap();
    site.call("crontab wrap --all --write -").says(64, "standard input");
    assert!(site.shell("cronlock crontab wrap --all - < link").exits(0).stdout.contains("run --key ship-"));
    site.shell("cronlock crontab wrap --all link > /dev/full").says(125, "standard output");
}

#[test]
fn lines_that_would_not_work_are_not_written() {
    let site = Site::local();
    let refused = |text: &str, cause: &str| {
        let said = crontab(&site, "wrap --all --write", text).exits(78).stderr;
        assert!(said.contains(cause) && said.contains("nothing was written"), "{said}");
        assert_eq!(site.read("tab"), text);
    };
    site.write(CONFIG, "");
    refused("@daily ship\n", "`cronlock init URL`, or for this host alone with `cronlock init local`");
    refused("@daily cronlock run -k a -- old\n@daily ship\n", "tab:2: `run` would exit 78");
    assert!(crontab(&site, "wrap --all", "@daily ship\n").exits(0).stderr.contains("no backend is named"));
    site.write(CONFIG, "backend = 'local'\nttl = 'soon'\n");
    refused("@daily ship\n", "ttl");
    name_backend(&site);
    refused("CRONLOCK_BACKEND=\"\"\n@daily ship\n", "set but empty");
    refused("# cronlock: key=a\n@daily ship\n@hourly cronlock run -k a -- old\n", "another job on line 2");

    // Another line's fault was there before.
    crontab(&site, "wrap --all --write", "@daily ship\n@daily cronlock run -- a | b\n").exits(0);
    assert!(site.read("tab").contains("run --key ship-"));
}

#[test]
fn an_edit_made_meanwhile_is_not_overwritten() {
    let site = Site::local();
    name_backend(&site);
    let mock = site.write(
        "mock/crontab",
        "#!/bin/sh\n[ $1 = -l ] || exec cat > installed\necho '@daily a' >> spool; cat spool\n",
    );
    fs::set_permissions(mock, Permissions::from_mode(0o755)).unwrap();
    site.shell("PATH=$PWD/mock:$PATH cronlock crontab wrap --all --write")
        .exits(78)
        .stderr
        .find("changed meanwhile")
        .unwrap();
    assert!(!site.path("installed").exists());
}

#[test]
fn on_busybox_a_missing_crontab_is_empty_and_an_unreadable_one_is_not() {
    let site = Site::local();
    site.write("mock/crontab", "#!/bin/sh\necho \"crontab: can't open 'root': $CAUSE\" >&2; exit 1\n");
    let check = |cause: &str| {
        site.shell(&format!("chmod +x mock/*; CAUSE='{cause}' PATH=$PWD/mock:$PATH cronlock crontab check"))
    };
    check("No such file or directory").ok();
    check("Permission denied").says(78, "Permission denied");
}

#[test]
#[ignore = "needs root and Debian's cron: see tests/run.sh"]
fn installed_crontabs_are_found_and_keep_their_owner() {
    let script = r#"
        cronlock crontab check
        mkdir -m 755 /etc/cronlock; echo 'backend = "local"' > /etc/cronlock/config.toml; chmod 644 /etc/cronlock/*
        echo '@daily ship | pack' > old; crontab -u daemon old
        cronlock crontab wrap --all --write --user daemon; crontab -u daemon -l
        cronlock crontab unwrap --write --user daemon; crontab -u daemon -l | cmp - old
        echo '@daily daemon ship' > /etc/cron.d/a.b; chown daemon:mail /etc/cron.d/a.b; chmod 664 /etc/cron.d/a.b
        cronlock crontab wrap --all --write /etc/cron.d/a.b; stat -c '%U:%G %a' /etc/cron.d/*
        printf '@daily nemo ship\n@daily root cronlock run -- ship\n' >> /etc/cron.d/a.b
        cronlock crontab check /etc/cron.d/a.b"#;
    let site = Site::local();
    let said = isolated(&site, script).wait().exits(1).stdout;
    for text in [
        "-c 'ship | pack'",
        "daemon:mail 664",
        "its name",
        "chown root",
        "chmod 644",
        "no user `nemo`",
        "not find cronlock",
    ] {
        assert!(said.contains(text), "{text}: {said}");
    }
}
