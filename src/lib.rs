//! The internals of the `cronlock` command. They are a library so that tests can reach them, and
//! make no promise of stability. `docs/architecture.md` is the map.

pub mod clock;
pub mod store;
