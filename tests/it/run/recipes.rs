//! The recipes in the manual, as they stand there.
