//! How the cronlocks of one user on one host spare a server whose connections are scarce.
//!
//! None of it decides who has a lock. The kernel frees whatever a dead process had, a frozen one
//! only delays the others, and a process that cannot reach its neighbours goes on alone.

pub mod lookout;
mod post;
mod question;
pub mod seats;
pub mod shared_read;
pub mod watcher;
