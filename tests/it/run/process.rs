//! The job sees what it would see unwrapped, and the caller sees the job's status.

mod idle_guard;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;

use crate::servers::Backend;
use crate::support::cli::{Site, is_alive};
use crate::support::wait_until;

pub fn a_term_handler_runs_to_its_end_under_the_lock(backend: &Backend) {
    let site = Site::on(backend);
    let text = "trap 'echo term >> log; until [ -e end ]; do sleep 0.05; done; exit 7' TERM; echo up > log; sleep 100 & wait";
    let holder = site.spawn(site.command("run --key k --ttl 6 --kill-after 1 -c").arg(text));
    site.wait_for_log("up");
    holder.signal(Signal::SIGTERM);
    site.wait_for_log("term");
    site.call("run --key k --wait=7s -- true").exits(75);
    site.write("end", "");
    holder.wait().exits(7);
    assert_eq!(site.log(), ["up", "term"]);
}

pub fn arguments_and_streams_pass_unchanged(backend: &Backend) {
    let site = Site::on(backend);
    let input: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let arguments = [&b"a b"[..], b"", b"*", b"$X", b"--key", b"--", b"\xff\n"];
    let text = r#"cat > copy; printf '%s|' "$@" > arguments; printf out; printf err >&2"#;
    let mut command = site.command("run -- sh -c");
    command
        .args([text, "sh"])
        .args(arguments.map(OsStr::from_bytes))
        .stdin(File::open(site.write("input", &input)).unwrap());
    let output = site.spawn(&mut command).wait().exits(0);
    assert_eq!((&*output.stdout, &*output.stderr), ("out", "err"));
    assert!(fs::read(site.path("copy")).unwrap() == input);
    assert_eq!(fs::read(site.path("arguments")).unwrap(), b"a b||*|$X|--key|--|\xff\n|");
}

#[test]
fn the_exit_status_is_the_jobs() {
    let site = Site::local();
    for code in [0, 1, 2, 75, 255] {
        assert_eq!(site.call(&format!("run -c 'exit {code}'")).exits(code).stderr, "");
    }
    for signal in
        [libc::SIGTERM, libc::SIGINT, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, 34, libc::SIGRTMAX()]
    {
        assert_eq!(
            site.call(&format!("run -c 'ulimit -c 0; kill -{signal} $$'")).status.signal(),
            Some(signal)
        );
    }
}

#[test]
fn each_signal_arrives_once() {
    let site = Site::local();
    let names = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "34", "40"];
    let traps: String = names.iter().map(|name| format!("trap 'echo {name} >> log' {name}; ")).collect();
    let text = format!("{traps} mkfifo end; exec 3<> end; echo up > log; until read -r line <&3; do :; done");
    let holder = site.spawn(site.command("run -c").arg(text));
    site.wait_for_log("up");
    for name in names {
        site.shell(&format!("kill -{name} -{}", holder.pid())).ok();
        site.wait_for_log(name);
    }
    site.write("end", "\n");
    holder.wait().ok();
    assert_eq!(site.log()[1..], names);
}

#[test]
fn children_that_clean_up_after_a_signal_are_covered_up_to_kill_after() {
    let site = Site::local();
    let child = "sh -c 'trap \"echo cleaning >> log\" TERM; echo $$ > child.pid; while :; do sleep 0.05; done' 2> /dev/null; :";
    let holder = site.spawn(site.command("run --key k --kill-after 3 -c").arg(child));
    let child = site.pid("child");
    holder.signal(Signal::SIGTERM);
    site.wait_for_log("cleaning");
    assert_eq!(site.call(&format!("run --key k --wait -- test ! -e /proc/{child}")).ok(), "");
    assert_eq!(holder.wait().status.signal(), Some(libc::SIGTERM));
}

#[test]
fn the_job_inherits_what_the_caller_passed() {
    let site = Site::local();
    let probes = ["grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status", "ls -l /proc/self/fd/ 2> /dev/null"];
    let callers = [
        "",
        "nohup",
        "env --ignore-signal=CHLD,PIPE,INT --block-signal=USR1,CHLD,TERM",
        "umask 027; 7< /dev/null <&-",
    ];
    for (caller, probe) in callers.into_iter().flat_map(|caller| probes.map(|probe| (caller, probe))) {
        let [bare, wrapped] = ["", "cronlock run --"].map(|wrapper| {
            site.shell(&format!(
                "{caller} {wrapper} {probe} | sed -E 's/.* ([0-9]+) -> (.[a-z]*).*/\\1 \\2/'"
            ))
            .ok()
        });
        assert!(!bare.is_empty());
        assert_eq!(bare, wrapped, "{caller} {probe}");
    }
}

#[test]
fn a_signal_that_the_caller_ignores_is_not_a_request_to_stop() {
    let site = Site::local();
    let holder = site.start_worker("a", "");
    let waiter = site
        .spawn(site.program("nohup").args(["cronlock", "run", "--key", "k", "--wait", "--", "echo", "ran"]));
    wait_until("the waiter", || site.state().queue.len() == 1);
    waiter.signal(Signal::SIGHUP);
    site.end_worker("a");
    holder.wait().ok();
    assert_eq!(waiter.wait().ok(), "ran\n");
}

