//! `shutdown` and `restart`, and showing that a step waits for variables to be saved.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use troupe_protocol::{AgentId, Refusal, agent::Status, client::Reply};

use super::{ClientApi, control, routing::Replies};
use crate::{
    agents::kernel,
    cluster::directory::Row,
    support::shutdown::{Ending, Shutdown},
};

/// How long a forced shutdown waits for its stops to be delivered. The rest are delivered at the next start.
const FORCED_WAIT: Duration = Duration::from_secs(1);

/// Once a node has begun to end it must finish, even if the client that asked has left.
struct EndIfAbandoned<'a>(Option<(&'a Shutdown, Ending)>);

impl Drop for EndIfAbandoned<'_> {
    fn drop(&mut self) {
        if let Some((shutdown, ending)) = self.0 {
            shutdown.end(ending);
        }
    }
}

pub(super) async fn end(
    api: &ClientApi,
    ending: Ending,
    force: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let mut guard = EndIfAbandoned(Some((&api.shutdown, ending)));
    if force || (ending == Ending::Restart && api.kernels_outlive_node) {
        api.shutdown.skip_saves();
    }
    if ending == Ending::Shutdown {
        api.shutdown.begin_shutdown();
        stop_families(api, force, replies).await;
    }
    api.agents.wind_down(|remark| replies.remark(remark)).await;
    guard.0 = None;
    api.shutdown.ask_to_end(ending);
    Ok(Reply::Done)
}

/// Stops the families rooted here, but for the shelved, which have nothing to stop. The node goes down even if that fails.
async fn stop_families(api: &ClientApi, force: bool, replies: &Replies) {
    let roots = api.directory.children(None).into_iter().filter(|root| root.node == api.cluster.id);
    let families = roots.map(|root| api.directory.subtree(root.id));
    let active: Vec<Vec<Row>> =
        families.filter(|family| !family.iter().all(|row| control::is_stopped(row))).collect();
    let heartbeats =
        if force { None } else { control::timers_to_cancel(api, &active.concat(), true, replies).await };
    let active: Vec<Vec<AgentId>> =
        active.iter().map(|family| family.iter().map(|row| row.id).collect()).collect();
    let everyone = active.concat();

    let post = api.agents.user_outbox().tell(move |user_outbox| {
        active.iter().for_each(|family| drop(user_outbox.stop_family(family, true)))
    });
    if let Err(refusal) = post.await {
        return replies.remark(format!(
            "the families were not stopped, and go on when the node next starts: {refusal}"
        ));
    }
    heartbeats.into_iter().for_each(|remark| replies.remark(remark));
    if force {
        let stopped = api.agents.until_reached(&everyone, |row| row.status == Status::Stopped);
        return drop(tokio::time::timeout(FORCED_WAIT, stopped).await);
    }
    let pending = tokio::select! {
        pending = control::until_stopped(api, &everyone) => pending,
        never = show_saves(api, &everyone, replies) => match never {},
    };
    if !pending.is_empty() {
        replies.remark(format!(
            "these agents stop once their nodes and this one are up together: {}",
            pending.join(", ")
        ));
    }
}

/// Names each of these agents once, when its save turns out to be slow.
pub(super) async fn show_saves(api: &ClientApi, agents: &[AgentId], replies: &Replies) -> Infallible {
    let mut shown = HashSet::new();
    loop {
        let saving = api.directory.until(|| {
            let rows =
                agents.iter().filter(|id| !shown.contains(*id)).filter_map(|&id| api.directory.get(id));
            let saving: Vec<Row> = rows.filter(|row| kernel::is_saving(row)).collect();
            (!saving.is_empty()).then_some(saving)
        });
        let saving = saving.await;
        shown.extend(saving.iter().map(|row| row.id));
        replies.remark(kernel::waiting_for_saves(
            &saving.iter().map(|row| row.name.clone()).collect::<Vec<_>>(),
        ));
    }
}
