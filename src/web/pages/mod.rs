//! The pages. maud escapes all text, and `printable` keeps it from reordering its neighbours.
//! Links are relative, so a proxy may serve them under any path.
//!
//! `live.js` refreshes a page by patching it. An element with an `id` stays the same element, so
//! whatever can come, go or move has one.

mod actions;
mod charts;
mod commands;
mod filter;
mod front;
mod hosts;
mod job;
mod layout;
mod messages;
mod output;
mod parts;
mod runs;
mod terminal;
mod timeline;
mod window;

pub use self::actions::{Confirmation, actions, confirm, target_url};
pub use self::filter::JobFilter;
pub use self::front::{front, front_rows, urgency};
pub use self::hosts::{host, hosts};
pub use self::job::job;
pub use self::messages::{down, not_found, refused};
pub use self::output::{ShownOutput, output};
pub use self::timeline::timeline;
pub use self::window::TimelineQuery;
