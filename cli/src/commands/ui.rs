//! The ways into the terminal UI: a bare `troupe`, `attach` and `agents`.

use std::mem;

use troupe_config::ResumeStrategy;
use troupe_protocol::{
    agent::Outcome,
    client::{AgentInfo, NewRoot},
    goals::Mission,
};

use super::{listings, new_root, resume};
use crate::{
    arguments::{Attach, Format, Root},
    connection::{Connection, LocalHome},
    failure::{Exit, Result},
    folders::roots_in,
    prompt,
    tui::{self, First, Opening},
};

const NO_TERMINAL: &str = "\
the UI needs a terminal on stdin and stdout; without one, use -p or a command

  troupe -p \"Fix the failing test\"   run an agent and print its answer
  troupe spawn \"Update the docs\"     run one in the background
  troupe list                        see every agent
  troupe log AGENT --follow          watch one
  troupe login                       store a provider's key
  troupe demo                        see it work, with no key
  troupe --help                      all commands and options";

fn require_terminal() -> Result {
    if tui::has_terminal() { Ok(()) } else { Err(Exit::Usage.because(NO_TERMINAL)) }
}

pub(crate) async fn open(local: &LocalHome, mut options: Root) -> Result {
    require_terminal()?;
    let config = local.config()?;
    let folder = new_root::working_folder(options.cwd.as_deref())?;
    let mission = options.mission.checked()?;
    let session_file = resume::take_session_file(&mut options)?;
    if options.latest || options.resume.is_some() {
        return resume(local, options, &folder, mission).await;
    }

    let prompt = first_prompt(&mut options, &mission).await?;
    let (draft, _context) = new_root::describe(local, options, folder.clone(), mission, session_file).await?;
    let is_bare = prompt.is_none() && draft == NewRoot { cwd: folder.clone(), ..NewRoot::default() };
    let unfinished =
        if is_bare && config.runtime.auto_attach { unfinished_root(local, &folder).await? } else { None };
    let first = unfinished.map_or(First::Draft, |root| First::Agent(Box::new(root)));
    tui::run(local, Opening { first, draft, prompt, ..Opening::default() }).await
}

async fn resume(local: &LocalHome, mut options: Root, folder: &str, mission: Mission) -> Result {
    resume::refuse_new_root_options(&options)?;
    let config = local.config()?;
    let mut node = Connection::open_unchecked(local).await?;
    resume::reclaim_prompt(&mut node, &mut options).await;
    let prompt = first_prompt(&mut options, &mission).await?;
    let is_open = options.resume == Some(None) && config.session.resume_strategy != ResumeStrategy::Latest;
    // The UI's own picker would not check that the choice is sandboxed.
    let first = if is_open && !options.sandbox {
        First::Pick(resume::candidates(&mut node, folder).await?)
    } else {
        First::Agent(Box::new(resume::choose(&mut node, &options, folder).await?))
    };
    let controls = new_root::controls(local, &options, mission).await?;
    let commands = options.limit_commands();
    tui::run(local, Opening { prompt, controls, commands, ..opening(first, folder) }).await
}

async fn first_prompt(options: &mut Root, mission: &Mission) -> Result<Option<String>> {
    let goal = mission.goal.as_ref().map(|goal| goal.objective.as_str());
    if goal.is_none() && options.prompt.iter().all(|word| word.trim().is_empty()) {
        return Ok(None);
    }
    // The UI attaches the pictures, since the text mentions them.
    Ok(Some(prompt::assemble(mem::take(&mut options.prompt), goal).await?.text))
}

/// The folder's latest root that is at work or was interrupted.
async fn unfinished_root(local: &LocalHome, folder: &str) -> Result<Option<AgentInfo>> {
    let mut node = Connection::open_unchecked(local).await?;
    for root in roots_in(node.agents(false).await?, folder) {
        if !root.settled || node.settled(root.id).await == Ok(Outcome::Interrupted) {
            return Ok(Some(root));
        }
    }
    Ok(None)
}

pub(crate) async fn attach(local: &LocalHome, Attach { agent, session: id, .. }: Attach) -> Result {
    require_terminal()?;
    let folder = new_root::working_folder(None)?;
    let mut node = Connection::open_unchecked(local).await?;
    let agent = match agent.or(id) {
        Some(agent) => node.find(&agent).await?,
        None => {
            let agents = node.roots(&folder).await?;
            let anywhere =
                agents.iter().filter(|agent| agent.parent.is_none()).max_by_key(|root| root.updated).cloned();
            let latest = roots_in(agents, &folder).into_iter().next().or(anywhere);
            latest.ok_or_else(|| Exit::Failed.because("there is no agent yet; `troupe` starts one"))?
        }
    };
    tui::run(local, opening(First::Agent(Box::new(agent)), &folder)).await
}

pub(crate) async fn agents(local: &LocalHome, format: Format) -> Result {
    if format.json || !tui::has_terminal() {
        return listings::agents(local, false, format).await;
    }
    tui::run(local, opening(First::Cluster, &new_root::working_folder(None)?)).await
}

fn opening(first: First, folder: &str) -> Opening {
    Opening { first, draft: NewRoot { cwd: folder.to_owned(), ..NewRoot::default() }, ..Opening::default() }
}
