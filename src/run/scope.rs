//! The lease that a job runs under.

use crate::lock::{Held, Run};

pub enum LockScope<'a> {
    Own(Box<Held<'a>>),
    Ancestor(Box<Run>),
    Unlocked,
}

impl<'a> LockScope<'a> {
    pub fn held(&mut self) -> Option<&mut Held<'a>> {
        match self {
            Self::Own(held) => Some(held),
            Self::Ancestor(_) | Self::Unlocked => None,
        }
    }
}
