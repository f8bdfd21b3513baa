//! Systems without Landlock.

use std::{io, path::PathBuf};

const REASON: &str = "it needs Landlock, which only Linux has";

pub(super) fn support() -> Result<Vec<&'static str>, String> {
    Err(REASON.to_owned())
}

pub(super) fn restrict_thread(_: &[PathBuf], _: &[PathBuf]) -> io::Result<()> {
    Err(io::Error::other(REASON))
}
