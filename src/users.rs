//! The host's users and groups.
//!
//! A static binary cannot load NSS modules, so its libc knows only /etc/passwd and /etc/group. What
//! is not there, such as an account in LDAP, is asked of the host's getent(1).

use std::ffi::{CString, OsStr};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use nix::unistd::{self, Gid, Uid, geteuid};

const LACKS_NSS: bool = cfg!(target_feature = "crt-static");

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub home: PathBuf,
}

impl User {
    /// The one that this process acts as.
    pub fn own() -> Option<&'static Self> {
        static OWN: OnceLock<Option<User>> = OnceLock::new();
        let find = || match unistd::User::from_uid(geteuid()) {
            Ok(Some(user)) => Some(user.into()),
            _ => Self::parse(&getent("passwd", &geteuid().to_string())?),
        };
        OWN.get_or_init(find).as_ref()
    }

    pub fn named(name: &str) -> Option<Self> {
        match unistd::User::from_name(name) {
            Ok(Some(user)) => Some(user.into()),
            _ if is_number(name) => None,
            _ => Self::parse(&getent("passwd", name)?),
        }
    }

    /// Its own group, and those that it is a member of.
    pub fn groups(&self) -> Option<Vec<Gid>> {
        let mut groups = unistd::getgrouplist(&CString::new(&*self.name).ok()?, self.gid).ok()?;
        // Even a local user can be in a directory's groups. The answer is the name and then their ids.
        let line = getent("initgroups", &self.name).unwrap_or_default();
        let ids = line.strip_prefix(self.name.as_bytes()).unwrap_or_default().split(u8::is_ascii_whitespace);
        groups.extend(ids.filter_map(number).map(Gid::from_raw));
        Some(groups)
    }

    /// A line as in passwd(5).
    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.split(|byte| *byte == b':').collect();
        let [name, _password, uid, gid, .., home, _shell] = fields[..] else { return None };
        Some(Self {
            name: String::from_utf8_lossy(name).into(),
            uid: Uid::from_raw(number(uid)?),
            gid: Gid::from_raw(number(gid)?),
            home: OsStr::from_bytes(home).into(),
        })
    }
}

impl From<unistd::User> for User {
    fn from(user: unistd::User) -> Self {
        Self { name: user.name, uid: user.uid, gid: user.gid, home: user.dir }
    }
}

pub fn group_named(name: &str) -> Option<Gid> {
    match unistd::Group::from_name(name) {
        Ok(Some(group)) => Some(group.gid),
        _ if is_number(name) => None,
        _ => number(getent("group", name)?.split(|byte| *byte == b':').nth(2)?).map(Gid::from_raw),
    }
}

/// getent would take such a name for an id.
fn is_number(name: &str) -> bool {
    name.trim_start().parse::<i64>().is_ok()
}

fn number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The first line of its answer, which is empty if it knows no such entry. `None` where libc has
/// asked NSS itself, or there is no getent.
fn getent(database: &str, key: &str) -> Option<Vec<u8>> {
    if !LACKS_NSS {
        return None;
    }
    // The caller's PATH has no say, so that cron and a shell get the same answer.
    let mut command = Command::new("/usr/bin/getent");
    command.args(["--", database, key]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let mut answer = Vec::new();
    let read = child.stdout.take()?.read_to_end(&mut answer);
    // There is no status to be had if our caller ignores SIGCHLD, so only the answer counts.
    let _ = child.wait();
    read.ok()?;
    answer.split(|byte| *byte == b'\n').next().map(Vec::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_passwd_is_read_whole_or_not_at_all() {
        let user = User::parse(b"ops@corp:*:70001:513:Night: shift:/home/a b:/bin/sh").unwrap();
        assert_eq!((&*user.name, user.uid.as_raw(), user.gid.as_raw()), ("ops@corp", 70001, 513));
        assert_eq!(user.home, PathBuf::from("/home/a b"));
        for line in ["", "ops:*:70001:513", "ops:*:x:513::/home:/bin/sh", "ops:*:-1:513::/home:/bin/sh"] {
            assert_eq!(User::parse(line.as_bytes()), None, "{line}");
        }
    }
}
