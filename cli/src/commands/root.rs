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
    failure::{Exit, Result},
    os::{self, Interrupts},
    prompt,
    session::{Place, Session},
    terminal,
};

pub(crate) async fn spawn(place: &Place, options: Root) -> Result {
    os::until_interrupted(async {
        let (mut session, task) = prepare(place, options).await?;
        terminal::print_line(&task.submit(&mut session).await?.id.to_string())
    })
    .await
}

pub(crate) async fn print(place: &Place, options: Root) -> Result {
    let mut interrupts = Interrupts::catch()?;
    let (mut session, task) = interrupts.guard(prepare(place, options)).await?;

    let (root, is_wanted) = interrupts.outlast(task.submit(&mut session)).await?;
    if is_wanted && let Some(answered) = interrupts.race(wait::print_answer(&mut session, &root, true)).await
    {
        return answered;
    }

    let name = &root.name;
    terminal::note(&format!("stopping {name}; press Ctrl-C again to leave without waiting"));
    interrupts.guard(session.control(root.id.to_string(), Control::Stop)).await?;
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

/// Everything that can be refused or abandoned with nothing done.
pub(super) async fn prepare(place: &Place, mut options: Root) -> Result<(Session<'_>, Task)> {
    let folder = new_root::working_folder(options.cwd.as_deref())?;
    let mission = options.mission.checked()?;
    let goal = mission.goal.as_ref().map(|goal| goal.objective.as_str());
    let session_file = resume::take_session_file(&mut options)?;
    if options.latest || options.resume.is_some() {
        resume::refuse_new_root_options(&options)?;
        let mut session = Session::open(place).await?;
        resume::reclaim_prompt(&mut session, &mut options).await;
        let prompt = prompt::assemble(mem::take(&mut options.prompt), goal).await?;
        let root = resume::choose(&mut session, &options, &folder).await?;
        let controls = new_root::controls(place, &options, mission)?;
        return Ok((session, Task::Continue { root, prompt, controls, commands: options.limit_commands() }));
    }

    place.check_config()?;
    let (words, goal) = (mem::take(&mut options.prompt), goal.map(str::to_owned));
    let (mut root, context) = new_root::describe(place, options, folder, mission, session_file).await?;
    root.prompt = prompt::assemble(words, goal.as_deref()).await?;
    Ok((Session::open_unchecked(place).await?, Task::New { root, _context: context }))
}

impl Task {
    pub(super) async fn submit(self, session: &mut Session<'_>) -> Result<AgentInfo> {
        match self {
            Self::New { root, _context } => session.start(root).await,
            Self::Continue { root, prompt, controls, commands } => {
                for command in commands {
                    session.command(root.id, command).await?;
                }
                for control in controls {
                    session.control(root.id.to_string(), control).await?;
                }
                if !prompt.is_empty() {
                    session.prompt(root.id, prompt).await?;
                }
                Ok(root)
            }
        }
    }
}
