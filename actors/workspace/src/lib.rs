//! Worktrees and checkpoints for agents, made by running the `git` program.
//!
//! [`ObjectStores`] holds one bare object [`Store`] for each [`Project`]. A capture turns a project's files into
//! a commit there, packs carry commits between stores, a [`Worktree`] is checked out from one, and its
//! changes are merged back into the project's files. [`Checkpoints`] captures a project at each turn.
//!
//! A project's own repository is only read, except to add a branch that the user has asked for. None of its
//! hooks or filters run. Every call blocks. This crate knows nothing of actors or the network.

mod apply;
mod branch;
mod checkpoints;
mod diff;
mod error;
mod fingerprint;
mod git;
mod ignored;
mod listing;
mod merge;
mod modes;
mod object_stores;
mod pack;
mod project;
mod results;
mod reversal;
mod scan;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod three_way;
mod view;
mod worktree;

pub use crate::{
    checkpoints::Checkpoints,
    error::Error,
    fingerprint::fingerprint,
    git::Git,
    merge::MergeIntent,
    object_stores::ObjectStores,
    project::Project,
    reversal::{Reversal, Turn},
    status::{Status, status},
    store::Store,
    worktree::Worktree,
};

/// The total size of a worktree's files.
const TREE_BYTES: u64 = 1 << 30;
/// The number of files in a worktree.
const TREE_FILES: usize = 200_000;
/// From a larger repository, a worktree gets only the last commit and no history.
const HISTORY_BYTES: u64 = 256 << 20;
/// The size of a pack. A first merge may need two whole trees.
pub const PACK_BYTES: u64 = 2 * TREE_BYTES + HISTORY_BYTES;
/// The size of a diff's text.
const PATCH_BYTES: u64 = 4 << 20;
