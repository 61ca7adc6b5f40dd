//! The dashboard, `/api`, `/metrics` and `/healthz`. Only `actions` changes anything in the store.

mod actions;
mod api;
mod chunks;
mod dashboard;
mod gate;
mod http;
pub mod metrics;
mod pages;
mod place;
mod reader;
mod server;

pub use self::dashboard::Dashboard;
pub use self::gate::Gate;
pub use self::place::Place;
