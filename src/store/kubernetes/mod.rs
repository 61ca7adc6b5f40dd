//! The Kubernetes API, under the adapter for conditional writes.

mod api;
mod kubeconfig;
mod login;
mod open;
mod resources;

pub use self::open::opener;
