//! `troupe report`. Each node tells of its roots and its recovery log, and the client's node joins that up.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures_util::{StreamExt, future::join_all};
use troupe_core::Agent;
use troupe_protocol::{
    AgentId, NodeId, Refusal, Timestamp,
    agent::{Outcome, Status},
    client::{AgentInfo, Reply, Request},
    oversight::{FamilyReport, NodeReport, Work},
};

use super::{
    ClientApi, listing,
    routing::{Asker, Replies},
    user_inbox,
};
use crate::{cluster::directory::Row, support::clock};

/// How much of an answer or a failure is given.
const OUTCOME_CHARS: usize = 2_000;
/// The latest are given.
const FAMILIES: usize = 1_000;

pub(super) async fn report(
    api: &ClientApi,
    asker: Asker<'_>,
    since: Timestamp,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if let Asker::Node = asker {
        return Ok(Reply::NodeReport { report: of_this_node(api, since).await });
    }
    let mut waiting = user_inbox::gather(api, asker, None, replies).await?;
    let nodes: Vec<NodeId> = api.cluster.members.all().iter().map(|member| member.id).collect();
    let answers =
        join_all(nodes.iter().map(|&node| listing::ask(api, node, Request::Report { since }, replies))).await;
    let (mut works, mut recovered) = (HashMap::new(), HashMap::<AgentId, BTreeMap<String, u64>>::new());
    for (node, answer) in nodes.into_iter().zip(answers) {
        let Ok(Reply::NodeReport { report }) = answer else {
            replies.remark(format!(
                "node {} did not answer, so its families are shown in part",
                api.cluster.node_name(node)
            ));
            continue;
        };
        works.extend(report.roots);
        for (root, counts) in report.recovered {
            counts.into_iter().for_each(|(kind, count)| {
                *recovered.entry(root).or_default().entry(kind).or_default() += count
            });
        }
    }
    let families = families(api, since).await.into_iter().map(|family| {
        let agents: Vec<AgentInfo> = family.iter().map(|row| api.cluster.describe(row)).collect();
        let root = family[0].id;
        FamilyReport {
            agents: agents.len(),
            usage: agents.iter().map(AgentInfo::spending).sum(),
            work: works.remove(&root).unwrap_or_default(),
            recovered: recovered.remove(&root).unwrap_or_default(),
            waiting: waiting.extract_if(.., |item| family.iter().any(|row| row.id == item.agent)).collect(),
            unmerged: family.iter().map(|row| row.unmerged).sum(),
            agent: agents[0].clone(),
        }
    });
    Ok(Reply::Report { families: families.collect() })
}

/// Oldest first, each with its root first.
async fn families(api: &ClientApi, since: Timestamp) -> Vec<Vec<Row>> {
    let is_open = |row: &Row| !row.settled || !row.needs_you.is_empty();
    let mut roots: HashSet<AgentId> =
        api.directory.in_memory().into_iter().filter(is_open).map(|row| row.root).collect();
    let mut parts = api.directory.scan(since);
    while let Some(rows) = parts.next().await {
        roots.extend(
            rows.iter()
                .filter(|row| row.status != Status::Deleted && row.updated >= since)
                .map(|row| row.root),
        );
    }
    let roots = roots.into_iter().filter_map(|root| api.directory.get(root));
    let mut roots: Vec<_> =
        roots.filter(|root| root.status != Status::Deleted).map(|root| (root.created, root.id)).collect();
    roots.sort();
    let latest = roots.split_off(roots.len().saturating_sub(FAMILIES));
    let families = latest.into_iter().map(|(_, root)| api.directory.subtree(root));
    families.filter(|family| family.first().is_some_and(|root| root.parent.is_none())).collect()
}

async fn of_this_node(api: &ClientApi, since: Timestamp) -> NodeReport {
    let (families, logged) = (families(api, since).await, api.telemetry.recoveries(since).await);
    let (restarts, mut by_agent) =
        (logged.iter().filter(|line| line.agent.is_none()), HashMap::<AgentId, Vec<&str>>::new());
    logged.iter().for_each(|line| {
        line.agent.iter().for_each(|&agent| by_agent.entry(agent).or_default().push(&line.kind))
    });
    let mut report = NodeReport::default();
    for family in &families {
        // A node's restart counts for the families that were at work on it.
        let was_at_work = |at| {
            family.iter().any(|row| {
                row.node == api.cluster.id && row.created <= at && (at <= row.updated || !row.settled)
            })
        };
        let own = family.iter().filter_map(|row| by_agent.get(&row.id)).flatten().copied();
        let mut counts: BTreeMap<String, u64> = BTreeMap::new();
        for kind in
            own.chain(restarts.clone().filter(|line| was_at_work(line.at)).map(|line| line.kind.as_str()))
        {
            *counts.entry(kind.to_owned()).or_default() += 1;
        }
        if family[0].node == api.cluster.id
            && let Ok((work, takeovers)) = work_of(api, family[0].id, since).await
        {
            counts.extend((takeovers > 0).then(|| ("takeover".to_owned(), takeovers as u64)));
            report.roots.push((family[0].id, work));
        }
        report.recovered.push((family[0].id, counts));
    }
    report
}

async fn work_of(api: &ClientApi, root: AgentId, since: Timestamp) -> Result<(Work, usize), Refusal> {
    let read =
        move |agent: &Agent| (agent.work(clock::now()), agent.takeovers_since(since), agent.edits(None));
    let (mut work, takeovers, edits) = api.agents.get(root).read(read).await?;
    let edits = edits?;
    work.changes = match edits.stat.filter(|_| edits.open.is_none()) {
        _ if !edits.unknown.is_empty() && edits.edits.is_empty() => None,
        Some(stat) => Some(stat),
        None => api
            .worktrees
            .diff_turns(&*api.agents.profile(root).await?, edits)
            .await
            .ok()
            .map(|diff| diff.stat()),
    };
    if let Some(
        Outcome::Answered { answer: text }
        | Outcome::Failed { reason: text }
        | Outcome::Limited { reason: text },
    ) = &mut work.outcome
        && let Some((end, _)) = text.char_indices().nth(OUTCOME_CHARS)
    {
        text.replace_range(end.., "…");
    }
    Ok((work, takeovers))
}
