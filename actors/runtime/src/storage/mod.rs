//! What a node keeps on disk, and where.

pub(crate) mod contexts;
pub(crate) mod home;
pub(crate) mod journal;
pub(crate) mod replicas;
pub(crate) mod reserve;
pub(crate) mod session;
pub(crate) mod staging;
pub(crate) mod unreplicated;
