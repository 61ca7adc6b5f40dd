//! What every command that prints has in common.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use super::assert_has;
use crate::support::cli::Site;
use crate::support::wait_until;

/// What a command prints to a terminal.
fn on_terminal(site: &Site, line: &str, no_color: &str) -> String {
    let pty = nix::pty::openpty(None, None).unwrap();
    assert!(site.command(line).env("NO_COLOR", no_color).stdout(pty.slave).status().unwrap().success());
    let (mut text, mut master) = (Vec::new(), File::from(pty.master));
    // Other tests' children may have inherited the other end, so its closing cannot be waited for.
    nix::fcntl::fcntl(&master, nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).unwrap();
    wait_until("the output", || master.read_to_end(&mut text).is_err() && text.ends_with(b"\n"));
    String::from_utf8(text).unwrap().replace("\r\n", "\n")
}

#[test]
fn text_from_outside_cannot_drive_a_terminal() {
    let site = Site::local();
    site.call(r#"run --key k --capture -- printf 'a\t\033[2Jb\n'"#).ok();
    site.call("pause k --reason '\x1b]0;title\x07'").ok();
    assert_eq!(site.call("logs k").ok(), "a\t\x1b[2Jb\n");
    assert_eq!(on_terminal(&site, "logs k", ""), "a\t\\u{1b}[2Jb\n");
    let coloured = on_terminal(&site, "status", "");
    assert!(coloured.contains("\x1b[33mpaused") && !coloured.contains("\x1b]"), "{coloured}");
    assert!(
        !on_terminal(&site, "status", "1").contains('\x1b') && !site.call("status").ok().contains('\x1b')
    );
}

#[test]
fn columns_line_up_under_wide_characters() {
    let site = Site::local();
    site.call("pause 日本語").ok();
    site.call("pause é").ok();
    assert_has(&site.call("status").ok(), &["KEY     STATE", "\né       paused", "\n日本語  paused"]);
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let site = Site::local();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = |stdout: Stdio| site.command("status").stdout(stdout).output().unwrap();
    let closed = status(writer.into());
    assert_eq!((closed.status.code(), closed.stderr), (Some(0), Vec::new()));
    assert_eq!(status(File::create("/dev/full").unwrap().into()).status.code(), Some(125));
}
