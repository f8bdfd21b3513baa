//! This crate's errors. Each message says what the user can do about it.

use std::{
    io,
    path::{Path, PathBuf},
};

use troupe_protocol::{Refusal, RefusalKind};

use crate::{TREE_BYTES, TREE_FILES, git::MIN_VERSION};

const NAMED_PATHS: usize = 50;
const TOO_LARGE_REMEDY: &str = "List what is not needed in .gitignore, or use workspace=\"empty\".";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a worktree needs git, which cannot be run ({0}). Install git, then run `troupe restart`.")]
    NoGit(io::Error),
    #[error("a worktree needs git {}.{} or newer, and this is {found:?}. Upgrade git.", MIN_VERSION.0, MIN_VERSION.1)]
    OldGit { found: String },
    #[error("git {command} failed: {message}")]
    Git { command: String, message: String },
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} has more than {TREE_FILES} files, the limit for a worktree. {TOO_LARGE_REMEDY}", top.display())]
    TooManyFiles { top: PathBuf },
    #[error(
        "{} is too large for a worktree: its files hold {} MiB, past the limit of {} GiB, and the largest is \
         {}. {TOO_LARGE_REMEDY}",
        top.display(), bytes.div_ceil(1 << 20), TREE_BYTES >> 30, largest.display()
    )]
    TooLarge { top: PathBuf, bytes: u64, largest: PathBuf },
    #[error("{value:?} is not a valid {what}")]
    Invalid { what: &'static str, value: String },
    #[error("the pack is not in a format that this release knows. Run the same release on every node.")]
    UnknownPack,
    #[error("the worktree's files (commit {0}) are not on this node. Spawn the agent again.")]
    Missing(String),
    #[error(
        "the worktree was made from the folder {then:?} of its project, and yours is now {now:?}: a \
         repository around it has come or gone. Apply the text of diff() yourself."
    )]
    Misaligned { then: String, now: String },
    #[error(
        "merge conflict in {}; nothing was changed. Undo or move your side of it and merge again, or apply \
         what you need from diff().",
        named(.0)
    )]
    Conflict(Vec<String>),
    #[error("{} changed during the merge, so nothing was merged. Merge again.", .0.display())]
    Edited(PathBuf),
    #[error("{0}")]
    Include(String),
}

impl Error {
    pub(crate) fn invalid(what: &'static str, value: impl Into<String>) -> Self {
        Self::Invalid { what, value: value.into() }
    }
}

fn named(paths: &[String]) -> String {
    let first = paths[..paths.len().min(NAMED_PATHS)].join(", ");
    match paths.len().saturating_sub(NAMED_PATHS) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::NoGit(_) | Error::OldGit { .. } => RefusalKind::Config,
            Error::TooManyFiles { .. } | Error::TooLarge { .. } => RefusalKind::Limit,
            Error::Invalid { .. } | Error::Include(_) => RefusalKind::Usage,
            Error::UnknownPack => RefusalKind::Version,
            Error::Missing(_) => RefusalKind::NotFound,
            Error::Git { .. }
            | Error::Io { .. }
            | Error::Misaligned { .. }
            | Error::Conflict(_)
            | Error::Edited(_) => RefusalKind::Failed,
        };
        kind.because(error.to_string())
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io { path: path.to_owned(), source })
    }
}
