//! MariaDB.

use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use tempfile::TempDir;

use super::Backend;
use crate::support::process::{Daemon, folder, free_port, output_of};

/// Of the user `app`, who may do anything in the database `app`.
pub const PASSWORD: &str = "my-hunter2";

pub fn single() -> Backend {
    let server = Mysql::new();
    Backend::new(server.url(), vec![server.port], server)
}

/// A server that keeps its port and its data when it is restarted.
pub struct Mysql {
    pub port: u16,
    /// More options for its next start.
    pub options: Vec<String>,
    /// Variables for its next start.
    pub environment: Vec<(&'static str, String)>,
    running: Option<Daemon>,
    pub folder: TempDir,
}

impl Mysql {
    pub fn new() -> Self {
        let _turn = super::turn_to_start();
        let (options, environment) = Default::default();
        let mut server = Self { port: free_port(), options, environment, running: None, folder: folder() };
        let options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"];
        output_of(
            server.command("mariadb-install-db").args(options).arg("--innodb-flush-log-at-trx-commit=0"),
        );
        server.start();
        output_of(server.client().arg(format!(
            "--execute=CREATE DATABASE app; CREATE USER app IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON app.* TO app"
        )));
        server
    }

    pub fn url(&self) -> String {
        format!("mysql://app:{PASSWORD}@127.0.0.1:{}/app", self.port)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Runs SQL in the database `app` as root. Gives rows as lines, with a tab between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output_of(self.client().args(["app", "--execute", sql])).trim_end().into()
    }

    pub fn start(&mut self) {
        let mut command = self.command("/usr/sbin/mariadbd");
        command.args(["--bind-address=127.0.0.1", "--skip-name-resolve", &format!("--port={}", self.port)]);
        command.arg(format!("--socket={}", self.socket().display()));
        command.args(&self.options).envs(self.environment.clone());
        let ready =
            || self.client().arg("--execute=DO 1").output().is_ok_and(|output| output.status.success());
        self.running = Some(Daemon::start(&mut command, &self.folder.path().join("log"), ready));
    }

    pub fn kill(&mut self) {
        self.running = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn freeze(&self) {
        self.running.as_ref().unwrap().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.running.as_ref().unwrap().signal(Signal::SIGCONT);
    }

    pub fn log(&self) -> String {
        self.running.as_ref().unwrap().log()
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, folder) = (Command::new(program), self.folder.path().display());
        // A server that starts removes the temporary tables that it finds, whoever made them.
        command.args(["--no-defaults", &format!("--datadir={folder}/data"), &format!("--tmpdir={folder}")]);
        command.args(["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]);
        command.args(geteuid().is_root().then_some("--user=root"));
        command
    }

    /// The client, logged in as root.
    pub fn client(&self) -> Command {
        let mut command = Command::new("mariadb");
        command.args(["--no-defaults", "--batch", "--skip-column-names", "--user=root", "--protocol=socket"]);
        command.arg("--socket").arg(self.socket());
        command
    }
}
