//! Flags, variables and files, resolved once into typed values.

pub mod backend;
pub mod by_hand;
pub mod claim;
pub mod file;
pub mod layer;
pub mod options;
mod passwords;
pub mod plan;
pub mod rewrite;
pub mod settings;
pub mod values;
pub mod watch;
mod who;
