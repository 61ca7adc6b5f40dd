//! `cronlock init`, and config files as people save them.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::cli::Site;
use crate::support::process::free_port;
use crate::support::root::isolated;

#[test]
fn the_file_is_written_once_the_backend_works_and_is_never_replaced_silently() {
    let site = Site::local();
    let url = |name: &str| format!("sqlite://{}", site.path(name).display());
    let init = |arguments: &str| site.call(&format!("init --config c/c.toml {arguments}"));
    site.write("broken.db", "this is not a database, though it is long enough to have a header");
    init(&format!("{} {} {}", url("a.db"), url("b.db"), url("broken.db"))).says(69, "broken.db");
    init(&format!("{} {}", url("a.db"), url("b.db"))).says(64, "quorum");
    init("nonsense").says(64, "a backend is");
    if cfg!(feature = "redis") {
        let down = init(&format!("--connect-timeout 200ms redis://:hunter2@127.0.0.1:{}", free_port()));
        assert!(!down.says(69, "cannot reach").stderr.contains("hunter2"));
    }
    assert!(!site.path("c").exists());

    init(&format!("{} --namespace live", url("a.db"))).says(0, "CRONLOCK_CONFIG=");
    let first = site.read("c/c.toml");
    init(&url("b.db")).says(78, "--force");
    assert_eq!(site.read("c/c.toml"), first);
    init(&format!("--force {} {} {}", url("a.db"), url("b.db"), url("c.db"))).exits(0);
    assert_eq!(site.read("c/c.toml.old"), first);
    assert_eq!(fs::metadata(site.path("c/c.toml.old")).unwrap().mode() & 0o777, 0o600);
    let plan = site.shell("unset CRONLOCK_BACKEND; cronlock run --config c/c.toml --dry-run -- true").ok();
    assert!(plan.contains(&format!("{}, {}", url("b.db"), url("c.db"))), "{plan}");
}

#[test]
fn force_keeps_the_other_settings_unless_they_belong_to_the_old_backend() {
    let site = Site::local();
    let url = |name: &str| format!("sqlite://{}", site.path(name).display());
    let (a, b, c) = (url("a.db"), url("b.db"), url("c.db"));
    let rest =
        "namespace = 'live' # ours\nping = 'https://example.org/secret'\n\n[jobs.report]\nttl = '7s'\n";
    let path = site.write("c.toml", format!("# Hello\nbackend = '{a}'\nfallback = '{c}'\n{rest}"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    let init = |arguments: &str| site.call(&format!("init --config c.toml --force {arguments}")).exits(0);
    init(&b);
    assert_eq!(site.read("c.toml"), format!("# Hello\nbackend = \"{b}\"\nfallback = '{c}'\n{rest}"));
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
    assert!(init(&c).stderr.contains("it is the backend now"));
    assert_eq!(site.read("c.toml"), format!("# Hello\nbackend = \"{c}\"\n{rest}"));

    site.write("password", "hunter2");
    site.write("c.toml", format!("backend = '{a}'\npassword_file = 'password'\n"));
    init(&format!("{a} --namespace other"));
    assert!(site.read("c.toml").ends_with("password_file = 'password'\nnamespace = \"other\"\n"));
    assert!(init(&b).stderr.contains("removed password-file"));
    assert!(!site.read("c.toml").contains("password_file"));

    site.write("c.toml", "not toml");
    assert!(init(&a).stderr.contains("none of its settings"));
}

#[cfg(feature = "redis")]
#[test]
#[ignore = "needs root and redis-server: see tests/run.sh"]
fn a_password_is_never_open_to_all_and_users_are_told_how_to_get_in() {
    let script = r#"
        umask 077; mkdir -m 777 home; url=redis+unix://:hunter2@/run/r.sock; file=/etc/cronlock/config.toml
        redis-server --port 0 --unixsocket /run/r.sock --unixsocketperm 777 --requirepass hunter2 > /dev/null &
        as() { user=$1; shift; HOME=$PWD/home setpriv --reuid $user --regid $user --init-groups "$@"; }
        cronlock init "sqlite://$PWD/locks.db"; stat -c 'open %a' /etc/cronlock $file
        cronlock init --force $url; stat -c 'closed %a' $file
        as daemon cronlock run -- true || echo "refused $?"
        echo '@daily daemon cronlock run -- true' | cronlock crontab check --system - || true
        cronlock init --force --group daemon $url; cronlock init --force $url; stat -c 'shared %a %G' $file
        as daemon cronlock run -- echo it ran
        as daemon cronlock init $url; stat -c 'own %a %U' home/.config/cronlock/config.toml
        redis-cli -s /run/r.sock -a hunter2 --no-auth-warning dbsize | sed 's/^/records /'"#;
    let site = Site::local();
    let output = isolated(&site, script).wait().exits(0);
    let said = output.stdout + &output.stderr;
    for text in [
        "open 755\nopen 644",
        "closed 600",
        "--force --group NAME",
        "refused 78",
        "daemon may not read",
        "shared 640 daemon",
        "it ran",
        "own 600 daemon",
        "records 2\n",
    ] {
        assert!(said.contains(text), "{text}: {said}");
    }
    assert!(!said.contains("hunter2"), "{said}");
}

#[test]
fn a_config_file_reads_the_same_from_any_editor() {
    let site = Site::local();
    let run = |text: &[u8]| {
        site.write("c.toml", text);
        site.call("run --config c.toml -k a --dry-run -- true")
    };
    let plain = "# caf\u{e9}\nttl = \"7s\"\n\n[jobs.a]\nid = 'x'\n";
    let expected = run(plain.as_bytes()).ok();
    assert!(expected.contains("7s"), "{expected}");
    for text in
        [plain.replace('\n', "\r\n"), format!("\u{feff}{plain}"), plain.trim_end().replace('\n', " \t\n")]
    {
        assert_eq!(run(text.as_bytes()).ok(), expected);
    }
    run(b"# caf\xe9\nttl = 7\n").says(78, "save it as UTF-8");
}
