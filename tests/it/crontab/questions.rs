//! What plain `wrap` asks, on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use nix::fcntl::{OFlag, open};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;

use super::{CONFIG, crontab, name_backend};
use crate::support::cli::Site;
use crate::support::wait_until;

const OLD: &str = "\
*/5 * * * * /srv/shop/bin/expire-carts.sh --token SECRET # keep
@daily cd /srv/shop/current && python3 manage.py clearsessions%input
@daily find /tmp -delete
@reboot /srv/warm
# cronlock: skip
@daily /srv/local
# cronlock: key=billing
@daily /srv/bill
@hourly /srv/shop/bin/expire-carts.sh --all
";

/// `cronlock crontab wrap` with a terminal for its input and output.
struct Dialogue {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    /// How much of the screen has been looked at.
    seen: usize,
    shell: Child,
}

impl Dialogue {
    fn start(site: &Site, arguments: &str) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let tty = || open(&*ptsname_r(&master).unwrap(), flags, Mode::empty()).unwrap();
        let script =
            format!("trap : INT; cronlock crontab wrap --cron debian {arguments}; echo \"status $?.\"");
        let mut shell = site.program("setsid");
        shell.args(["--ctty", "sh", "-c", &script]).stdin(tty()).stdout(tty()).stderr(tty());
        shell.env_remove("CRONLOCK_BACKEND").env_remove("CRONLOCK_NAMESPACE");
        let keyboard = File::from(std::os::fd::OwnedFd::from(master));
        let screen = Arc::<Mutex<String>>::default();
        let (mut display, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut buffer) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
        });
        Self { keyboard, screen, seen: 0, shell: shell.spawn().unwrap() }
    }

    /// Waits for `text`, and then types.
    #[track_caller]
    fn on(&mut self, text: &str, keys: &str) -> &mut Self {
        let place = || self.screen.lock().unwrap()[self.seen..].find(text);
        wait_until(text, || place().is_some());
        self.seen += place().unwrap() + text.len();
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        println!("{}", self.screen.lock().unwrap());
        let _ = (self.shell.kill(), self.shell.wait());
    }
}

#[test]
fn each_line_is_asked_about_and_offered_a_readable_key() {
    let site = Site::local();
    name_backend(&site);
    site.write("tab", OLD);
    Dialogue::start(&site, "tab")
        .on("tab:1: */5", "")
        .on("one host only? [Y/n]", "\n")
        .on("Its key [expire-carts]:", "\n")
        .on("[Y/n]", "perhaps\n")
        .on("Answer y or n", "y\n")
        .on("Its key [shop-clearsessions]:", "two words\n")
        .on("That will not do", "billing\n")
        .on("Another line has that key", "sessions\n")
        .on("this host's /tmp", "")
        .on("[y/N]", "\n")
        .on("Left alone: @reboot", "")
        .on("tab:8:", "")
        .on("[Y/n]", "\n")
        .on("[Y/n]", "\n")
        .on("Its key [expire-carts-2]:", "\n")
        .on("+++ tab", "")
        .on("Write this change? [y/N]", "y\n")
        .on("wrapped 4 lines (1, 2, 8, 9); left alone: 3 lines (3, 4, 6)", "")
        .on("status 0.", "");
    let new = site.read("tab");
    let keys: Vec<_> = new.split("--key ").skip(1).map(|rest| rest.split(' ').next().unwrap()).collect();
    assert_eq!(keys, ["expire-carts", "sessions", "billing", "expire-carts-2"]);
    assert_eq!(crontab(&site, "check", &new).ok(), "");
    assert_eq!(crontab(&site, "unwrap", &new).ok(), OLD);
}

#[test]
fn nothing_is_written_without_a_whole_set_of_answers_and_a_yes() {
    let (site, old) = (Site::local(), "@daily ship\n");
    site.write("tab", old);
    site.write(CONFIG, "");
    let mut unchosen = Dialogue::start(&site, "--write tab");
    unchosen.on("cronlock init URL", "").on("[Y/n]", "\n").on("[ship]", "\n").on("status 78.", "");

    name_backend(&site);
    Dialogue::start(&site, "--write tab").on("[Y/n]", "\n").on("[ship]", "\x04").on("status 1.", "");
    Dialogue::start(&site, "--write tab").on("[Y/n]", "\x03").on("status 130.", "");
    let mut declined = Dialogue::start(&site, "tab");
    declined
        .on("[Y/n]", "\n")
        .on("[ship]", "\n")
        .on("[y/N]", "\n")
        .on("would wrap 1", "")
        .on("status 0.", "");
    Dialogue::start(&site, "tab > new").on("[Y/n]", "\n").on("[ship]", "\n").on("status 0.", "");
    assert_eq!(site.read("tab"), old);
    assert!(site.read("new").ends_with(" run --key ship -- ship # cronlock: wrapped\n"));
}
