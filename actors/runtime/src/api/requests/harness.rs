//! Listing a harness and its revisions, and rolling one back.

use troupe_protocol::{Refusal, client::Reply, harness::HarnessAction};

use super::{ClientApi, routing::Replies};
use crate::agents::harness::HarnessScope;

pub(super) async fn run(
    api: &ClientApi,
    agent: Option<String>,
    action: HarnessAction,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let harness = api.harnesses.get(match agent {
        Some(agent) => HarnessScope::Family(api.cluster.resolve(&agent)?.root),
        None => HarnessScope::Home(api.cluster.id),
    });
    match action {
        HarnessAction::List => Ok(Reply::Harness { entries: harness.read().await?.entries }),
        HarnessAction::History => {
            let revisions = harness.history().await?;
            if let Some(first) = revisions.first().filter(|first| first.number > 1) {
                replies.remark(format!("the revisions before {} are left out", first.number));
            }
            Ok(Reply::Revisions { revisions })
        }
        HarnessAction::Rollback { command, revision } => {
            Ok(Reply::Revisions { revisions: vec![harness.roll_back(command.to_string(), revision).await?] })
        }
    }
}
