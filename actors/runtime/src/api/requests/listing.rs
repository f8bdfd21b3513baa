//! Listing what agents keep in their journals: one agent's, one node's, or the whole cluster's.

use futures_util::{StreamExt, future::join_all, stream};
use troupe_core::Agent;
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    client::{Reply, Request},
};

use super::{
    ClientApi,
    routing::{self, Asker, Owner, Replies},
};
use crate::{
    agents::AgentError,
    cluster::{self, directory::Row},
};

/// Sleeping agents that a listing wakes at a time.
const READ_AT_ONCE: usize = 16;

/// Something that can be listed. With `all`, finished items are included.
pub(super) trait Listed: Sized + Send + 'static {
    const PLURAL: &str;

    fn request(agent: Option<String>, all: bool) -> Request;

    /// Whether the agent has any such items, according to its row.
    fn is_in(row: &Row, all: bool) -> bool;

    fn of(agent: &Agent, all: bool) -> Vec<Self>;

    /// Sorted, and cut to fit one frame.
    fn into_reply(items: Vec<Self>, replies: &Replies) -> Reply;

    fn from_reply(reply: Reply) -> Option<Vec<Self>>;
}

pub(super) async fn list<T: Listed>(
    api: &ClientApi,
    asker: Asker<'_>,
    agent: Option<String>,
    all: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if let Some(agent) = agent {
        return match api.owner(asker, agent, replies).await? {
            Owner::Here(id) => {
                Ok(T::into_reply(api.agents.get(id).read(move |agent| T::of(agent, all)).await?, replies))
            }
            Owner::Peer(peer) => peer.ask(|agent| T::request(Some(agent), all)).await,
        };
    }
    if let Asker::Node = asker {
        return list_here::<T>(api, all, replies).await;
    }
    api.cluster.until_started().await;
    // Rows may lag, so every node is asked, whatever its rows say.
    let owners: Vec<NodeId> = api.cluster.members.all().iter().map(|member| member.id).collect();
    let answers = join_all(owners.iter().map(|&owner| ask(api, owner, T::request(None, all), replies))).await;
    let mut items = Vec::new();
    for (owner, answer) in owners.into_iter().zip(answers) {
        match answer {
            Ok(reply) => items.extend(T::from_reply(reply).ok_or_else(cluster::unexpected_reply::<Refusal>)?),
            Err(refusal) if owner == api.cluster.id => return Err(refusal),
            Err(refusal) => {
                let name = api.cluster.node_name(owner);
                replies.remark(format!("the {} on node {name} are left out: {refusal}", T::PLURAL));
            }
        }
    }
    Ok(T::into_reply(items, replies))
}

async fn list_here<T: Listed>(api: &ClientApi, all: bool, replies: &Replies) -> Result<Reply, Refusal> {
    let read = |id| api.agents.get(id).read(move |agent| T::of(agent, all));
    let has_some = |row: &Row| row.node == api.cluster.id && T::is_in(row, all);
    // A shelved agent has only finished items.
    let rows: Vec<Row> = match all {
        true => api.directory.search(has_some).await,
        false => api.directory.in_memory().into_iter().filter(has_some).collect(),
    };
    let reads: Vec<_> = rows.iter().map(|row| read(row.id)).collect();
    let answers: Vec<_> = stream::iter(reads).buffered(READ_AT_ONCE).collect().await;
    let mut items = Vec::new();
    for (row, answer) in rows.iter().zip(answers) {
        match answer {
            Ok(own) => items.extend(own),
            Err(AgentError::Stopping(stopping)) => return Err(stopping.into()),
            Err(refusal) => {
                replies.remark(format!("the {} of {} are left out: {refusal}", T::PLURAL, row.name))
            }
        }
    }
    Ok(T::into_reply(items, replies))
}

/// The replies of the nodes that answer. The client is told of the others.
pub(super) async fn ask_all(api: &ClientApi, request: Request, replies: &Replies) -> Vec<Reply> {
    api.cluster.until_started().await;
    let members = api.cluster.members.all();
    let answers = join_all(members.iter().map(|member| ask(api, member.id, request.clone(), replies))).await;
    let answered = members.iter().zip(answers).filter_map(|(member, answer)| {
        answer.map_err(|refusal| replies.remark(format!("node {} is left out: {refusal}", member.name))).ok()
    });
    answered.collect()
}

pub(super) async fn ask(
    api: &ClientApi,
    owner: NodeId,
    request: Request,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if owner == api.cluster.id {
        return api.answer_here(request, replies).await;
    }
    let route = api.cluster.route(owner).ok_or_else(|| RefusalKind::Unreachable.because("it is down"))?;
    routing::forward(&route, request, replies).await
}
