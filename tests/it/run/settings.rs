//! Where settings come from, and bad input.

use crate::servers::redis::Redis;
use crate::support::cli::Site;
use crate::support::process::free_port;
use crate::support::relay::Relay;

#[test]
fn bad_usage_gets_one_line_and_no_job() {
    let site = Site::local();
    let long = format!("--key {}", "x".repeat(201));
    for (flags, cause) in [
        ("--key ''", "empty"),
        (&long, "200 bytes"),
        ("--key 'a\rb'", "control character"),
        ("--ttl soon", "such as 500ms"),
        ("--ttl 500ms", "from 1s"),
        ("--timeout 0", "longer than zero"),
        ("--timeout 5M", "such as"),
        ("--wait 30s", "--wait="),
        ("--schedule '* * *'", "five fields"),
        ("--schedule '0 0 30 2 *'", "never fires"),
        ("--schedule @daily --tz Mars/Base", "time zone"),
        ("--tz UTC", "--tz needs --schedule"),
        ("--skip-code 256", "--skip-code"),
        ("--namespace a/b", "letters"),
        ("--backend ftp://host", "no ftp:// backend"),
        ("--backend localhost:6379", "a URL such as"),
        ("--backend ''", "a URL such as"),
        ("--backend sqlite://relative.db", "absolute path"),
        ("--backend local --backend sqlite:///x", "majority of two"),
        ("--backend local --backend local --backend sqlite:///x", "named twice"),
        ("--bakend local", "--backend"),
        ("--id x --schedule @daily", "'--id <TEXT>' cannot be used with '--schedule <EXPR>'"),
        ("--slots 2 --shared", "--shared"),
        ("--replace --shards 2", "--replace"),
        ("--prefer a --rotate", "--rotate"),
        ("--failover", "--failover needs"),
        ("--parallel 2", "--parallel needs --shards"),
        ("--shards 0", "from 1"),
        ("--shards a,b,a", "twice"),
        ("--slots 0", "--slots"),
        ("--ping mailto:x", "--ping"),
        ("-c true", "cannot be used with"),
    ] {
        assert_eq!(site.call(&format!("run {flags} -- echo ran")).says(64, cause).stdout, "");
    }
    for command in ["cd /tmp", ". env", "A=hunter2 true", "command -v x"] {
        assert!(!site.call(&format!("run -- {command}")).says(64, "-c").stderr.contains("hunter2"));
    }
    site.call("run").says(64, "no command");
    site.call("run -c ' '").says(64, "empty");
}

#[test]
fn no_message_shows_a_password() {
    let site = Site::local();
    for url in [
        "redis://:hunter2@127.0.0.1:port",
        "postgres://me:hunter2/x@127.0.0.1",
        "mysql:/me:hunter2@127.0.0.1",
        "'host=x password=hunter2'",
        "'postgres://127.0.0.1/d&password=hunter2'",
        "'mysql://127.0.0.1/d;password=hunter2'",
        "'redis://:hunter2localhost:1'",
    ] {
        site.write("config.toml", format!("backend = {url}"));
        for line in [format!("--backend {url}"), "--config config.toml".into()] {
            let output = site
                .spawn(site.command(&format!("run {line} -- true")).env_remove("CRONLOCK_BACKEND"))
                .wait();
            assert!([64, 78].contains(&output.code()) && !output.stderr.contains("hunter2"), "{output:?}");
        }
    }
    for line in ["run PGPASSWORD=hunter2 psql", "run -- 'psql postgres://me:hunter2@db'"] {
        assert!(!site.call(line).stderr.contains("hunter2"));
    }
    assert!(!site.call("run redis://:hunter2@127.0.0.1 -- true").exits(64).stderr.contains("hunter2"));
}

#[test]
fn a_url_in_the_wrong_place_does_not_show_its_password() {
    let site = Site::local();
    for url in ["redis://:hunter2@127.0.0.1", "redis://:hunter2localhost:1", "mysql://h/d;password=hunter2"] {
        for start in
            ["", "status", "history", "logs", "pause", "forget", "doctor", "serve", "status --config"]
        {
            let output = site.call(&format!("{start} '{url}'"));
            assert!(output.code() != 0 && !format!("{output:?}").contains("hunter2"), "{start}: {output:?}");
        }
    }
}

#[test]
fn a_mistyped_url_is_no_outage() {
    let site = Site::local();
    for url in [
        "postgres://[::1",
        "postgres://[]/d",
        "postgres://a%zz/d",
        "redis://127.0.0.256",
        "etcd://127.0.0.1:0",
    ] {
        let output = site.call(&format!("run --backend '{url}' --on-unavailable run -- echo ran"));
        assert_eq!(output.exits(64).stdout, "");
    }
}

