//! A fleet of real hosts under faults.
