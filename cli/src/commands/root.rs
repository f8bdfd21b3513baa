//! `-p` and `spawn`: give a prompt to a new root, or to one that exists.

use std::{mem, pin::pin};

use troupe_protocol::{
    client::{AgentInfo, NewRoot, Request},
    goals::Mission,
    mail::{Control, Mode},
};
use troupe_runtime::new_command;

use super::{
    command, control,
    new_root::{self, ContextFile},
    resume, send, wait,
};
use crate::{
    arguments::Root,
    failure::{Exit, Result},
    os::{self, Interrupts},
    prompt,
    session::{Place, Session, unpack},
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

    // Ctrl-C must not abandon the submission: the root may exist, and then has to be stopped.
    let (root, is_wanted) = {
        let mut submission = pin!(task.submit(&mut session));
        match interrupts.race(&mut submission).await {
            Some(root) => (root?, true),
            None => (interrupts.guard(submission).await?, false),
        }
    };
    if is_wanted && let Some(answered) = interrupts.race(wait::print_answer(&mut session, &root)).await {
        return answered;
    }

    let name = &root.name;
    terminal::note(&format!("stopping {name}; press Ctrl-C again to leave without waiting"));
    interrupts.guard(control::apply(&mut session, root.id.to_string(), Control::Stop)).await?;
    Err(Exit::Interrupted.because(format!("stopped {name}; `troupe -p -c PROMPT` continues it")))
}

#[allow(clippy::large_enum_variant, reason = "a process makes only one")]
pub(super) enum Task {
    /// The context file is held because it may be a temporary copy.
    New { root: NewRoot, _context: Option<ContextFile> },
    Continue {
        root: AgentInfo,
        prompt: String,
        retune: Option<Control>,
        mission: Mission,
        budget: Option<u64>,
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
        let (model, thinking) =
            (new_root::model(&place.config()?, options.provider, options.model)?, options.thinking);
        let retune = (model.is_some() || thinking.is_some()).then_some(Control::Retune { model, thinking });
        return Ok((session, Task::Continue { root, prompt, retune, mission, budget: options.budget }));
    }

    place.check_config()?;
    let (words, goal) = (mem::take(&mut options.prompt), goal.map(str::to_owned));
    let (mut root, context) = new_root(place, options, folder, mission, session_file).await?;
    root.prompt = prompt::assemble(words, goal.as_deref()).await?;
    Ok((Session::open_unchecked(place).await?, Task::New { root, _context: context }))
}

/// The root that the options describe, with no prompt yet.
pub(super) async fn new_root(
    place: &Place,
    options: Root,
    folder: String,
    mission: Mission,
    session_file: Option<String>,
) -> Result<(NewRoot, Option<ContextFile>)> {
    let model = new_root::model(&place.config()?, options.provider, options.model)?;
    let context = match options.context {
        Some(path) => Some(ContextFile::open(path).await?),
        None => None,
    };
    let root = NewRoot {
        prompt: String::new(),
        cwd: folder,
        name: options.name,
        node: options.node,
        model,
        thinking: options.thinking,
        context_file: context.as_ref().map(|context| context.path.clone()),
        session_file,
        system_prompt: options.system_prompt,
        append_system_prompt: options.append_system_prompt,
        skills: new_root::skills(&options.skills)?,
        budget: options.budget,
        replicated: options.replicas == Some(2),
        mission: Box::new(mission),
        sandbox: options.sandbox,
    };
    Ok((root, context))
}

impl Task {
    pub(super) async fn submit(self, session: &mut Session<'_>) -> Result<AgentInfo> {
        match self {
            Self::New { root, _context } => {
                let reply = session.call(&Request::Start { command: new_command(), root }).await?;
                Ok(*unpack!(reply, Agent { agent }))
            }
            Self::Continue { root, prompt, retune, mission, budget } => {
                if let Some(tokens) = budget {
                    command::call(session, &root.id.to_string(), format!("/budget {tokens}")).await?;
                }
                if let Some(retune) = retune {
                    control::apply(session, root.id.to_string(), retune).await?;
                }
                if mission != Mission::default() {
                    control::apply(session, root.id.to_string(), Control::Pursue { mission }).await?;
                }
                if !prompt.is_empty() {
                    let receipts = send::deliver(session, root.id.to_string(), prompt, Mode::Auto, false);
                    send::check(&receipts.await?)?;
                }
                Ok(root)
            }
        }
    }
}
