//! install.sh, and what a static binary must do without its host's libc. `.ci/test-packages` tests the packages.

use crate::support::WITH_CLOCK;
use crate::support::cli::{BINARY, Site};
use crate::support::root::isolated;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/install.sh");

#[test]
fn what_is_installed_runs_a_job_and_is_all_removed_again() {
    let site = Site::local();
    let install = |flags: &str| site.shell(&format!("umask 077; '{SCRIPT}' --prefix 'my prefix' {flags}"));
    assert!(install(&format!("--binary='{BINARY}'")).ok().contains("not on cron's PATH"));
    let files = site.shell("cd 'my prefix' && find . -type f -perm -o=r").ok();
    for file in [
        "bin/cronlock",
        "share/man/man1/cronlock-crontab-wrap.1",
        "share/man/man5/cronlock.toml.5",
        "share/bash-completion/completions/cronlock",
        "share/zsh/site-functions/_cronlock",
        "share/fish/vendor_completions.d/cronlock.fish",
    ] {
        assert!(files.contains(&format!("./{file}\n")), "{file}: {files}");
    }
    let line = site
        .shell("echo '@daily echo it ran' | 'my prefix/bin/cronlock' crontab wrap --all -")
        .exits(0)
        .stdout;
    assert!(line.contains("/my prefix/bin/cronlock' run"), "{line}");
    assert_eq!(site.shell(line.trim_start_matches("@daily")).ok(), "it ran\n");

    site.write("my prefix/bin/other", "");
    install("--uninstall").ok();
    assert_eq!(site.shell("find 'my prefix' -type f").ok(), "my prefix/bin/other\n");
    install("--binary none").says(1, "not an executable");
    install("--prefix").says(64, "needs a value");
    install("--force").says(64, "unknown argument");
}

#[test]
fn it_builds_in_the_target_folder_that_is_asked_for() {
    let site = Site::local();
    site.write(
        "mock/cargo",
        format!("#!/bin/sh\nmkdir -p \"$5/release\" && ln -s '{BINARY}' \"$5/release\"\n"),
    );
    let script = format!(
        "chmod +x mock/cargo; PATH=$PWD/mock:$PATH CARGO_TARGET_DIR=out DESTDIR=stage '{SCRIPT}' --prefix /usr"
    );
    assert!(!site.shell(&script).ok().contains("cron's PATH"));
    assert!(site.path("out/release/cronlock").exists() && site.path("stage/usr/bin/cronlock").exists());
}

#[test]
fn a_tarball_installs_the_binary_beside_the_script_unless_it_cannot_run() {
    let site = Site::local();
    let root = env!("CARGO_MANIFEST_DIR");
    site.shell(&format!("cp -r '{SCRIPT}' '{root}/man' '{root}/completions' . && ln -s '{BINARY}' cronlock"))
        .ok();
    site.shell("./install.sh --prefix usr").ok();

    site.shell("rm cronlock; printf '\\177ELF\\0' > cronlock; chmod +x cronlock").ok();
    site.shell("./install.sh --prefix usr").says(1, "does not run here");
    assert_eq!(site.shell("usr/bin/cronlock run -- echo it ran").ok(), "it ran\n");
}

/// Runs a script on a host where only an NSS module knows the user `remote` and the group `crew`.
fn with_a_directory(site: &Site, script: &str) -> String {
    let script = format!(
        r#"mount -t tmpfs -o mode=755 none /var/lib/extrausers; mount -t tmpfs none /var/tmp
        sed -i -E 's/^(passwd|group|shadow):.*/\1: files extrausers/' /etc/nsswitch.conf
        echo "remote:x:70001:70001::$PWD/home:/bin/sh" > /var/lib/extrausers/passwd
        echo 'remote:*:19000:0:99999:7:::' > /var/lib/extrausers/shadow
        printf 'remote:x:70001:\ncrew:x:70002:remote\n' > /var/lib/extrausers/group
        mkdir -p home/.config/cronlock
        echo "backend = 'sqlite://$PWD/home/own.db'" > home/.config/cronlock/config.toml
        chown -R remote: home; chmod 755 .
        as_remote() {{ setpriv --reuid remote --regid remote --init-groups env "$@"; }}
        {script}"#
    );
    isolated(site, &script).wait().exits(0).stdout
}

#[test]
#[ignore = "needs root and libnss-extrausers: see tests/run.sh"]
fn an_account_that_only_nss_knows_has_its_home_name_and_groups() {
    let site = Site::local();
    let script = "mkdir -m 700 closed
        for surroundings in '-u HOME' '-u HOME --ignore-signal=CHLD' HOME=$PWD/closed; do
            as_remote $surroundings cronlock run --key k -- echo it ran; rm home/own.db
        done";
    assert_eq!(with_a_directory(&site, script), "it ran\n".repeat(3));

    // A derived key holds the user's name, so every build must find the same one.
    let site = Site::local();
    site.write("lines", "@daily echo it ran\n");
    let script = "as_remote cronlock crontab wrap --all - < lines
        crontab -u remote lines; cronlock crontab wrap --all --user remote";
    let wrapped = with_a_directory(&site, script);
    let (own, roots) = wrapped.split_at(wrapped.len() / 2);
    assert!(own == roots && own.contains("--key"), "{wrapped}");

    let script =
        "echo \"@daily remote $PWD/bin/cronlock run --key k -- id -G\" > /etc/cron.d/k; cronlock rerun k";
    assert_eq!(with_a_directory(&Site::local(), script), "70001 70002\n");

    let script = "cronlock init sqlite://$PWD/locks.db --group crew > /dev/null
        stat -c %g /etc/cronlock/config.toml";
    assert_eq!(with_a_directory(&Site::local(), script), "70002\n");
}

#[test]
#[ignore = "needs root, cron, faketime and libnss-extrausers: see tests/run.sh"]
fn an_account_that_only_nss_knows_finds_its_crontab_line() {
    let site = Site::local();
    // Cron's clock is put forward to just before a minute. A key has a schedule only if its line was found.
    let script = r#"echo "0-59 * * * * $PWD/bin/cronlock run --key k -- echo it ran > new 2>&1; mv new log" |
            crontab -u remote -
        faketime -f +$((110 - $(date +%s) % 60)) cron -f &
        until [ -e home/log ]; do sleep 0.1; done
        cat home/log; as_remote HOME=$PWD/home cronlock status k --json --backend sqlite://$PWD/home/own.db"#;
    let said = with_a_directory(&site, &script.replace("faketime", WITH_CLOCK));
    assert!(said.starts_with("it ran\n") && said.contains("0-59 * * * *"), "{said}");
}
