//! Opens the file, and puts it back if it is removed while in use.
//!
//! A removed file lives on for those who have it open. If a newcomer made an empty one in its place,
//! the two would each give out the same lock. So a newcomer that finds a file missing first looks
//! for a process that still has it open, and then waits. That process notices the removal and writes
//! all the rows to a new file, under the old file's write lock. Every write checks for a removal
//! once it has that lock, so none is left behind in the old file.

use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, statfs};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use super::schema;
use crate::files::private_folder;
use crate::store::{Fault, Result};

/// File systems whose locks and shared memory do not reach other hosts: NFS, SMB 1 to 3, Ceph.
const NETWORKED: [FsType; 5] = [
    NFS_SUPER_MAGIC,
    SMB_SUPER_MAGIC,
    FsType(0xFF53_4D42_u32 as _),
    FsType(0xFE53_4D42_u32 as _),
    FsType(0x00C3_6400),
];

/// The database, its log and the log's index. They are of use only together.
const SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];

const TRIES_FOR_A_TURN: usize = 50;

#[derive(Clone)]
pub struct SqlitePath {
    pub path: PathBuf,
    /// It is in this user's private folder.
    pub private: bool,
}

impl SqlitePath {
    pub fn open(&self) -> Result<SqliteFile> {
        let path = self.prepare().map_err(|cause| self.cannot("open", cause))?;
        if find_all(&path).is_some() {
            return SqliteFile::open(self, path, existing_only());
        }
        // The search below reads all of /proc. A crowd takes turns, so that only its first has to.
        let turn = lock_folder_of(&path).ok();
        if find_all(&path).is_some() {
            drop(turn);
            return SqliteFile::open(self, path, existing_only());
        }
        if let Some(pid) = user_of_removed(&path) {
            return Err(Fault::unreachable(format!(
                "{} was removed, and process {pid} is still using it",
                path.display()
            )));
        }
        SqliteFile::open(self, path, OpenFlags::default())
    }

    /// Makes and checks the folder. Gives the path without links, as SQLite and the kernel name it.
    fn prepare(&self) -> anyhow::Result<PathBuf> {
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        if self.private {
            private_folder()?;
        } else {
            fs::create_dir_all(folder)?;
        }
        ensure!(
            !NETWORKED.contains(&statfs(folder)?.filesystem_type()),
            "SQLite cannot lock across hosts on a network file system; use a local disk or a server"
        );
        let in_folder = || Ok(folder.canonicalize()?.join(self.path.file_name().unwrap_or_default()));
        self.path.canonicalize().or_else(|_| in_folder())
    }

    fn cannot(&self, verb: &str, cause: impl std::fmt::Display) -> Fault {
        Fault::refused(format!("cannot {verb} {}: {cause}", self.path.display()))
    }
}

pub struct SqliteFile {
    pub db: Connection,
    origin: SqlitePath,
    path: PathBuf,
    /// Of the three files, as they were opened.
    opened: [Metadata; 3],
}

impl SqliteFile {
    fn open(origin: &SqlitePath, path: PathBuf, flags: OpenFlags) -> Result<Self> {
        let mut db = Connection::open_with_flags(&path, flags)?;
        db.busy_handler(Some(|tries: i32| {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..200 << tries.min(7))));
            tries < 400
        }))?;
        // A checkpoint at each exit costs two syncs. A short log is cheap to read at each start.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.execute_batch("PRAGMA wal_autocheckpoint = 100")?;
        schema::create_if_missing(&db)?;
        // A copy that `VACUUM INTO` or `.dump` made is no longer in this mode, and so has no log.
        if find_all(&path).is_none() {
            db.execute_batch("PRAGMA journal_mode = WAL")?;
            schema::create_if_missing(&db)?;
        }
        // SQLite has followed the link if the path was one that led nowhere yet.
        let path = path.canonicalize().unwrap_or(path);
        let opened = find_all(&path).ok_or_else(removed)?;
        Ok(Self { db, origin: origin.clone(), path, opened })
    }

    /// Whether the path still leads to the files that are open.
    pub fn is_in_place(&self) -> bool {
        let identity = |found: &Metadata| (found.dev(), found.ino());
        find_all(&self.path).is_some_and(|now| now.iter().map(identity).eq(self.opened.iter().map(identity)))
    }

    pub fn begin_write(&self) -> Result<Transaction<'_>> {
        let write = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        if self.is_in_place() { Ok(write) } else { Err(removed()) }
    }

    /// After a removal, moves over to the file at the path, and writes that first unless another has.
    pub fn follow(&mut self) -> Result<()> {
        if self.is_in_place() {
            return Ok(());
        }
        let lock = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        self.origin.prepare().map_err(|cause| self.origin.cannot("put back", cause))?;
        if find_all(&self.path).is_none() && !self.was_replaced() {
            self.put_back().map_err(|cause| self.origin.cannot("put back", cause))?;
        }
        // If it has been removed once more, an empty file must not take its place.
        let successor = Self::open(&self.origin, self.path.clone(), existing_only())?;
        drop(lock);
        *self = successor;
        Ok(())
    }

    /// Whether another database is at the path. Its maker may not have made its log yet.
    fn was_replaced(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| found.ino() != self.opened[0].ino())
    }

    fn put_back(&self) -> anyhow::Result<()> {
        let folder = tempfile::tempdir_in(self.path.parent().unwrap_or(Path::new("/")))?;
        let copy = folder.path().join("copy");
        let db = Connection::open(&copy)?;
        schema::create_if_missing(&db)?;
        schema::copy_rows(&self.db, &db)?;
        db.close().map_err(|(_, error)| error)?;
        let old = &self.opened[0];
        fs::set_permissions(&copy, old.permissions())?;
        // Only root may give a file away, and only a member may give it to a group.
        let _ = (chown(&copy, None, Some(old.gid())), chown(&copy, Some(old.uid()), None));
        for suffix in &SUFFIXES[1..] {
            // It may be the very file that was removed.
            let _ = fs::remove_file(with_suffix(&self.path, suffix));
        }
        Ok(fs::rename(copy, &self.path)?)
    }
}

fn lock_folder_of(path: &Path) -> std::io::Result<fs::File> {
    let folder = fs::File::open(path.parent().unwrap_or(Path::new("/")))?;
    // The folder may be one that a job has locked for its own ends, so the wait is bounded.
    for _ in 0..TRIES_FOR_A_TURN {
        if folder.try_lock().is_ok() || find_all(path).is_some() {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(folder)
}

fn existing_only() -> OpenFlags {
    OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE
}

fn removed() -> Fault {
    Fault::unreachable("the file was removed")
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn find_all(path: &Path) -> Option<[Metadata; 3]> {
    let [db, log, index] = SUFFIXES.map(|suffix| fs::metadata(with_suffix(path, suffix)).ok());
    Some([db?, log?, index?])
}

/// A process that has one of the files open though it was removed. Only root sees other users'.
fn user_of_removed(path: &Path) -> Option<u32> {
    let names = SUFFIXES.map(|suffix| with_suffix(path, &format!("{suffix} (deleted)")));
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let mut open = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|name| names.contains(&name))).then_some(pid)
    })
}
