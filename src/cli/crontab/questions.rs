//! What plain `wrap` asks on a terminal.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};

use crate::crontab::call::Call;
use crate::crontab::comments::{Directive, remarked_lines};
use crate::crontab::key::{self, KeyPool};
use crate::crontab::rewrite::{Fate, LineChoice, Rewrite};
use crate::crontab::source::Crontab;
use crate::crontab::{Handover, Line};
use crate::exit::{Exit, OrExit, Result};
use crate::text::printable;

const OPENING: &str = "A wrapped line runs on one host at each firing. Upkeep of a host must stay as it is.\n\
    Give a job the same key on every host, and no two jobs the same key. Ctrl-C changes nothing.\n";

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks about each line that could be wrapped. `trial` is what `--all` makes of the crontab.
pub fn choose(crontab: &Crontab, trial: &Rewrite) -> Result<LineChoice> {
    let lines = remarked_lines(&crontab.text, crontab.format);
    let fates: HashMap<_, _> = trial.fates.iter().map(|(number, fate)| (*number, fate)).collect();
    let mut keys = KeyPool::default();
    for (line, remarks) in &lines {
        if let Some(Ok(Directive::Key(key))) = &remarks.directive {
            keys.reserve(key.as_bytes());
        }
        if let Some(Handover { script, .. }) = handover(line) {
            script
                .commands()
                .flat_map(Call::all_in)
                .filter_map(|call| call.key)
                .for_each(|key| keys.reserve(key));
        }
    }

    say(OPENING);
    let mut choice = LineChoice::default();
    for (line, remarks) in &lines {
        let number = line.number;
        let objection = match fates.get(&number) {
            Some(Fate::Changed(_)) => None,
            Some(Fate::Upkeep(reason) | Fate::Doubtful { reason, .. } | Fate::Unfit(reason)) => Some(reason),
            _ => continue,
        };
        let text = printable(&String::from_utf8_lossy(line.text.trim_ascii()).replace('\t', " "));
        say(&format!("\n{}:{number}: {text}\n", printable(&crontab.name)));
        if let Some(Fate::Unfit(reason)) = fates.get(&number) {
            say(&format!("  Left alone: {}.\n", printable(reason)));
            continue;
        }
        if let Some(reason) = objection {
            say(&format!("  Mind: {}.\n", printable(reason)));
        }
        if !confirm("  Run it on one host only?", objection.is_none())? {
            continue;
        }
        choice.numbers.insert(number);
        if remarks.directive.is_none()
            && let Some(handover) = handover(line)
        {
            let key = ask_key(key::readable(&handover.script), &keys)?;
            keys.reserve(key.as_bytes());
            choice.keys.insert(number, key);
        }
    }
    say("\n");
    Ok(choice)
}

fn handover(line: &Line) -> Option<Handover> {
    let job = line.job.as_ref()?.as_ref().ok()?;
    Handover::new(job.command, job.cron).ok()
}

fn ask_key(name: String, keys: &KeyPool) -> Result<String> {
    let numbered = (2..).map(|number| format!("{name}-{number}"));
    let offer =
        [name.clone()].into_iter().chain(numbered).find(|key| !keys.is_taken(key)).unwrap_or_default();
    loop {
        let answer = ask(&format!("  Its key [{offer}]: "))?;
        let key = if answer.is_empty() { offer.clone() } else { answer };
        match key::check_name(&key) {
            Err(remedy) => say(&format!("  That will not do; {remedy}.\n")),
            Ok(()) if keys.is_taken(&key) => say("  Another line has that key; choose a new one.\n"),
            Ok(()) => return Ok(key),
        }
    }
}

pub fn confirm(question: &str, default: bool) -> Result<bool> {
    loop {
        let answer = ask(&format!("{question} {} ", if default { "[Y/n]" } else { "[y/N]" }))?;
        match answer.to_ascii_lowercase().as_str() {
            "" => return Ok(default),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            _ => say("  Answer y or n.\n"),
        }
    }
}

fn ask(prompt: &str) -> Result<String> {
    say(prompt);
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).or_exit(Exit::Usage)? == 0 {
        say("\n");
        return Err(Exit::No.because("the answers ended early, so nothing was changed"));
    }
    Ok(answer.trim().into())
}

fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
