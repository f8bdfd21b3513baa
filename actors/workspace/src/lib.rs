//! Worktrees for agents, made by running the `git` program.
//!
//! [`ObjectStores`] holds one bare object [`Store`] for each [`Project`]. A capture turns a project's files into
//! a commit there, packs carry commits between stores, a [`Worktree`] is checked out from one, and its
//! changes are merged back into the project's files.
//!
//! A project's own repository is only ever read: its index, refs and objects stay as they are, and none of
//! its hooks or filters run. Every call blocks. This crate knows nothing of actors or the network.

mod apply;
mod error;
mod fingerprint;
mod git;
mod ignored;
mod listing;
mod object_stores;
mod pack;
mod project;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod view;
mod worktree;

pub use crate::{
    error::Error,
    fingerprint::fingerprint,
    git::Git,
    object_stores::ObjectStores,
    project::{MergeIntent, Project},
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
