//! `--mode json` and `--mode acp`: a root's options, for the modes that programs use.

use std::{mem, pin::pin};

use tokio::sync::oneshot;
use troupe_protocol::{client::AgentInfo, goals::Mission, limits::MESSAGE_BYTES, mail::Control};

use super::{
    new_root,
    root::{self, Task},
};
use crate::{
    acp,
    arguments::Root,
    connection::{Connection, LocalHome},
    events,
    failure::{Exit, Result},
    os::{self, Interrupts},
    terminal,
};

pub(crate) async fn json(local: &LocalHome, options: Root) -> Result {
    let mut interrupts = Interrupts::catch()?;
    let (mut node, task) = interrupts.or_interrupted(root::prepare(local, options)).await?;

    let ((root, after, prompt), is_wanted) = interrupts.finish_first(make_ready(&mut node, task)).await?;
    let (sent, sending) = oneshot::channel::<()>();
    let mut printing = pin!(events::print(local, root.id, after, async {
        let _sent = sent;
        match prompt.filter(|_| is_wanted) {
            Some(text) => node.prompt(root.id, text).await,
            None => Ok(()),
        }
    }));
    if is_wanted && let Some(ended) = interrupts.race(&mut printing).await {
        return ended;
    }

    let name = &root.name;
    terminal::note(&format!("stopping {name}; press Ctrl-C again to leave without waiting"));
    let stopping = async {
        // Wait until the prompt is sent, since a prompt that arrives after the stop would resume the agent.
        let _ = sending.await;
        Connection::open_unchecked(local).await?.control(root.id.to_string(), Control::Stop).await
    };
    let closing = async {
        // The printed events already report the outcome.
        let _ = printing.await;
        Ok(())
    };
    interrupts.or_interrupted(async { tokio::try_join!(stopping, closing) }).await?;
    Err(Exit::Interrupted.because(format!("stopped {name}; `troupe --mode json -c PROMPT` continues it")))
}

/// Starts or resumes the root. Returns it, its last entry's number, and the prompt to send once it is being followed.
async fn make_ready(node: &mut Connection<'_>, mut task: Task) -> Result<(AgentInfo, u64, Option<String>)> {
    let (prompt, mission) = match &mut task {
        // Too large to send as a message later, so it goes with the start.
        Task::New { root, .. } if root.prompt.len() > MESSAGE_BYTES => {
            return Ok((task.submit(node).await?, 0, None));
        }
        Task::New { root, .. } => (mem::take(&mut root.prompt), mem::take(&mut *root.mission)),
        Task::Continue { prompt, .. } => (mem::take(prompt), Mission::default()),
    };
    mission.check()?;
    let root = task.submit(node).await?;
    if mission != Mission::default() {
        node.control(root.id.to_string(), Control::SetMission { mission }).await?;
    }
    let after = node.last_entry(root.id, 0).await?;
    Ok((root, after, Some(prompt)))
}

pub(crate) async fn acp(local: &LocalHome, options: Root) -> Result {
    let given = [
        ("prompt", !options.prompt.is_empty()),
        ("--cwd", options.cwd.is_some()),
        ("-c", options.latest),
        ("--resume", options.resume.is_some()),
    ];
    if let Some((option, _)) = given.iter().find(|(_, is_given)| *is_given) {
        return Err(Exit::Usage.because(format!(
            "--mode acp takes no {option}, since the editor opens sessions and prompts them; leave it out"
        )));
    }
    os::until_interrupted(async {
        // The configuration is not checked here: a wrong one is an error of session/new, which an editor shows.
        let mission = options.mission.checked()?;
        let (template, _context) = new_root::describe(local, options, String::new(), mission, None).await?;
        acp::serve(local, template).await
    })
    .await
}