#[test]
fn a_password_file_has_a_size_limit() {
    let site = Site::local();
    site.call("run --password-file /dev/zero -- true").says(78, "over 64 KiB");
    site.call("serve --listen 127.0.0.1:0 --auth-file /dev/zero").says(78, "over 64 KiB");
}

/// A Redis that wants no password refuses a login with one, so a run on it proves that none was sent.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_password_goes_only_to_its_own_backend() {
    let (locked, open) = (Redis::start(&["requirepass hunter2"]), Redis::start(&[]));
    let (locked, open) = (locked.url(), open.url());
    let site = Site::local();
    site.write("secret", "hunter2");
    site.write("wrong", "hunter3");
    let run = |config: String, variable: &str, flags: String| {
        site.write("config.toml", format!("password_file = 'secret'\n{config}"));
        let mut command = site.command(&format!("run --config config.toml --key k {flags} -- true"));
        match variable {
            "" => command.env_remove("CRONLOCK_BACKEND"),
            urls => command.env("CRONLOCK_BACKEND", urls),
        };
        site.spawn(&mut command).wait()
    };
    let config = || format!("backend = '{locked}'\n");
    run(config(), "", String::new()).ok();
    run(config(), "", format!("--backend {open}")).ok();
    run(config(), &open, String::new()).ok();
    run(config(), "", format!("--backend {locked}/1")).ok();
    run(config(), "", format!("--fallback {open}")).ok();
    run(config(), &format!("{locked} {open}/1 {open}/2"), String::new()).ok();
    run(config(), "", "--password-file wrong".into()).says(69, "WRONGPASS");
    run(format!("{}[jobs.k]\nbackend = '{open}'", config()), "", String::new()).ok();
    run(String::new(), &locked, String::new()).ok();
    run(String::new(), &locked, format!("--backend {open}")).ok();
    run(format!("backend = ['{locked}/2', '{locked}/3', '{locked}/4']"), "", String::new()).ok();
    run(
        format!("backend = 'postgres://127.0.0.1:{}/d'\nfallback = '{open}'", free_port()),
        "",
        String::new(),
    )
    .exits(0);
    run(format!("fallback = '{locked}/5'"), "", format!("--backend {} --password-file wrong", site.urls[0]))
        .ok();
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn captured_output_holds_no_secret_that_we_know() {
    let site = Site::local();
    site.write("secret", "hunter1");
    site.write("member", "hunter2");
    let ping = format!("http://127.0.0.1:{}/hunter3-0123456789", free_port());
    site.write(
        "config.toml",
        format!("backend = 'redis://a?password_file=member'\npassword_file = 'secret'\nping = '{ping}'"),
    );
    let run = |script: &str| {
        let mut command =
            site.command(&format!("run --config config.toml --key k --capture --backend {}", site.urls[0]));
        command.env("CRONLOCK_BACKEND", "redis://:hunter4%40x@a").env("PGPASSWORD", "hunter5");
        let output = site.spawn(command.args(["-c", script])).wait().exits(0);
        assert!(output.stdout.contains("hunter"), "the job's own output is left alone");
        site.call("logs k").exits(0).stdout
    };
    let stored = run("env; cat config.toml secret member; echo ' hunter4@x'");
    assert!(stored.contains("CRONLOCK_BACKEND=redis://:***@a") && !stored.contains("hunter"), "{stored}");
    // The tail that is kept starts after the `hu`.
    let stored = run("echo hunter5; yes | head -c 65530");
    assert!(stored.starts_with("***\ny\n"), "{:.40}", stored);
}

