//! `/resume`. Only `/resume --sandbox` needs the agent's own node.

use std::cmp::Reverse;

use troupe_protocol::{Refusal, RefusalKind, client::Reply, command::ClientAction};

use super::{Call, LocalCall, act, switch};

/// The most roots that are offered to choose from.
const CHOICES: usize = 100;
pub(super) const IF_SANDBOXED: &str = "--sandbox";

pub(super) fn run(call: &Call<'_>, agent: Option<&str>) -> Result<Reply, Refusal> {
    let api = call.api;
    if let Some(agent) = agent {
        return Ok(switch(api, &api.cluster.resolve(agent)?, String::new()));
    }
    let own = call.row()?;
    let own_root = api.directory.get(own.root).unwrap_or(own);
    let mut roots = api.directory.latest_roots(own_root.folder());
    roots.retain(|root| root.folder() == own_root.folder());
    roots.sort_by_key(|root| Reverse((root.updated, root.created)));
    Ok(act(ClientAction::Pick {
        agents: roots.iter().take(CHOICES).map(|root| api.cluster.describe(root)).collect(),
    }))
}

/// Goes on with the agent itself, if it is sandboxed. `-c --sandbox` asks this before it sends anything.
pub(super) async fn if_sandboxed(call: &LocalCall<'_>) -> Result<Reply, Refusal> {
    let row = call.row()?;
    if !call.profile().await?.spec.sandbox {
        return Err(RefusalKind::Usage.because(format!(
            "{} was started without --sandbox, which cannot be added later. Start a new root with it.",
            row.name
        )));
    }
    Ok(switch(call.api, &row, String::new()))
}
