//! A family's timeline. Each node reads its own agents' records.

use std::collections::{HashMap, HashSet};

use troupe_protocol::{
    AgentId, Refusal,
    client::{Reply, Request},
    timeline::{Restart, Timeline},
};

use super::{
    ClientApi, listing,
    routing::{Asker, Replies},
};

/// From one node, in one reply.
const MARKS: usize = 20_000;
const RESTARTS: usize = 1_000;

pub(super) async fn timeline(
    api: &ClientApi,
    asker: Asker<'_>,
    agent: &str,
    after: Vec<(AgentId, u64)>,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let root = api.cluster.resolve(agent)?.root;
    if let Asker::Node = asker {
        return Ok(Reply::Timeline { timeline: timeline_here(api, root, after, replies).await });
    }
    let mut whole = Timeline::default();
    for reply in listing::ask_all(api, Request::Timeline { agent: root.to_string(), after }, replies).await {
        if let Reply::Timeline { timeline } = reply {
            // During a move, two nodes may both give an agent's records.
            let known: HashSet<AgentId> = whole.agents.iter().map(|marks| marks.agent).collect();
            whole.agents.extend(timeline.agents.into_iter().filter(|marks| !known.contains(&marks.agent)));
            whole.restarts.extend(timeline.restarts);
            whole.more |= timeline.more;
        }
    }
    Ok(Reply::Timeline { timeline: whole })
}

async fn timeline_here(
    api: &ClientApi,
    root: AgentId,
    after: Vec<(AgentId, u64)>,
    replies: &Replies,
) -> Timeline {
    let (family, cursors) = (api.directory.subtree(root), HashMap::<_, _>::from_iter(after));
    let (mut timeline, mut room) = (Timeline::default(), MARKS);
    for row in family.iter().filter(|row| row.node == api.cluster.id) {
        let after = cursors.get(&row.id).copied().unwrap_or_default();
        if room == 0 || row.version <= after {
            continue;
        }
        let cluster = api.cluster.clone();
        match api.journal.marks(row.id, after, room, move |node| cluster.node_name(node)).await {
            Ok(marks) => {
                room -= marks.marks.len();
                timeline.agents.push(marks);
            }
            Err(error) => replies.remark(format!("{} is left out: {error}", row.name)),
        }
    }
    timeline.more = room == 0;
    let ids: HashSet<AgentId> = family.iter().map(|row| row.id).collect();
    let logged = api.telemetry.recoveries(family.first().map(|root| root.created).unwrap_or_default()).await;
    let restarts = logged
        .into_iter()
        .rev()
        .filter(|line| line.kind.ends_with("restart") && line.agent.is_none_or(|agent| ids.contains(&agent)));
    timeline.restarts = restarts
        .take(RESTARTS)
        .map(|line| Restart {
            at: line.at,
            node: api.cluster.name.clone(),
            agent: line.agent,
            kind: line.kind,
        })
        .collect();
    timeline
}
