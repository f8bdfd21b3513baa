//! Moving an agent to another node.
//!
//! The old node seals the agent and the new one stores a whole copy. Then the cluster agrees on who owns
//! the move's epoch: the old node proposes the new one, or itself to call the move off. Both act only on
//! that one answer, and look for it again after a crash, so there is always exactly one owner.

mod arrival;
mod departure;

pub(crate) use self::{arrival::Arrivals, departure::Departures};
