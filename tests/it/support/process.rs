//! Servers as child processes.

use std::fs::{self, File};
use std::net::{IpAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::wait_until;

/// A temporary folder that any user can enter.
pub fn folder() -> TempDir {
    let folder = tempfile::Builder::new().prefix("cronlock-test-").tempdir().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

/// A five-digit loopback port that stays ours while its server is down: it is below the range that
/// the kernel hands out, and a file lock keeps other test runs off its block.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 200;
    static PORTS: Mutex<(Vec<u16>, Vec<Flock<File>>)> = Mutex::new((Vec::new(), Vec::new()));
    let (ports, locks) = &mut *PORTS.lock().unwrap();
    loop {
        match ports.pop() {
            // A trial listener could be inherited for a moment by a child that another test is starting.
            Some(port) if TcpStream::connect(("127.0.0.1", port)).is_err() => return port,
            Some(_) => {}
            None => {
                let first = 12_000 + BLOCK * fastrand::u16(..100);
                let file = File::create(std::env::temp_dir().join(format!("cronlock-test-ports-{first}")));
                if let Some(lock) =
                    file.ok().and_then(|file| Flock::lock(file, FlockArg::LockExclusiveNonblock).ok())
                {
                    locks.push(lock);
                    ports.extend(first..first + BLOCK);
                }
            }
        }
    }
}

/// A program on the machine that has this address: ours, or the network namespace named after it.
pub fn command_at(address: IpAddr, program: &str) -> Command {
    if address.is_loopback() {
        return Command::new(program);
    }
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/{address}")).arg(program);
    command
}

/// Runs a set-up command, and gives its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; see tests/run.sh"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}: {text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

/// A server in a process group of its own, killed when dropped.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts a server with its output in `log`, and waits until it is `ready`.
    #[track_caller]
    pub fn start(command: &mut Command, log: &Path, mut ready: impl FnMut() -> bool) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; see tests/run.sh"));
        let mut daemon = Self { child, log: log.into() };
        wait_until(&format!("{command:?} to be ready"), || {
            assert!(daemon.child.try_wait().unwrap().is_none(), "{command:?} ended: {}", daemon.log());
            ready()
        });
        daemon
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id() as i32);
        let _ = killpg(pid, signal);
        // The threads of a server go on answering until the one that got the signal has run.
        if signal == Signal::SIGSTOP {
            let _ = waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.child.wait();
    }
}
