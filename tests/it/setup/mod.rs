//! Crontabs, `init`, installation and the manual.
