//! `-p` and `spawn`: give a prompt to a new root, or to one that exists.

use std::mem;

use troupe_protocol::{
    client::{AgentInfo, NewRoot},
    mail::Control,
};

use super::{
    new_root::{self, ContextFile},
    resume, wait,
};
use crate::{
    arguments::Root,
    connection::{Connection, LocalHome},
    failure::{Exit, Result},
    os::{self, Interrupts},
    prompt, terminal,
};

pub(crate) async fn spawn(local: &LocalHome, options: Root) -> Result {
    os::until_interrupted(async {
        let (mut node, task) = prepare(local, options).await?;
        terminal::print_line(&task.submit(&mut node).await?.id.to_string())
    })
    .await
}

pub(crate) async fn print(local: &LocalHome, options: Root) -> Result {
    let mut interrupts = Interrupts::catch()?;
    let (mut node, task) = interrupts.or_interrupted(prepare(local, options)).await?;

    let (root, is_wanted) = interrupts.finish_first(task.submit(&mut node)).await?;
    if is_wanted && let Some(answered) = interrupts.race(wait::print_answer(&mut node, &root, true)).await {
        return answered;
    }

    let name = &root.name;
    terminal::note(&format!("stopping {name}; press Ctrl-C again to leave without waiting"));
    interrupts.or_interrupted(node.control(root.id.to_string(), Control::Stop)).await?;
    Err(Exit::Interrupted.because(format!("stopped {name}; `troupe -p -c PROMPT` continues it")))
}

#[allow(clippy::large_enum_variant, reason = "a process makes only one")]
pub(super) enum Task {
    /// The context file is held because it may be a temporary copy.
    New {
        root: NewRoot,
        _context: Option<ContextFile>,
    },
    Continue {
        root: AgentInfo,
        prompt: String,
        controls: Vec<Control>,
        commands: Vec<String>,
    },
}

/// Does all the checks and reading that change nothing, so it is safe to fail or interrupt.
pub(super) async fn prepare(local: &LocalHome, mut options: Root) -> Result<(Connection<'_>, Task)> {
    let folder = new_root::working_folder(options.cwd.as_deref())?;
    let mission = options.mission.checked()?;
    let goal = mission.goal.as_ref().map(|goal| goal.objective.as_str());
    let session_file = resume::take_session_file(&mut options)?;
    if options.latest || options.resume.is_some() {
        resume::refuse_new_root_options(&options)?;
        let mut node = Connection::open(local).await?;
        resume::reclaim_prompt(&mut node, &mut options).await;
        let prompt = prompt::assemble(mem::take(&mut options.prompt), goal).await?;
        let root = resume::choose(&mut node, &options, &folder).await?;
        let controls = new_root::controls(local, &options, mission)?;
        return Ok((node, Task::Continue { root, prompt, controls, commands: options.limit_commands() }));
    }

    local.check_config()?;
    let (words, goal) = (mem::take(&mut options.prompt), goal.map(str::to_owned));
    let (mut root, context) = new_root::describe(local, options, folder, mission, session_file).await?;
    root.prompt = prompt::assemble(words, goal.as_deref()).await?;
    Ok((Connection::open_unchecked(local).await?, Task::New { root, _context: context }))
}

impl Task {
    pub(super) async fn submit(self, node: &mut Connection<'_>) -> Result<AgentInfo> {
        match self {
            Self::New { root, _context } => node.start(root).await,
            Self::Continue { root, prompt, controls, commands } => {
                for command in commands {
                    node.command(root.id, command).await?;
                }
                for control in controls {
                    node.control(root.id.to_string(), control).await?;
                }
                if !prompt.is_empty() {
                    node.prompt(root.id, prompt).await?;
                }
                Ok(root)
            }
        }
    }
}
