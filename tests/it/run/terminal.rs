//! Under a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use nix::fcntl::{OFlag, open};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;
use nix::unistd::tcgetpgrp;

use crate::servers::Backend;
use crate::support::cli::Site;
use crate::support::wait_until;

/// An interactive shell with job control.
struct Console {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    shell: Child,
}

impl Console {
    fn open(site: &Site) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let tty = || open(&*ptsname_r(&master).unwrap(), flags, Mode::empty()).unwrap();
        let mut shell = site.program("setsid");
        shell.args(["--ctty", "sh", "-i"]).env("PS1", "prompt> ").stdin(tty()).stdout(tty()).stderr(tty());
        let (keyboard, screen) =
            (File::from(std::os::fd::OwnedFd::from(master)), Arc::<Mutex<String>>::default());
        let (mut display, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut buffer) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
        });
        Self { keyboard, screen, shell: shell.spawn().unwrap() }
    }

    /// Types, and waits for `answer`, which must not be a part of the echo.
    #[track_caller]
    fn press(&mut self, keys: &str, answer: &str) {
        self.screen.lock().unwrap().clear();
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        wait_until(answer, || self.screen.lock().unwrap().contains(answer));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        println!("{}", self.screen.lock().unwrap());
        let _ = (self.shell.kill(), self.shell.wait());
    }
}

pub fn the_job_reads_the_terminal_and_gets_one_ctrl_c(backend: &Backend) {
    let site = Site::on(backend);
    site.write("job", "trap 'echo int >> log; echo caught' INT; echo ready; read a; echo got $a; until [ -e log ]; do sleep 0.05; done; read a; exit 5");
    site.write("script", "cronlock run -- sh job; echo code $?; read a; echo then $a");
    let mut console = Console::open(&site);
    console.press("sh script\n", "ready");
    console.press("one\n", "got one");
    console.press("\x03", "caught");
    console.press("two\n", "code 5");
    console.press("three\n", "then three");
    assert_eq!(site.log(), ["int"]);
}

#[test]
fn ctrl_c_reaches_a_job_that_never_took_the_terminal_and_ends_the_callers_loop() {
    let site = Site::local();
    site.write(
        "script",
        "for n in 1 2; do cronlock run -c 'echo $$ >> log; echo ready; exec sleep 100'; done",
    );
    let mut console = Console::open(&site);
    console.press("bash script\n", "ready");
    console.press("\x03", "prompt>");
    assert_eq!(site.log().len(), 1);
}

#[test]
fn ctrl_z_suspends_both_and_fg_resumes_them() {
    let site = Site::local();
    site.write("job", "echo ready; read a; echo got $a; read a; echo got $a");
    let mut console = Console::open(&site);
    console.press("cronlock run -- sh job\n", "ready");
    console.press("\x1a", "prompt>");
    console.press("fg\none\n", "got one");
    console.press("\x1a", "prompt>");
    console.press("fg\ntwo\n", "got two");
    console.press("echo code $?\n", "code 0");
}

#[test]
fn a_job_that_was_suspended_past_its_lease_does_not_go_on() {
    let site = Site::local();
    site.write("job", "echo $$ > job.pid; echo ready; exec sleep 100");
    let mut console = Console::open(&site);
    console.press("cronlock run --key k --ttl 6 -- sh job\n", "ready");
    console.press("\x1a", "prompt>");
    site.call(&format!("run --key k --wait -- test ! -e /proc/{}", site.pid("job"))).ok();
    console.press("fg; echo code $?\n", "code 76");
}

#[test]
fn a_neighbour_in_the_pipeline_keeps_the_terminal() {
    let site = Site::local();
    site.write("pager", "read line; echo saw $line; read a < /dev/tty; echo typed $a; touch end");
    let mut console = Console::open(&site);
    console
        .press("cronlock run -c 'echo text; until [ -e end ]; do sleep 0.05; done' | sh pager\n", "saw text");
    console.press("q\n", "typed q");
}

#[test]
fn the_terminal_reaches_a_job_behind_timeout_or_a_nested_run_or_in_the_background() {
    let site = Site::local();
    site.write("job", "echo ready; read a; echo got $a");
    site.write("nested", "cronlock run -- sh -c 'cronlock run -- sh job; :'; :");
    let mut console = Console::open(&site);
    for line in ["cronlock run -- timeout 100 sh job", "sh nested"] {
        console.press(&format!("{line}\n"), "ready");
        console.press("one\n", "got one\r\nprompt>");
    }
    console.press("sh nested &\n", "ready");
    console.press("until jobs > list; grep Stopped list; do sleep 0.05; done\n", "tty input");
    console.press("fg\ntwo\n", "got two");
}

#[test]
fn a_job_that_can_never_have_the_terminal_is_hung_up_on() {
    let site = Site::local();
    site.write("job", "echo up > log; until [ -e go ]; do sleep 0.05; done; cat /dev/tty");
    let mut console = Console::open(&site);
    console.press("(cronlock run --key k -- sh job &); echo left $?\n", "left 0");
    site.wait_for_log("up");
    site.write("go", "");
    site.call("run --key k --wait -- true").ok();
}

#[test]
fn ctrl_c_that_kills_a_shard_with_the_terminal_ends_the_run() {
    let site = Site::local();
    site.write("job", "echo $CRONLOCK_SHARD >> log; read a; echo got $a; exec sleep 100");
    let mut console = Console::open(&site);
    console.press("cronlock run --shards 3 -- sh job\none\n", "got one");
    console.press("\x03", "prompt>");
    assert_eq!(site.log(), ["0"]);
}

#[test]
fn a_command_that_leaves_its_session_reads_the_terminal_and_gets_ctrl_c() {
    let site = Site::local();
    site.write("job", "echo $PPID > guard.pid; echo ready; read a; echo got $a; exec sleep 100");
    let mut console = Console::open(&site);
    console.press("cronlock run -- setsid sh job\n", "ready");
    console.press("one\n", "got one");
    // cronlock takes a moment to see that the keys' signals no longer reach the job.
    let guard = site.pid("guard");
    wait_until("cronlock to take the terminal", || tcgetpgrp(&console.keyboard).unwrap().as_raw() != guard);
    console.press("\x03", "prompt>");
    console.press("echo code $?\n", "code 130");
}

#[test]
fn an_interactive_shell_can_be_the_job() {
    let site = Site::local();
    site.write("script", "PS1='inner> ' cronlock run -- sh -i; echo code $?; read a; echo then $a");
    let mut console = Console::open(&site);
    console.press("PS1='in''ner> ' cronlock run -- sh -i; echo code $?\n", "inner>");
    console.press("exit 4\n", "exit 4\r\ncode 4");
    console.press("sh script\n", "inner>");
    console.press("exit 5\n", "exit 5\r\ncode 5");
    console.press("one\n", "then one");
}
