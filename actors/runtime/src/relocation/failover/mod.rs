//! Replicated families: a second copy of each agent on a standby, which takes over if their node is lost.
//!
//! [`troupe_core::failover`] holds the rules.
//!
//! - On the owner, `lease` renews the lease, and each worker copies its records through `gate`. Each family has a
//!   `group` actor, which decides when to choose a standby and when to send files. `replication`, `select_standby`
//!   and `upload` do that work.
//! - On the standby, `standby` stores all that. A takeover starts in `takeover` when the owner's lease lapses, and
//!   `restore` makes agents of the copies.
//! - After a takeover, every node runs `redirect`. The old owner's group steps down when it returns.

mod file_syncs;
mod gate;
mod group;
mod group_handle;
mod lease;
mod redirect;
mod replication;
mod restore;
mod select_standby;
mod standby;
mod takeover;
#[cfg(test)]
mod tests;
mod upload;

use std::sync::Arc;

pub(crate) use self::{
    replication::Replication,
    select_standby::{admit, serves},
    standby::Standby,
    takeover::Takeovers,
};
use crate::support::supervision::{self, ChildSpec};

pub(crate) fn spec(replication: Arc<Replication>, takeovers: Arc<Takeovers>) -> ChildSpec {
    ChildSpec::supervisor("failover", supervision::NODE, move |_| {
        vec![
            ChildSpec::routine("lease", replication.clone(), lease::run),
            replication.spec(),
            takeovers.spec(),
            ChildSpec::routine("redirects", takeovers.standby.clone(), redirect::run),
        ]
    })
}
