//! libpq's password file, `~/.pgpass`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The password of the first line for this host, port, database and user.
pub fn look_up(path: &Path, login: [&str; 4]) -> Option<String> {
    // libpq ignores a password file that others may use.
    fs::metadata(path).ok().filter(|found| found.is_file() && found.mode() & 0o077 == 0)?;
    String::from_utf8_lossy(&fs::read(path).ok()?).lines().find_map(|line| password_for(line, login))
}

/// The password in a line `host:port:database:user:password`, if the line is for this login.
fn password_for(line: &str, login: [&str; 4]) -> Option<String> {
    let (mut fields, mut chars) = (vec![String::new()], line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(String::new()),
            '\\' => fields.last_mut()?.push(chars.next().unwrap_or(c)),
            _ => fields.last_mut()?.push(c),
        }
    }
    let matches = fields.iter().zip(login).all(|(field, wanted)| field == "*" || field == wanted);
    fields.into_iter().nth(login.len()).filter(|_| matches)
}
