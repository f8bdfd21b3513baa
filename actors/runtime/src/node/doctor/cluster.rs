//! Whether the cluster's records can be read.

use super::{
    Check, Finding,
    Health::{Bad, Good, Warning},
};
use crate::{storage::home::Home, support::files::blocking};

const CLUSTER: Check = Check("cluster");

/// A missing file is not an error: a node that needs one fetches it.
pub(super) async fn check(home: &Home) -> Option<Finding> {
    let path = Some(home.cluster_path()).filter(|path| path.exists())?;
    Some(match blocking(move || troupe_consensus::inspect(&path)).await {
        Ok(view) if view.is_catching_up() => CLUSTER.finds(
            Warning,
            "this node has yet to fetch the cluster's records, and does not vote until then. That needs a quorum of the other voters.  If no other node votes and the file was lost, restore it from a backup.",
        ),
        Ok(_) => CLUSTER.finds(Good, "its records are sound"),
        Err(error) => CLUSTER.finds(Bad, error.to_string()),
    })
}
