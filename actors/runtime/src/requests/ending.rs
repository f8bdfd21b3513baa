//! `shutdown` and `restart`, and showing that a step waits for variables to be saved.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use troupe_protocol::{AgentId, agent::Status, client::Reply};

use super::{Replies, control};
use crate::{Ending, agents::SAVING, directory::Row, node::Shared};

/// How long a forced shutdown waits for its stops to land. Any that have not, land at the next start.
const FORCED_WAIT: Duration = Duration::from_secs(1);

/// Once a node has begun to end it must finish, even if the client that asked has left.
struct EndIfAbandoned<'a>(Option<(&'a Shared, Ending)>);

impl Drop for EndIfAbandoned<'_> {
    fn drop(&mut self) {
        if let Some((node, ending)) = self.0 {
            node.ask_to_end(ending);
            node.end_if_asked();
        }
    }
}

pub(super) async fn end(node: &Arc<Shared>, ending: Ending, force: bool, replies: &Replies) -> Reply {
    let mut guard = EndIfAbandoned(Some((node, ending)));
    if force {
        node.skip_saves();
    }
    if ending == Ending::Shutdown {
        node.begin_shutdown();
        stop_families(node, force, replies).await;
    }
    node.wind_down(|names| replies.remark(waiting_for(&names))).await;
    guard.0 = None;
    node.ask_to_end(ending);
    Reply::Done
}

/// Stops the families rooted here. The node goes down even if that fails.
async fn stop_families(node: &Arc<Shared>, force: bool, replies: &Replies) {
    let roots = node.directory.children(None).into_iter().filter(|root| root.node == node.id);
    let families = roots.map(|root| node.directory.subtree(root.id));
    let active: Vec<Vec<Row>> =
        families.filter(|family| !family.iter().all(|row| control::is_stopped(row))).collect();
    let heartbeats =
        if force { None } else { control::timers_to_cancel(node, &active.concat(), true, replies).await };
    let active: Vec<Vec<AgentId>> =
        active.iter().map(|family| family.iter().map(|row| row.id).collect()).collect();
    let everyone = active.concat();

    let post = node.user_outbox().act(move |user_outbox| {
        active.iter().for_each(|family| drop(user_outbox.stop_family(family, true)));
        Ok(())
    });
    if let Err(refusal) = post.await {
        return replies.remark(format!(
            "the families were not stopped, and go on when the node next starts: {refusal}"
        ));
    }
    heartbeats.into_iter().for_each(|remark| replies.remark(remark));
    if force {
        let stopped = node.until_reached(&everyone, |row| row.status == Status::Stopped);
        return drop(tokio::time::timeout(FORCED_WAIT, stopped).await);
    }
    let pending = tokio::select! {
        pending = control::until_stopped(node, &everyone) => pending,
        never = show_saves(node, &everyone, replies) => match never {},
    };
    if !pending.is_empty() {
        replies.remark(format!(
            "these agents stop once their nodes and this one are up together: {}",
            pending.join(", ")
        ));
    }
}

/// Names each of these agents once, when its save turns out to be slow.
pub(super) async fn show_saves(node: &Shared, agents: &[AgentId], replies: &Replies) -> Infallible {
    let mut shown = HashSet::new();
    loop {
        let saving = node.directory.until(|| {
            let rows =
                agents.iter().filter(|id| !shown.contains(*id)).filter_map(|&id| node.directory.get(id));
            let saving: Vec<Row> = rows.filter(|row| row.blocked_reason.as_deref() == Some(SAVING)).collect();
            (!saving.is_empty()).then_some(saving)
        });
        let saving = saving.await;
        shown.extend(saving.iter().map(|row| row.id));
        replies.remark(waiting_for(&saving.iter().map(|row| row.name.clone()).collect::<Vec<_>>()));
    }
}

pub(crate) fn waiting_for(names: &[String]) -> String {
    format!("waiting for the variables of {} to be saved", names.join(", "))
}
