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
    #[error(
        "worktrees and checkpoints need git, which cannot be run ({0}). Install git, then run `troupe restart`."
    )]
    NoGit(io::Error),
    #[error("worktrees and checkpoints need git {}.{} or newer, and this is {found:?}. Upgrade git.", MIN_VERSION.0, MIN_VERSION.1)]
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
        "merge conflict in {}; nothing was changed. Take a part with merge(paths=[...]), take it all with \
         merge(conflicts=\"markers\") and edit the marked lines, or `await child.sync()` and have the child resolve it.",
        named(.0)
    )]
    Conflict(Vec<String>),
    #[error("merge conflict with {}, which git ignores; nothing was changed. Move that away and try again.", named(.0))]
    InTheWay(Vec<String>),
    #[error("no change waits in {0:?}, so nothing was merged. The diff names the files that changed.")]
    Unchanged(String),
    #[error("the checkpoints of those turns are not on this node: a takeover does not bring them along")]
    NoCheckpoint,
    #[error("{} is not in a git repository with a commit, so it cannot get a branch. Merge without --branch.", .0.display())]
    NoRepository(PathBuf),
    #[error("there is a branch {0:?} already. Choose another name, or delete that one.")]
    BranchExists(String),
    #[error("the agent changed the submodule {}, which a branch cannot hold. Merge without --branch.", .0.display())]
    InSubmodule(PathBuf),
    #[error("{} changed during the merge, so nothing was merged. Merge again.", .0.display())]
    Edited(PathBuf),
    #[error("{0}")]
    Include(String),
}

impl Error {
    /// For a user who merges from the command line.
    pub fn for_merge_command(self) -> Refusal {
        match self {
        Self::Conflict(paths) => RefusalKind::Failed.because(format!(
            "merge conflict in {}; nothing was changed. Name the paths to take, add --markers to take it all and mark the conflicts, or use --branch NAME.",
            named(&paths)
        )),
        other => other.into(),
    }
    }

    /// For an undo or a redo.
    pub fn for_undo(self) -> Refusal {
        match self {
        Self::Conflict(paths) => RefusalKind::Failed.because(format!(
            "later edits conflict with it in {}, so nothing was changed. Put those edits aside and try again, or leave the files with `undo --conversation-only`.",
            named(&paths)
        )),
        other => other.into(),
    }
    }

    /// Why a folder gets no checkpoint, and what to do about it.
    pub fn for_checkpoint(self) -> Refusal {
        let cause = match self {
            Self::TooManyFiles { top } => format!("{} has more than {TREE_FILES} files", top.display()),
            Self::TooLarge { top, largest, .. } => {
                format!(
                    "the files in {} pass {} GiB, with {}",
                    top.display(),
                    TREE_BYTES >> 30,
                    largest.display()
                )
            }
            other => return other.into(),
        };
        RefusalKind::Limit.because(format!("{cause}. List what is not needed in .gitignore."))
    }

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
            Error::Invalid { .. }
            | Error::Include(_)
            | Error::Unchanged(_)
            | Error::NoRepository(_)
            | Error::InSubmodule(_)
            | Error::BranchExists(_) => RefusalKind::Usage,
            Error::UnknownPack => RefusalKind::Version,
            Error::Missing(_) | Error::NoCheckpoint => RefusalKind::NotFound,
            Error::Git { .. }
            | Error::Io { .. }
            | Error::Misaligned { .. }
            | Error::Conflict(_)
            | Error::InTheWay(_)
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
