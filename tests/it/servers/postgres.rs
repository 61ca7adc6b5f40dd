//! PostgreSQL, pgbouncer and Pgpool-II.

use std::fs;
use std::net::{IpAddr, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

use super::{Backend, LOOPBACK};
use crate::support::pki::Issued;
use crate::support::process::{Daemon, folder, free_port, output_of};
use crate::support::wait_until;

/// Of the role `app`, which owns the database `app`.
pub const PASSWORD: &str = "pg-hunter2";

/// The servers refuse to run as root.
const NOBODY: u32 = 65534;

pub fn direct() -> Backend {
    let server = Postgres::new();
    Backend::new(server.url(), vec![server.port], server)
}

pub fn pooled() -> Backend {
    let (server, pooler) = with_pooler();
    Backend::new(pooler.url(), vec![pooler.port], (pooler, server))
}

pub fn with_pooler() -> (Postgres, Pooler) {
    let server = Postgres::new();
    let pooler = Pooler::before(&server);
    (server, pooler)
}

fn url(port: u16) -> String {
    format!("postgres://app:{PASSWORD}@127.0.0.1:{port}/app")
}

/// A server that keeps its port and its data when it is restarted. Its socket is in `folder`.
pub struct Postgres {
    pub port: u16,
    address: IpAddr,
    running: Option<Daemon>,
    pub folder: TempDir,
}

impl Postgres {
    pub fn new() -> Self {
        let _turn = super::turn_to_start();
        let mut server = Self { port: free_port(), address: LOOPBACK, running: None, folder: folder() };
        let options = "-U postgres -E UTF8 --locale=C --no-sync --auth-local=trust --auth-host=scram-sha-256";
        output_of(unprivileged(&program("initdb")).args(options.split(' ')).arg(server.data()));
        server.start();
        server.sql_in("postgres", &format!("CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'"));
        server.sql_in("postgres", "CREATE DATABASE app OWNER app");
        server
    }

    /// A standby that follows this server asynchronously.
    pub fn replica(&self) -> Self {
        let mut replica = Self { port: free_port(), address: LOOPBACK, running: None, folder: folder() };
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-D"];
        output_of(self.client("pg_basebackup").args(options).arg(replica.data()));
        replica.start();
        replica
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    /// Runs SQL in the database `app` as the superuser. Gives rows as lines, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.sql_in("app", sql)
    }

    pub fn start(&mut self) {
        let mut command = unprivileged(&program("postgres"));
        command.arg("-D").arg(self.data()).arg("-k").arg(self.folder.path());
        command.args([
            "-h",
            &self.address.to_string(),
            "-p",
            &self.port.to_string(),
            "--shared_buffers=16MB",
        ]);
        let ready = || self.pid_file().lines().nth(7).is_some_and(|status| status.trim() == "ready");
        self.running = Some(Daemon::start(&mut command, &self.folder.path().join("log"), ready));
    }

    /// Ends it as a crash does, frozen or not. Unlike KILL, QUIT frees its shared memory.
    pub fn kill(&mut self) {
        self.signal(Signal::SIGQUIT);
        self.thaw();
        wait_until("PostgreSQL to end", || self.running.is_none() || self.pid_file().is_empty());
        self.running = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Restarts it on another of our addresses, open to that network.
    pub fn move_to(&mut self, address: IpAddr) {
        let hba = "local all all trust\nhost all all samenet scram-sha-256\n";
        fs::write(self.data().join("pg_hba.conf"), hba).unwrap();
        self.address = address;
        self.restart();
    }

    /// Restarts it with TLS, and with these lines for TCP in pg_hba.conf.
    pub fn serve_tls(&mut self, issued: &Issued, client_authority: &Path, hba: &str) {
        fs::set_permissions(&issued.key, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&issued.key, geteuid().is_root().then_some(NOBODY), None).unwrap();
        for (name, path) in [("cert", &*issued.cert), ("key", &issued.key), ("ca", client_authority)] {
            self.sql(&format!("ALTER SYSTEM SET ssl_{name}_file = '{}'", path.display()));
        }
        self.sql("ALTER SYSTEM SET ssl = on");
        fs::write(self.data().join("pg_hba.conf"), format!("local all all trust\n{hba}\n")).unwrap();
        self.restart();
    }

    pub fn log(&self) -> String {
        self.running.as_ref().unwrap().log()
    }

    #[track_caller]
    fn sql_in(&self, database: &str, sql: &str) -> String {
        output_of(self.client("psql").args(["-XqAt", "-d", database, "-c", sql])).trim_end().into()
    }

    fn client(&self, name: &str) -> Command {
        let mut command = unprivileged(&program(name));
        command.args(["-U", "postgres", "-p", &self.port.to_string(), "-h"]).arg(self.folder.path());
        command
    }

    /// Each child of the postmaster has a session of its own, which no signal to the group reaches.
    fn signal(&self, signal: Signal) {
        let Some(daemon) = &self.running else { return };
        let pid_file = self.pid_file();
        let Some(postmaster) = pid_file.lines().next() else { return };
        daemon.signal(signal);
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
            if let Ok(pid) = process.file_name().to_string_lossy().parse()
                && status.contains(&format!("\nPPid:\t{postmaster}\n"))
            {
                let _ = kill(Pid::from_raw(pid), signal);
            }
        }
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn pid_file(&self) -> String {
        fs::read_to_string(self.data().join("postmaster.pid")).unwrap_or_default()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// pgbouncer in transaction mode, with two connections to its server.
pub struct Pooler {
    port: u16,
    _running: Daemon,
}

impl Pooler {
    pub fn url(&self) -> String {
        url(self.port)
    }

    fn before(server: &Postgres) -> Self {
        let (port, folder) = (free_port(), server.folder.path());
        let (config, users) = (folder.join("pgbouncer.ini"), folder.join("users"));
        fs::write(&users, format!("\"app\" \"{PASSWORD}\"\n")).unwrap();
        let settings = format!(
            "[databases]\napp = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = md5\nauth_file = {}\n\
             pool_mode = transaction\ndefault_pool_size = 2\nmax_client_conn = 500\n",
            server.port,
            users.display()
        );
        fs::write(&config, settings).unwrap();
        let mut command = unprivileged(Path::new("/usr/sbin/pgbouncer"));
        let ready = || TcpStream::connect(("127.0.0.1", port)).is_ok();
        Self { port, _running: Daemon::start(command.arg(config), &folder.join("pgbouncer.log"), ready) }
    }
}

/// Pgpool-II with its default settings, which spread reads over a primary and its standby.
pub struct Pgpool {
    port: u16,
    running: Daemon,
}

impl Pgpool {
    pub fn before(primary: &Postgres, standby: &Postgres) -> Self {
        let (port, folder) = (free_port(), primary.folder.path());
        let at = folder.display();
        let mut settings = format!(
            "backend_clustering_mode = 'streaming_replication'\nnum_init_children = 8\n\
             listen_addresses = '127.0.0.1'\nport = {port}\npcp_listen_addresses = ''\npcp_port = {}\n\
             socket_dir = '{at}'\nunix_socket_directories = '{at}'\npcp_socket_dir = '{at}'\n\
             logdir = '{at}'\npid_file_name = '{at}/pgpool.pid'\npool_passwd = '{at}/pool_passwd'\n\
             sr_check_user = 'app'\nsr_check_password = '{PASSWORD}'\n",
            free_port()
        );
        for (index, server) in [primary, standby].into_iter().enumerate() {
            settings += &format!(
                "backend_hostname{index} = '127.0.0.1'\nbackend_port{index} = {}\nbackend_weight{index} = 1\n",
                server.port
            );
        }
        let [config, users, admins] =
            ["pgpool.conf", "pool_passwd", "pcp.conf"].map(|name| folder.join(name));
        for (path, text) in
            [(&config, settings), (&users, format!("app:TEXT{PASSWORD}\n")), (&admins, String::new())]
        {
            fs::write(path, text).unwrap();
            chown(path, geteuid().is_root().then_some(NOBODY), None).unwrap();
        }
        let mut command = unprivileged(Path::new("/usr/sbin/pgpool"));
        command.arg("-n").arg("-f").arg(config).arg("-F").arg(admins);
        let log = folder.join("pgpool.log");
        let ready = || fs::read_to_string(&log).is_ok_and(|log| log.contains("successfully started"));
        Self { port, running: Daemon::start(&mut command, &log, ready) }
    }

    pub fn url(&self) -> String {
        url(self.port)
    }
}

impl Drop for Pgpool {
    /// Unlike KILL, INT has it free its shared memory.
    fn drop(&mut self) {
        self.running.signal(Signal::SIGINT);
        wait_until("Pgpool-II to end", || self.running.log().contains("system is shutdown"));
    }
}

/// Debian keeps PostgreSQL's programs off the path.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is missing; see tests/run.sh");
    let folders = versions.flatten().map(|version| version.path().join("bin"));
    folders.filter(|bin| bin.join("initdb").exists()).max().expect("see tests/run.sh").join(name)
}

fn unprivileged(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
