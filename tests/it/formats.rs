//! Records as released versions stored them, and input that nobody meant.
