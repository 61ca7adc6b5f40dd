//! What to mind about a line that `wrap` has changed.

use std::collections::HashMap;

use super::bytes::is_among;
use super::line::Entry;
use super::programs::Invocation;
use super::shell::Script;
use super::span::Span;

pub fn cautions(job: &Entry, span: &Span, host_name: &[u8]) -> Vec<String> {
    let invocations = Invocation::all_in(span.items);
    let starts = |is_meant: &dyn Fn(&Invocation) -> bool| invocations.iter().any(is_meant);
    let mut words = job.command.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-');
    let is_container_client = |one: &Invocation| {
        is_among(&["docker", "docker-compose", "podman", "kubectl"], one.name())
            && one.has_argument(&["exec", "run"])
    };
    let cautions = [
        (
            span.commands().next().is_some_and(|first| first.is_test()),
            "its test is under the lock, so a host that fails it can win the firing and do nothing",
        ),
        (span.sleeps(), "the lock is held while it sleeps; a sleep at the start of the line stays outside"),
        (
            starts(&|one| one.launchers.iter().any(|name| is_among(&["sudo", "doas"], name))),
            "cronlock may be unable to end what sudo starts if the lock is lost; move the line to that user's crontab",
        ),
        (
            starts(&|one| one.name() == b"ssh"),
            "if the lock is lost, cronlock ends ssh but not the command on the other host; lock it there if you can",
        ),
        (
            starts(&is_container_client),
            "if the lock is lost, cronlock ends the client of `docker exec` or its like, but not the command in the \
             container; lock it there if you can",
        ),
        (
            job.command.ends_with(b"\r"),
            "the job gets a carriage return, as before; save the file with LF line ends",
        ),
        (
            !host_name.is_empty() && words.any(|word| word == host_name),
            "it has this host's name; if the line differs on other hosts, write `# cronlock: key=NAME` above it",
        ),
    ];
    cautions.into_iter().filter(|(applies, _)| *applies).map(|(_, caution)| caution.into()).collect()
}

/// What lines have in common, which the lock does not know of.
#[derive(Default)]
pub struct Neighbours {
    /// The first line for each stem of a key.
    stems: HashMap<String, usize>,
    /// The first two lines for each file of flock.
    lock_files: HashMap<Vec<u8>, Vec<usize>>,
}

impl Neighbours {
    /// Every job has to be added before [`Self::cautions`] is asked.
    pub fn add(&mut self, number: usize, stem: &str, script: &Script) {
        self.stems.entry(stem.into()).or_insert(number);
        for file in lock_files(script) {
            let users = self.lock_files.entry(file).or_default();
            if users.len() < 2 && !users.contains(&number) {
                users.push(number);
            }
        }
    }

    pub fn cautions(&self, number: usize, stem: &str, script: &Script) -> Vec<String> {
        let twin = self.stems.get(stem).filter(|first| **first != number).map(|first| {
            format!("it is a duplicate of line {first}, so the job runs twice, as before; remove one if that is not meant")
        });
        let mut sharers = lock_files(script).filter_map(|file| self.lock_files.get(&file)).flatten();
        let sharer = sharers.find(|other| **other != number).map(|other| {
            format!(
                "it shares its flock file with line {other}, but they may now run at once on two hosts; to keep them \
                 apart, put `cronlock run --key SHARED --lock-only --wait --` in the place of each flock"
            )
        });
        twin.into_iter().chain(sharer).collect()
    }
}

fn lock_files(script: &Script) -> impl Iterator<Item = Vec<u8>> {
    Invocation::all_in(&script.items).into_iter().filter_map(|invocation| invocation.lock_file)
}
