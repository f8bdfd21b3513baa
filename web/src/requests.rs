//! Passing a page's requests to the node. They are those of the client protocol.

use std::{path::Path, sync::Arc};

use axum::{
    Extension, Json,
    extract::{self, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use data_encoding::BASE64;
use serde::Serialize;
use troupe_protocol::{
    client::{AgentInfo, Reply, Request},
    environment::expand_home,
};

use crate::{App, access, devices::Paired, error::Refused};

const PICTURE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

enum Effect {
    Looks,
    Acts,
}

/// None for what no screen uses.
fn effect(request: &Request) -> Option<Effect> {
    use Request as R;
    match request {
        R::Status
        | R::Find { .. }
        | R::UserInbox { .. }
        | R::Spending { .. }
        | R::Timeline { .. }
        | R::UserCommands { cwd: None, .. }
        | R::Turns { .. }
        | R::Diff { .. }
        | R::Schedules { .. }
        | R::JobLog { follow: false, .. } => Some(Effect::Looks),
        R::Start { .. }
        | R::Send { .. }
        | R::Control { .. }
        | R::Command { .. }
        | R::Answer { .. }
        | R::Withdraw { .. }
        | R::KillJob { .. }
        | R::CancelSchedule { .. }
        | R::Undo { .. }
        | R::Redo { .. }
        | R::Merge { .. }
        | R::Branch { .. }
        | R::Move { .. }
        | R::Drain { .. }
        // It uses the user's keys.
        | R::Models { .. } => Some(Effect::Acts),
        _ => None,
    }
}

/// A request's last reply, and what streamed before it.
#[derive(Serialize)]
pub(crate) struct Answer {
    pub reply: Reply,
    remarks: Vec<String>,
    output: String,
}

pub(crate) async fn forward(
    State(app): State<Arc<App>>,
    Extension(paired): Extension<Arc<Paired>>,
    Json(mut request): Json<Request>,
) -> Result<Json<Answer>, Refused> {
    match effect(&request) {
        None => Err(Refused::new(StatusCode::FORBIDDEN, "The dashboard does not pass this request on.")),
        Some(Effect::Looks) => ask(&app, &request).await.map(Json),
        Some(Effect::Acts) => {
            access::may_act(&paired)?;
            if let Request::Start { root, .. } = &mut request {
                root.cwd = folder(&app, &root.cwd).await?;
            }
            // A task of its own, so that a phone that falls asleep does not abandon a move or a drain.
            let acting = tokio::spawn(async move { ask(&app, &request).await });
            acting.await.map_err(|_| Refused::unexpected_reply())?.map(Json)
        }
    }
}

/// Resolves a folder as a shell and `--cwd` would.
async fn folder(app: &App, typed: &str) -> Result<String, Refused> {
    let path = Path::new(&app.folder).join(expand_home(typed, app.node.environment.get("HOME")));
    let resolved = tokio::fs::canonicalize(path.join(".")).await.map_err(|error| {
        let message =
            format!("Cannot work in {}: {error}. Name a folder on the dashboard's machine.", path.display());
        Refused(StatusCode::UNPROCESSABLE_ENTITY, message)
    })?;
    Ok(resolved.to_string_lossy().into_owned())
}

pub(crate) async fn ask(app: &App, request: &Request) -> Result<Answer, Refused> {
    let mut client = app.node.connect().await?;
    client.send(request).await?;
    let (mut remarks, mut output) = (Vec::new(), String::new());
    loop {
        match client.next().await? {
            Reply::Remark { text } => remarks.push(text),
            Reply::Output { text } => output.push_str(&text),
            reply if reply.is_last() => return Ok(Answer { reply, remarks, output }),
            _ => {}
        }
    }
}

pub(crate) async fn agents(State(app): State<Arc<App>>) -> Result<Json<Vec<AgentInfo>>, Refused> {
    match ask(&app, &Request::List { all: false }).await?.reply {
        Reply::Agents { agents } => Ok(Json(agents)),
        _ => Err(Refused::unexpected_reply()),
    }
}

pub(crate) async fn picture(
    State(app): State<Arc<App>>,
    extract::Path((agent, seq)): extract::Path<(String, u64)>,
) -> Result<Response, Refused> {
    let Reply::Picture { image } = ask(&app, &Request::Picture { agent, seq }).await?.reply else {
        return Err(Refused::unexpected_reply());
    };
    // An imported session may name any type, and one such as HTML must not be served from this origin.
    let media_type = PICTURE_TYPES.into_iter().find(|known| *known == image.media_type);
    let (media_type, bytes) = media_type.zip(BASE64.decode(image.data.as_bytes()).ok()).ok_or_else(|| {
        Refused::new(StatusCode::UNPROCESSABLE_ENTITY, "That picture is not PNG, JPEG, GIF or WebP.")
    })?;
    Ok(([(header::CONTENT_TYPE, media_type)], bytes).into_response())
}