#[test]
fn a_store_is_named_once_however_it_is_spelt() {
    let site = Site::local();
    site.shell("mkdir real; ln -s real link").ok();
    let file = |folder: &str| format!("sqlite://{}/locks.db", site.path(folder).display());
    for (first, second) in [
        (file("real"), file("link")),
        ("redis://localhost".into(), "redis://127.0.0.1:6379/0?timeout=1".into()),
    ] {
        site.call(&format!("run --backend {first} --fallback {second} -- true")).says(64, "named twice");
        site.call(&format!("init {first} local {second}")).says(64, "named twice");
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_store_behind_a_proxy_is_not_taken_for_another() {
    let redis = Redis::start(&[]);
    let relays = [Relay::to(&[redis.port]), Relay::to(&[redis.port])];
    let (direct, [one, two]) = (redis.url(), relays.each_ref().map(|relay| relay.reroute(&redis.url())));
    let site = Site::at(&[direct.clone(), one.clone(), two.clone()]);
    for flags in ["--key a".into(), format!("--key b --backend {direct} --fallback {one}")] {
        let output = site.call(&format!("run {flags} --id x --on-unavailable run -- echo ran"));
        assert_eq!(output.says(69, "are the same store").stdout, "");
    }
    assert_eq!(site.call(&format!("run --key b --backend {direct} --id x -- echo ran")).ok(), "ran\n");
    let quorum = format!("{direct} {one} {direct}/1");
    for line in [
        format!("cronlock init --config new.toml {quorum}"),
        format!("CRONLOCK_BACKEND='{quorum}' cronlock doctor"),
    ] {
        let output = site.shell(&line);
        assert!(output.code() != 0 && format!("{output:?}").contains("are the same store"), "{output:?}");
    }
    site.call(&format!("init --config new.toml {direct}/1 {one}/2 {two}/3")).exits(0);
    assert_eq!(redis.info("db3"), "");
}

#[test]
fn nothing_falls_back_to_local_by_accident() {
    let site = Site::local();
    let run =
        |set_up: &str| site.shell(&format!("unset CRONLOCK_BACKEND; {set_up} cronlock run -- echo ran"));
    run("CRONLOCK_BACKEND=").says(78, "CRONLOCK_BACKEND is set but empty");
    run("CRONLOCK_BACKEND=nonsense").says(78, "a URL such as");
    run("CRONLOCK_NAMESPACE=/").says(78, "environment");
    run("CRONLOCK_HOST=redis.example").says(78, "older script");
    run("CRONLOCK_CONFIG=absent.toml").says(78, "absent.toml");
    for (text, cause) in [
        ("backend = redis", "line 1"),
        ("bakend = 'local'", "bakend"),
        ("backend = ''", "a URL such as"),
        ("backend = []", "empty"),
        ("ttl = 'soon'", "such as 500ms"),
        ("quiet = 'yes'", "true or false"),
        ("[jobs.other]\ntimeot = 5", "timeot"),
        ("[jobs.a.b]\nttl = 5", "quotes"),
        ("slots = 2\nshared = true", "cannot be used with"),
    ] {
        site.write(".config/cronlock/config.toml", text);
        assert_eq!(run("").says(78, cause).stdout, "");
    }
    run("ln -sf nowhere .config/cronlock/config.toml;").says(78, "config.toml");
}

#[test]
fn flags_beat_variables_beat_the_jobs_table_beats_defaults() {
    let site = Site::local();
    site.write(".config/cronlock/config.toml", "node = 'default'\nttl = 7\nverbose = true\n[jobs.k]\nnode = 'job'\nschedule = '@yearly'\nskip_code = 0\nwait = true\n[jobs.silent]\nverbose = false");
    let plan = |line: &str| site.shell(&format!("{line} --dry-run -- true")).ok();
    assert!(plan("cronlock run --key other").contains("node     default\n"));
    assert!(
        plan("cronlock run --key k")
            .contains("node     job\nlock     an exclusive lock with a TTL of 7s, waiting for as long")
    );
    assert!(plan("CRONLOCK_NODE=variable cronlock run --key k").contains("node     variable\n"));
    assert!(plan("CRONLOCK_NODE=variable cronlock run --key k --node flag").contains("node     flag\n"));
    assert!(plan("cronlock run --key k --lock-only").contains("claim    nothing"));
    assert!(site.runs().is_empty());

    assert!(site.call("run --key k -- true").exits(0).stderr.contains("acquired"));
    assert!(plan("cronlock run --key k").contains("it would skip: the firing of"));
    site.call("run --key k --quiet -- true").ok();
    site.call("run --key silent -- true").ok();
}

#[test]
fn the_default_needs_no_set_up_and_is_one_file_whatever_the_environment() {
    let site = Site::local();
    // In a namespace of its own, and forgotten afterwards, as this is the user's real file.
    let run = |variables: &str| {
        site.shell(&format!("unset CRONLOCK_BACKEND; {variables} cronlock run --key k --hold 10m -- echo hi"))
    };
    assert_eq!(run("").ok(), "hi\n");
    run("HOME=/nonexistent XDG_STATE_HOME=/x XDG_RUNTIME_DIR=/y TMPDIR=/z").exits(75);
    std::os::unix::fs::symlink("/bin/sh", site.path("cron")).unwrap();
    site.shell("unset CRONLOCK_BACKEND; ./cron -c 'cronlock run --key k -- true; exit $?'")
        .says(78, "`cronlock init local`");
    site.shell("./cron -c 'cronlock run --backend local --key k -- true; [ $? = 75 ]'").ok();
    site.through("local".into()).look(async |link| link.forget().await.unwrap());
}

#[test]
fn the_short_help_fits_one_screen() {
    let help = Site::local().call("run -h").ok();
    assert!(
        help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80) && help.contains("Example"),
        "{help}"
    );
}
