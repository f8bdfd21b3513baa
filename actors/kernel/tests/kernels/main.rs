//! Real kernels, driven through the crate's API.

// Helpers outside `#[test]` functions may unwrap too.
#![allow(clippy::unwrap_used)]

mod calls;
mod cells;
mod environments;
mod lifetimes;
mod output;
mod sleep;
mod snapshots;
mod stage;
