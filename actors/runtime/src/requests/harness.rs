//! Listing a harness and its revisions, and rolling one back.

use std::sync::Arc;

use troupe_protocol::{Refusal, client::Reply, harness::HarnessAction};

use super::Replies;
use crate::{harness::HarnessScope, node::Shared};

pub(super) async fn run(
    node: &Arc<Shared>,
    agent: Option<String>,
    action: HarnessAction,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let harness_scope = match agent {
        Some(agent) => HarnessScope::Family(node.resolve(&agent)?.root),
        None => HarnessScope::Home(node.id),
    };
    match action {
        HarnessAction::List => Ok(Reply::Harness { entries: harness_scope.read(node).await?.entries }),
        HarnessAction::History => {
            let revisions = harness_scope.history(node).await?;
            if let Some(first) = revisions.first().filter(|first| first.number > 1) {
                replies.remark(format!("the revisions before {} are left out", first.number));
            }
            Ok(Reply::Revisions { revisions })
        }
        HarnessAction::Rollback { command, revision } => Ok(Reply::Revisions {
            revisions: vec![harness_scope.roll_back(node, command.to_string(), revision).await?],
        }),
    }
}
