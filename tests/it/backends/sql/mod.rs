//! What operators and providers do to an SQL store.

mod altered;
mod backups;
mod hosted;
mod logins;
mod neighbours;
mod removal;
