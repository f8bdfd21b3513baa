//! The harness: its revisions, how its entries are ranked and shown, and the curation of a refinement.

mod curate;
mod draft;
mod ledger;
pub(crate) mod prompts;
mod proposal;
mod rank;
#[cfg(test)]
mod tests;

pub use self::{
    curate::{Curated, curate},
    draft::find,
    ledger::Ledger,
    prompts::task_with_spec,
    proposal::Proposal,
    rank::search,
};

/// The most edits that one refinement makes.
pub(crate) const REFINE_EDITS: usize = 5;
/// The size of an entry that a refinement writes.
pub(crate) const REFINE_BYTES: usize = 2 * 1024;
