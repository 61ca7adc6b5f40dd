//! Keeping large futures off the stack.

use std::pin::Pin;

/// A future holds all that it awaits, and each move copies it. Every page of a function's frame is
/// touched when it is called, so a large future costs page faults even on a path that is not taken.
/// It is made in here, and not by the caller, to keep it out of the caller's frame.
#[inline(never)]
pub fn boxed<'a, F: Future + 'a>(make: impl FnOnce() -> F) -> Pin<Box<dyn Future<Output = F::Output> + 'a>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()) as Box<F>)
}
