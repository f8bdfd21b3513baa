//! The harness: its revisions, how its entries are ranked and shown, and the curation of a refinement.

pub(crate) mod briefing;
mod curate;
mod draft;
mod ledger;
mod proposal;
mod rank;
#[cfg(test)]
mod tests;

pub use self::{
    briefing::task_with_spec,
    curate::{Curated, curate},
    draft::find,
    ledger::Ledger,
    proposal::Proposal,
    rank::search,
};

/// In one refinement.
pub(crate) const REFINE_EDITS: usize = 5;
/// The content of an entry that a refinement writes.
pub(crate) const REFINE_BYTES: usize = 2 * 1024;
