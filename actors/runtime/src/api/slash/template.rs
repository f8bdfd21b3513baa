//! The slash commands that come from the user's files. Those on the user's node come before those on the agent's.

use std::{collections::HashSet, path::PathBuf};

use troupe_core::{command, templates::invocation};
use troupe_protocol::{
    AgentId, Refusal,
    client::{Reply, Request},
    command::{Template, UserCommand},
};

use super::{Asker, Call, ClientApi, Owner, Replies};
use crate::{api::requests::expand, services::templates, support::files::blocking};

/// None if the line names no template.
pub(super) async fn run(call: &Call<'_>, asker: Asker<'_>, line: &str) -> Result<Option<String>, Refusal> {
    if invocation(line).is_none_or(|(name, _)| command::look_up(name).is_ok()) {
        return Ok(None);
    }
    match expand::for_agent(call.api, asker, call.id, line, call.replies).await? {
        Some(text) => call.send(text).await.map(Some),
        None => Ok(None),
    }
}

pub(in crate::api) async fn user_commands(
    api: &ClientApi,
    asker: Asker<'_>,
    agent: Option<String>,
    cwd: Option<String>,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let agent = agent.map(|agent| api.cluster.resolve(&agent)).transpose()?.map(|row| row.id);
    Ok(Reply::UserCommands { commands: list(api, asker, agent, cwd.map(PathBuf::from), replies).await? })
}

/// A template that cannot be used is a remark.
pub(super) async fn list(
    api: &ClientApi,
    asker: Asker<'_>,
    agent: Option<AgentId>,
    cwd: Option<PathBuf>,
    replies: &Replies,
) -> Result<Vec<UserCommand>, Refusal> {
    let (home, cwd) = (api.home.clone(), agent.map_or(cwd, |agent| expand::folder_of(api, agent)));
    let read = move || templates::find(&home, cwd.as_deref()).iter().map(|it| it.read()).collect::<Vec<_>>();
    let mut commands = Vec::new();
    for template in blocking(read).await {
        match template {
            Ok(template) => commands.push(describe(&template)),
            Err(refusal) => replies.remark(refusal.message),
        }
    }
    if let Some(agent) =
        agent.filter(|&id| api.directory.get(id).is_some_and(|row| api.cluster.is_up(row.node)))
    {
        match api.owner(asker, agent.to_string(), replies).await? {
            Owner::Here(id) => {
                let parts = &api.agents.profile(id).await?.spec.prompt;
                commands.splice(..0, parts.templates.iter().map(describe));
                commands.extend(parts.skills.iter().map(|skill| UserCommand {
                    name: format!("skill:{}", skill.name),
                    arguments: "[TEXT]".to_owned(),
                    summary: skill.description.clone(),
                    path: None,
                }));
            }
            Owner::Peer(peer) => {
                let reply = peer.ask(|agent| Request::UserCommands { agent: Some(agent), cwd: None }).await?;
                if let Reply::UserCommands { commands: theirs } = reply {
                    commands.extend(theirs);
                }
            }
        }
    }
    let mut names = HashSet::new();
    commands.retain(|command| names.insert(command.name.clone()));
    Ok(commands)
}

fn describe(template: &Template) -> UserCommand {
    UserCommand {
        name: template.name.clone(),
        arguments: template.argument_hint.clone(),
        summary: template.description.clone(),
        path: Some(template.path.clone()),
    }
}
