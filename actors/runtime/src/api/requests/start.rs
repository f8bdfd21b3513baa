//! Starting a root.

use std::{mem, path::PathBuf};

use troupe_core::initial_history::Past;
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    client::{NewRoot, Reply},
    goals::Mission,
    mail::{Control, Mode},
};

use super::{
    ClientApi,
    control::control,
    expand,
    root_plan::plan,
    routing::{Asker, Replies, Session},
    send,
};
use crate::{
    api::import,
    services::pictures,
    support::{clock, files},
};

pub(super) async fn start(
    api: &ClientApi,
    session: &Session,
    command: CommandId,
    mut root: NewRoot,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if !root.images.is_empty() {
        troupe_core::check_task(&root.prompt)?;
    }
    let earlier = api
        .agents
        .user_outbox()
        .read(move |user_outbox| user_outbox.command(command).map(<[_]>::to_vec))
        .await?;
    let messages = match earlier {
        Some(messages) => messages,
        None if root.session_file.is_some() => return load(api, session, command, root, replies).await,
        None => {
            let (prompt, images) =
                (root.prompt.clone(), pictures::fit_all(mem::take(&mut root.images)).await?);
            let cwd = PathBuf::from(&root.cwd);
            let (spec, _reservation) = plan(api, session, AgentId(clock::random_id()), root, replies).await?;
            let prompt = expand::for_spec(api, &spec, Some(cwd), &prompt).await?.unwrap_or(prompt);
            api.agents
                .user_outbox()
                .act(move |user_outbox| {
                    user_outbox
                        .once(command, |user_outbox| Ok(vec![user_outbox.start_root(spec, prompt, images)?]))
                })
                .await?
        }
    };
    let id = messages
        .first()
        .ok_or_else(|| RefusalKind::Usage.because("that command id was used for another request"))?
        .to;
    api.telemetry.faults().await.into_iter().for_each(|fault| replies.remark(fault));
    // Admitted is enough: if the disk fills just now, the root is born when there is room.
    api.agents.until_reached(&[id], |row| row.is_born()).await;
    // A replicated root is listed only once its standby has a copy.
    let row =
        api.directory.until(|| api.directory.get(id).filter(|row| !row.replicated || row.is_born())).await;
    Ok(api.agent_reply(&row))
}

/// A root that goes on with a session file's conversation. The prompt reaches it as a message.
async fn load(
    api: &ClientApi,
    session: &Session,
    command: CommandId,
    mut root: NewRoot,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let (id, prompt, images) = (import::id_for(command), root.prompt.clone(), mem::take(&mut root.images));
    if root.node.is_some() {
        return Err(RefusalKind::Usage.because(
            "a session file is loaded on this node. Leave out --node, and use `troupe move` afterwards.",
        ));
    }
    if !prompt.is_empty() {
        troupe_core::check_message(&prompt)?;
    }
    let mission = *mem::take(&mut root.mission);
    mission.check()?;
    let row = match import::earlier(api, id).await? {
        Some(row) => row,
        None => {
            let file = root.session_file.take().unwrap_or_default();
            let path = PathBuf::from(&file);
            let loaded = files::blocking(move || import::read_session_file(&path)).await?;
            if let Some(warning) = loaded.warning {
                replies.send(Reply::Remark { text: format!("{file}: {warning}; the rest is loaded") }).await;
            }
            let (spec, _reservation) = plan(api, session, id, root, replies).await?;
            let profile = import::profile(api, spec).await?;
            import::create(api, profile, Past::File(loaded.records)).await?
        }
    };
    if mission != Mission::default() {
        // A command id can be used for one posting only, and the prompt uses the client's id.
        control(api, CommandId(command.0 ^ 1), &id.to_string(), Control::SetMission { mission }).await?;
    }
    if !prompt.is_empty() {
        let prompt =
            expand::for_agent(api, Asker::Client(session), id, &prompt, replies).await?.unwrap_or(prompt);
        send::send(api, command, &id.to_string(), prompt, images, Mode::Auto, false).await?;
    }
    Ok(api.agent_reply(&api.directory.get(id).unwrap_or(row)))
}