#[test]
fn a_command_that_cannot_start_leaves_the_firing_to_others() {
    let site = Site::local();
    site.shell(
        "echo true > plain; printf '#!/no/such\\n' > broken; echo 'echo ran $1' > bare; chmod +x broken bare",
    )
    .ok();
    let run = |command: &str| site.call(&format!("run --key k --schedule @yearly -- {command}"));
    run("no-such-program").says(127, "not found");
    run("./plain").says(126, "execute permission");
    run("/tmp").says(126, "cannot execute");
    site.write("alien", b"\x7fELF\0\0\0\0");
    site.shell("chmod +x alien").ok();
    run("./alien").says(126, "cannot execute");
    run("./broken").says(127, "#! line");
    assert_eq!(run("./bare x").ok(), "ran x\n");
    let ends: Vec<_> = site.runs().iter().map(|run| (run.outcome.as_str(), run.exit_code)).collect();
    assert_eq!(ends, [("not_started", Some(127)), ("succeeded", Some(0))]);
}

#[test]
fn a_background_child_does_not_hold_up_the_run() {
    let site = Site::local();
    for flags in ["", "--capture"] {
        assert_eq!(
            site.call(&format!("run {flags} -c 'sleep 100 & echo $! > child.pid; echo done'")).ok(),
            "done\n"
        );
        assert!(is_alive(site.pid("child")));
        site.shell("kill $(cat child.pid)").ok();
    }
}

#[test]
fn in_ci_the_death_of_the_steps_shell_is_a_cancel() {
    let site = Site::local();
    let step =
        "CI=true cronlock run -c 'trap \"echo term >> log; exit\" TERM; echo up > log; sleep 100 & wait'; :";
    let shell = site.spawn(site.program("sh").args(["-c", step]));
    site.wait_for_log("up");
    shell.signal(Signal::SIGKILL);
    site.wait_for_log("term");

    site.shell("CI=true cronlock run -c 'echo up > b; sleep 1; echo survived >> log' & until [ -e b ]; do sleep 0.05; done").ok();
    site.wait_for_log("survived");
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn as_pid_1_it_takes_signals_and_leaves_no_zombies() {
    let site = Site::local();
    let text = "(true &); until [ $(ls /proc | grep -c '^[0-9]') -le 6 ] && ! grep -q ') Z' /proc/[0-9]*/stat 2> /dev/null; do sleep 0.05; done; echo up > log; sleep 100";
    let container = site.spawn(site.program("unshare").args([
        "--pid",
        "--fork",
        "--mount-proc",
        "cronlock",
        "run",
        "-c",
        text,
    ]));
    site.wait_for_log("up");
    site.shell(&format!("kill $(ps -o pid= --ppid {})", container.pid())).ok();
    assert_eq!(container.wait().status.code(), Some(143));
}

#[test]
fn a_timeout_kills_a_process_that_keeps_changing_its_id() {
    let site = Site::local();
    let hopper = "perl -e '$SIG{TERM} = q(IGNORE); for (1..20000) { fork and exit; select undef, undef, undef, 0.002 }'";
    let text = format!("exec 9>> mutex; flock 9; {hopper}; sleep 100");
    site.spawn(site.command("run --timeout 3 --kill-after 200ms -c").arg(text)).wait().exits(124);
    site.shell("flock -n mutex true").ok();
}

#[test]
fn a_nested_job_gets_one_term() {
    let site = Site::local();
    site.write(
        "job",
        "trap 'echo term >> log' TERM; echo $$ > job.pid; while :; do sleep 0.05; done 2> /dev/null",
    );
    let outer =
        site.spawn(&mut site.command("run --key k --ttl 6 --kill-after 1 -- cronlock run --key k -- sh job"));
    site.pid("job");
    site.look(async |link| link.ask_to_stop("operator").await.unwrap());
    outer.wait().exits(76);
    assert_eq!(site.log(), ["term"]);
}

#[test]
fn a_job_that_reloaded_on_hup_may_still_leave_a_daemon() {
    let site = Site::local();
    let text = "trap 'echo hup >> log' HUP; echo up > log; until grep -q hup log; do :; done; sleep 1; sleep 100 & echo $! > daemon.pid";
    let holder = site.spawn(site.command("run --kill-after 100ms -c").arg(text));
    site.wait_for_log("up");
    holder.signal(Signal::SIGHUP);
    holder.wait().exits(0);
    assert!(is_alive(site.pid("daemon")));
    site.shell("kill $(cat daemon.pid)").ok();
}

#[test]
fn in_ci_kill_after_ends_a_job_that_sits_out_a_cancel() {
    for (start, cancel) in [("exec", Signal::SIGINT), ("exec", Signal::SIGTERM), ("", Signal::SIGKILL)] {
        let site = Site::local();
        site.write("job", "trap '' INT TERM; echo $$ > job.pid; while [ -e job ]; do sleep 0.05; done");
        let step = format!("{start} cronlock run --key k --id x --kill-after 200ms -- sh job; :");
        let shell = site.spawn(site.program("sh").args(["-c", &step]).env("GITHUB_ACTIONS", "true"));
        let job = site.pid("job");
        shell.signal(cancel);
        site.call(&format!("run --key k --id x --wait -- test ! -e /proc/{job}")).ok();
        assert_eq!(site.runs()[0].exit_code, Some(137), "{cancel}");
    }
}

#[test]
fn the_cpu_time_and_peak_memory_of_a_grandchild_are_measured() {
    let site = Site::local();
    site.write("job.py", "import time\nblock = b'x' * (100 << 20)\nwhile time.process_time() < 0.5: pass");
    let said = site.call("run -v -c 'python3 job.py; sleep 1'").exits(0).stderr;
    let words: Vec<_> = said.split_once("it used ").unwrap().1.split(' ').collect();
    let (seconds, megabytes): (f64, u32) = (words[0].parse().unwrap(), words[5].parse().unwrap());
    assert!((0.5..1.4).contains(&seconds) && (100..150).contains(&megabytes), "{said}");
}
