//! `--mode json` and `--mode acp`: a root's options, for the modes that programs use.

use std::{mem, pin::pin};

use tokio::sync::oneshot;
use troupe_protocol::{
    client::{AgentInfo, NewRoot},
    goals::Mission,
    limits::MESSAGE_BYTES,
    mail::{Control, Mode},
};

use super::{
    control,
    new_root::{self, ContextFile},
    root::{self, Task},
    send,
};
use crate::{
    acp,
    arguments::Root,
    events::{self, follow},
    failure::{Exit, Result},
    os::{self, Interrupts},
    session::{Place, Session},
    terminal,
};

pub(crate) async fn json(place: &Place, options: Root) -> Result {
    let mut interrupts = Interrupts::catch()?;
    let (mut session, task) = interrupts.guard(root::prepare(place, options)).await?;

    // Ctrl-C must not abandon this: the root may be at work, and then has to be stopped.
    let ((root, after, prompt), is_wanted) = {
        let mut readying = pin!(make_ready(&mut session, task));
        match interrupts.race(&mut readying).await {
            Some(ready) => (ready?, true),
            None => (interrupts.guard(readying).await?, false),
        }
    };
    let (sent, sending) = oneshot::channel::<()>();
    let mut printing = pin!(events::print(place, root.id, after, async {
        let _sent = sent;
        match prompt.filter(|_| is_wanted) {
            Some(text) => {
                send::check(&send::deliver(&mut session, root.id.to_string(), text, Mode::Auto, false).await?)
            }
            None => Ok(()),
        }
    }));
    if is_wanted && let Some(ended) = interrupts.race(&mut printing).await {
        return ended;
    }

    let name = &root.name;
    terminal::note(&format!("stopping {name}; press Ctrl-C again to leave without waiting"));
    let stopping = async {
        // A prompt that came after the stop would undo it.
        let _ = sending.await;
        control::apply(&mut Session::open_unchecked(place).await?, root.id.to_string(), Control::Stop).await
    };
    let closing = async {
        // The events tell how it ended.
        let _ = printing.await;
        Ok(())
    };
    interrupts.guard(async { tokio::try_join!(stopping, closing) }).await?;
    Err(Exit::Interrupted.because(format!("stopped {name}; `troupe --mode json -c PROMPT` continues it")))
}

/// The root, the end of its past, and the prompt, which is held back until the root is followed.
async fn make_ready(session: &mut Session<'_>, mut task: Task) -> Result<(AgentInfo, u64, Option<String>)> {
    let (prompt, mission) = match &mut task {
        // Too large for a message.
        Task::New { root, .. } if root.prompt.len() > MESSAGE_BYTES => {
            return Ok((task.submit(session).await?, 0, None));
        }
        Task::New { root, .. } => (mem::take(&mut root.prompt), mem::take(&mut *root.mission)),
        Task::Continue { prompt, .. } => (mem::take(prompt), Mission::default()),
    };
    mission.check()?;
    let root = task.submit(session).await?;
    if mission != Mission::default() {
        control::apply(session, root.id.to_string(), Control::Pursue { mission }).await?;
    }
    let after = follow::last_entry(session, root.id, 0).await?;
    Ok((root, after, Some(prompt)))
}

pub(crate) async fn acp(place: &Place, options: Root) -> Result {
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
        let context = match options.context {
            Some(path) => Some(ContextFile::open(path).await?),
            None => None,
        };
        // Otherwise a wrong configuration is an error of session/new, which an editor shows.
        let model = match options.provider {
            Some(_) => new_root::model(&place.config()?, options.provider, options.model)?,
            None => options.model,
        };
        let template = NewRoot {
            prompt: String::new(),
            cwd: String::new(),
            name: options.name,
            node: options.node,
            model,
            thinking: options.thinking,
            context_file: context.as_ref().map(|context| context.path.clone()),
            session_file: None,
            system_prompt: options.system_prompt,
            append_system_prompt: options.append_system_prompt,
            skills: new_root::skills(&options.skills)?,
            budget: options.budget,
            replicated: options.replicas == Some(2),
            mission: Box::new(options.mission.checked()?),
            sandbox: options.sandbox,
        };
        acp::serve(place, template).await
    })
    .await
}
