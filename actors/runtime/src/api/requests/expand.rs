//! Whether a prompt names a template or a skill, and what it then says. Any other that starts with a slash is only text.

use std::path::PathBuf;

use troupe_core::templates::{fill, invocation};
use troupe_protocol::{
    AgentId, Refusal,
    agent::AgentSpec,
    client::{Reply, Request},
};

use super::{Asker, ClientApi, Owner, Replies};
use crate::{cluster, services::templates};

/// For an agent that is on this node, or is about to start.
pub(super) async fn for_spec(
    api: &ClientApi,
    spec: &AgentSpec,
    folder: Option<PathBuf>,
    prompt: &str,
) -> Result<Option<String>, Refusal> {
    let Some((name, arguments)) = invocation(prompt) else { return Ok(None) };
    match templates::named(&api.home, folder, &spec.prompt.templates, name).await? {
        Some(template) => fill(&template.body, arguments).map(Some),
        None => api.skills.expand(spec, prompt).await,
    }
}

/// The templates on the user's node come before those on the agent's.
pub(in crate::api) async fn for_agent(
    api: &ClientApi,
    asker: Asker<'_>,
    agent: AgentId,
    prompt: &str,
    replies: &Replies,
) -> Result<Option<String>, Refusal> {
    let Some((name, arguments)) = invocation(prompt) else { return Ok(None) };
    let (node, folder) = (api.cluster.row(agent)?.node, folder_of(api, agent));
    if node != api.cluster.id {
        if let Some(template) = templates::named(&api.home, folder.clone(), &[], name).await? {
            return fill(&template.body, arguments).map(Some);
        }
        // A message can wait for a node that is down, but a skill cannot be read without it.
        if !api.cluster.is_up(node) && !name.starts_with("skill:") {
            return Ok(None);
        }
    }
    match api.owner(asker, agent.to_string(), replies).await? {
        Owner::Here(id) => for_spec(api, &api.agents.profile(id).await?.spec, folder, prompt).await,
        Owner::Peer(peer) => {
            match peer.ask(|agent| Request::Expand { agent, prompt: prompt.to_owned() }).await? {
                Reply::Expanded { text } => Ok(text),
                Reply::Refused { refusal } => Err(refusal),
                _ => Err(cluster::unexpected_reply()),
            }
        }
    }
}

/// The user's own folder, if the root works in a copy of one on this node.
pub(in crate::api) fn folder_of(api: &ClientApi, agent: AgentId) -> Option<PathBuf> {
    let root = api.directory.get(api.directory.get(agent)?.root)?;
    [root.began_in.as_ref(), Some(&root.cwd)].into_iter().flatten().map(PathBuf::from).find(|it| it.is_dir())
}
