//! A bucket of Amazon S3 or of a server like it, under the adapter for conditional writes.

mod bucket;
mod client;
mod credentials;
mod fault;
mod open;
mod platform;

pub use self::open::opener;
