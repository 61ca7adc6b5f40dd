//! `cronlock run`.
