//! Machines as network namespaces on one bridge, with no way out.

use std::env;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::support::process::output_of;

const INSIDE: &str = "CHAOS_IS_PRIVATE";

/// The shell stays as PID 1, to reap orphans. The test reaches servers from the bridge's first
/// address, which no cut names.
const SET_UP: &str = r#"set -e
    exec 2>&1
    mount -t tmpfs none /run
    mount -t tmpfs none /dev/shm
    ip link set lo up
    ip link add name hub up type bridge
    ip address add 192.0.2.1/24 dev hub
    TMPDIR=/run "$@"
    exit"#;

/// Runs the test called `name` again with a network, mounts and PIDs of its own, and `body` in
/// there. However the test ends, the kernel then removes every process, link and file that it made.
pub fn in_private(name: &str, body: impl FnOnce()) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new("setpriv");
    command.args("--pdeathsig KILL unshare --net --ipc --pid --mount-proc --kill-child".split(' '));
    command.args(["sh", "-c", SET_UP, "sh"]).arg(env::current_exe().unwrap());
    command.args(["--exact", name, "--ignored", "--nocapture", "--quiet"]).env(INSIDE, "yes");
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut has_passed = false;
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        has_passed |= line.starts_with("test result: ok. 1 passed");
        if !["", ".", "running 1 test"].contains(&&*line) && !line.starts_with("test result") {
            println!("{line}");
        }
    }
    assert!(child.wait().unwrap().success() && has_passed, "the round failed");
}

/// A new machine, for `command_at`.
pub fn machine() -> IpAddr {
    let (number, address) = new_address();
    run(&format!("ip netns add {address}"));
    run(&format!("ip link add name port{number} up master hub type veth peer name eth0 netns {address}"));
    run(&format!("ip -n {address} address add {address}/24 dev eth0"));
    run(&format!("ip -n {address} link set eth0 up"));
    run(&format!("ip -n {address} link set lo up"));
    address
}

/// A new address of the test's own machine, for a server that has no peers.
pub fn alias() -> IpAddr {
    let (_, address) = new_address();
    run(&format!("ip address add {address}/24 dev hub"));
    address
}

fn new_address() -> (u8, IpAddr) {
    static NEXT: AtomicU8 = AtomicU8::new(2);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    (number, [192, 0, 2, number].into())
}

/// Packets vanish for as long as it lives. Cuts may overlap.
pub struct Cut {
    table: String,
}

impl Cut {
    pub fn between(these: &[IpAddr], those: &[IpAddr]) -> Self {
        Self::new(&[dropping(these, those), dropping(those, these)].concat())
    }

    pub fn one_way(from: &[IpAddr], to: &[IpAddr]) -> Self {
        Self::new(&dropping(from, to))
    }

    fn new(rules: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let table = format!("table bridge cut{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let chains = ["prerouting", "output"]
            .map(|hook| format!("chain at_{hook} {{ type filter hook {hook} priority 0; {rules} }};"));
        run(&format!("nft {table} {{ {} }}", chains.concat()));
        Self { table }
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        run(&format!("nft delete {}", self.table));
    }
}

fn dropping(from: &[IpAddr], to: &[IpAddr]) -> String {
    let [from, to] = [from, to].map(|side| side.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(","));
    format!("ip saddr {{ {from} }} ip daddr {{ {to} }} drop;")
}

fn run(line: &str) {
    assert!(env::var_os(INSIDE).is_some(), "the real network is not ours to change");
    let mut words = line.split_whitespace();
    output_of(Command::new(words.next().unwrap()).args(words));
}
