//! What a node keeps on disk, and where.

pub mod backup;
pub(crate) mod contexts;
pub(crate) mod home;
pub(crate) mod journal;
pub(crate) mod replicas;
pub(crate) mod reserve;
pub(crate) mod session;
mod sqlite;
pub(crate) mod staging;
pub(crate) mod unreplicated;
