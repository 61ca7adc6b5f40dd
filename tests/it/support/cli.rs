//! The real binary, in a folder and a namespace of its own.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use cronlock::lock::{Link, Run, State};
use cronlock::procfs::Stat;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::process::folder;
use super::store::{access, opener_of, timing};
use super::{block_on, unique, wait_for, wait_until};
use crate::servers::Backend;

/// To test another build, set CRONLOCK_BINARY for Cargo: the absolute path of a file named `cronlock`.
pub const BINARY: &str = match option_env!("CRONLOCK_BINARY") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_cronlock"),
};

/// A job whose work is done by a grandchild. It notes `start NAME` in the file `log`, leaves the
/// grandchild's pid in `NAME.pid`, works until the file `NAME.end` or `end` exists, and notes
/// `end NAME`. It notes `overlap` if the job before it is still alive. The name is its argument.
pub const WORKER: &str = r#"[ -z "$IGNORE" ] || trap '' "$IGNORE"; sh -c '
    [ -z "$EXCLUSIVE" ] || flock -n 9 || echo overlap >> log
    echo $$ > "$0.new"; mv "$0.new" "$0.pid"; echo "start $0" >> log
    while [ ! -e "$0.end" ] && [ ! -e end ] && [ -e log ]; do sleep 0.05 9>&-; done
    echo "end $0" >> log' "$1" 9>> mutex; :"#;

/// Where one test's calls of cronlock meet.
pub struct Site {
    folder: TempDir,
    pub urls: Vec<String>,
    pub namespace: String,
}

impl Site {
    pub fn on(backend: &Backend) -> Self {
        Self::at(&backend.urls)
    }

    pub fn at(urls: &[String]) -> Self {
        Self { folder: folder(), urls: urls.into(), namespace: unique() }
    }

    /// On an SQLite file in its own folder.
    pub fn local() -> Self {
        let mut site = Self::at(&[]);
        site.urls.push(format!("sqlite://{}", site.path("locks.db").display()));
        site
    }

    /// The same namespace in another store.
    pub fn through(&self, url: String) -> Self {
        Self { namespace: self.namespace.clone(), ..Self::at(&[url]) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    /// Has `count` calls contend for one firing, whose job logs `ran`. Gives how many skipped,
    /// and what they all said.
    pub fn crowd(&self, count: usize, run: &str) -> (usize, Output) {
        // They all wait to open one pipe, so that they start together.
        let call =
            format!(": < gate; {run} -q --key k --schedule @yearly -c 'echo ran >> log'; echo $? >> codes");
        let script = format!("mkfifo gate; for n in $(seq {count}); do ({call}) & done; exec 3> gate; wait");
        let output = self.shell(&script).exits(0);
        (self.read("codes").lines().filter(|code| *code == "75").count(), output)
    }

    pub fn log(&self) -> Vec<String> {
        self.read("log").lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn wait_for_log(&self, line: &str) {
        wait_until(line, || self.log().iter().any(|logged| logged == line));
    }

    /// Any program, with a clean environment in which `cronlock` uses this site, as from a shell.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let path = format!(
            "{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin",
            PathBuf::from(BINARY).parent().unwrap().display()
        );
        // The tests themselves may have been started with signals ignored, as `&` and nohup do.
        let mut command = Command::new("env");
        command.arg("--default-signal").arg(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", path)
            .env("HOME", self.folder.path())
            .env("TERM", "xterm")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("EXCLUSIVE", "yes");
        command.env("CRONLOCK_BACKEND", self.urls.join(" ")).env("CRONLOCK_NAMESPACE", &self.namespace);
        command
    }

    /// cronlock, with a line that is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(shlex::split(line).unwrap());
        command
    }

    /// Calls cronlock and waits for it.
    #[track_caller]
    pub fn call(&self, line: &str) -> Output {
        self.spawn(&mut self.command(line)).wait()
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> Output {
        self.spawn(self.program("sh").args(["-c", script])).wait()
    }

    /// `cronlock run --key k FLAGS` of a [`WORKER`], on a node that has the worker's name.
    pub fn worker(&self, name: &str, flags: &str) -> Command {
        let mut command = self.command(&format!("run --key k --node {name} {flags}"));
        command.args(["--", "sh", "-c", WORKER, "sh", name]);
        command
    }

    /// Returns once the worker is at work.
    #[track_caller]
    pub fn start_worker(&self, name: &str, flags: &str) -> Running {
        self.start(name, &mut self.worker(name, flags))
    }

    #[track_caller]
    pub fn start(&self, name: &str, worker: &mut Command) -> Running {
        let mut running = self.spawn(worker);
        wait_until(&format!("{name} to start"), || {
            let has_ended = running.has_ended();
            let has_started = self.log().contains(&format!("start {name}"));
            assert!(has_started || !has_ended, "{name} did not start: {}", running.stderr());
            has_started
        });
        running
    }

    pub fn end_worker(&self, name: &str) {
        self.write(&format!("{name}.end"), "");
    }

    /// The pid in the file `NAME.pid`.
    #[track_caller]
    pub fn pid(&self, name: &str) -> i32 {
        wait_for(name, || self.read(&format!("{name}.pid")).trim().parse().ok())
    }

    /// Starts a command in a group of its own, with its output in files.
    pub fn spawn(&self, command: &mut Command) -> Running {
        let [stdout, stderr] = ["out", "err"].map(|kind| self.path(&format!("{}.{kind}", unique())));
        command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .process_group(0);
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Looks at the key `k` through the library.
    pub fn look<T>(&self, look: impl AsyncFnOnce(&mut Link) -> T) -> T {
        block_on(async {
            let store = opener_of(&self.urls, &access(&self.namespace))();
            let mut link = Link::new(store, "k".parse().unwrap(), timing());
            let found = look(&mut link).await;
            link.close().await;
            found
        })
    }

    pub fn state(&self) -> State {
        self.look(async |link| link.view().await.unwrap().map(|view| view.state).unwrap_or_default())
    }

    /// The runs of the key `k`, oldest first.
    pub fn runs(&self) -> Vec<Run> {
        self.look(async |link| link.history(usize::MAX, |_| true).await.unwrap().into_iter().rev().collect())
    }
}

pub fn is_alive(pid: i32) -> bool {
    Stat::of(pid).is_some_and(|stat| !stat.is_zombie)
}

/// A process that is killed, with its group, if the test ends first.
pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        Output { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = killpg(Pid::from_raw(self.pid()), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// As a shell reports it.
    pub fn code(&self) -> i32 {
        self.status.code().unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code(), code, "{self:?}");
        self
    }

    /// Exit 0 and no message. Gives standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.code(), &*self.stderr), (0, ""), "{self:?}");
        self.stdout
    }

    /// This exit code, and one line on standard error that holds `text`.
    #[track_caller]
    pub fn says(self, code: i32, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) && self.stderr.lines().count() == 1,
            "expected {text:?} in {self:?}"
        );
        self.exits(code)
    }
}
