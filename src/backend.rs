//! The store that the settings name, ready to be opened.

use crate::exit::{Error, Exit};
use crate::lock::{Key, Link, join_states};
use crate::store::fallback::Fallback;
use crate::store::quorum::Quorum;
use crate::store::twins::refuse_twins;
use crate::store::{Fault, Opener, Store};
use crate::timing::Timing;

pub struct Backend {
    /// Each store's URL without its login, and how to open it.
    pub members: Vec<(String, Opener)>,
    /// Several members are a fallback, and not a quorum.
    pub has_fallback: bool,
    /// Nothing named a backend, so it is `local`.
    pub is_unchosen: bool,
    /// The name of this host.
    pub node: String,
    pub timing: Timing,
}

impl Backend {
    pub fn name(&self) -> String {
        self.members.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// It connects when it is first used.
    pub fn open(&self) -> Box<dyn Store> {
        match &self.members[..] {
            [(_, open)] => open(),
            _ => refuse_twins(&self.members, self.timing, |members| match self.has_fallback {
                true => Box::new(Fallback::new(members, self.timing, join_states)),
                false => Box::new(Quorum::new(members, self.timing)),
            }),
        }
    }

    pub fn link(&self, key: &Key) -> Link {
        Link::new(self.open(), key.clone(), self.timing)
    }

    /// A fault of this backend, as the user should see it.
    pub fn error(&self, fault: &Fault) -> Error {
        let name = if self.members.len() == 1 { &self.name() } else { "the backends" };
        Exit::Unavailable.because(match fault {
            Fault::Unreachable(cause) => format!("cannot reach {name}: {cause}"),
            Fault::Refused(cause) => format!("cannot use {name}: {cause}"),
        })
    }
}
