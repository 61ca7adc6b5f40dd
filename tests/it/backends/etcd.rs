//! What is particular to this backend.
