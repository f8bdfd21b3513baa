//! `/new` and `/fork`: a new root based on another agent, on that agent's node.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, timeout};
use troupe_core::{Event, Profile, Variables, initial_history::Past, names};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, KernelState, PromptParts, Workspace},
    budget::Budget,
    client::Reply,
};

use super::{LocalCall, switch};
use crate::{
    agents::{AgentError, kernel},
    api::{import, requests::ClientApi},
    services::{instructions, sandbox::Confinement},
    storage::contexts,
    support::files::{self, blocking},
};

/// How long a live kernel has to begin the save that follows a cell.
const SAVE_START_WAIT: Duration = Duration::from_secs(5);
/// A longer wait is reported to the user.
const UNREMARKED: Duration = Duration::from_secs(1);
const SAVE_POLL: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    New,
    /// From the start of a turn, or else from now.
    Fork {
        at: Option<u64>,
    },
}

pub(super) async fn run(call: &LocalCall<'_>, kind: Kind, name: Option<String>) -> Result<Reply, Refusal> {
    let (api, id) = (call.api, import::id_for(call.command));
    let root = match import::earlier(api, id).await? {
        Some(root) => root,
        None => {
            let source = call.profile().await?;
            let start = match kind {
                Kind::Fork { at: Some(turn) } => {
                    Some(call.agent().read(move |agent| agent.start_of(turn)).await??)
                }
                Kind::Fork { at: None } | Kind::New => None,
            };
            let spec = plan(call, kind, &source, id, name).await?;
            let profile = import::profile(api, spec).await?;
            let session = PathBuf::from(&profile.session_dir);
            let past = match kind {
                Kind::New => Ok(Past::Blank),
                Kind::Fork { .. } => copy_past(call, &source, &session, start).await,
            };
            let created = async { import::create(api, profile, past?).await }.await;
            if created.as_ref().is_err_and(|error| matches!(error, AgentError::Refused(_))) {
                files::remove(session).await;
            }
            created?
        }
    };
    let text = match kind {
        Kind::New => format!("Started {} ({id}). Your first message is its task.", root.name),
        Kind::Fork { at: Some(turn) } => format!(
            "Forked as {} ({id}), from the start of turn {turn}. Its files are as they are now.",
            root.name
        ),
        Kind::Fork { at: None } => {
            format!("Forked as {} ({id}). Children, timers and mail stayed behind.", root.name)
        }
    };
    Ok(switch(api, &root, text))
}

async fn plan(
    call: &LocalCall<'_>,
    kind: Kind,
    source: &Profile,
    id: AgentId,
    name: Option<String>,
) -> Result<AgentSpec, Refusal> {
    let (api, old) = (call.api, &source.spec);
    let is_taken = |name: &str| !api.directory.children_named(None, name).is_empty();
    let name = name.unwrap_or_else(|| names::default_name(id, is_taken));
    names::check(&name)?;
    if is_taken(&name) {
        return Err(
            RefusalKind::Usage.because(format!("a root is named {name:?} already. Choose another name."))
        );
    }
    let environment = api.environments.inherit(old.root, id).await?;

    let cwd = PathBuf::from(&source.cwd);
    // A folder that Troupe made is deleted with its agent, so the new root needs a copy.
    let is_users_folder = matches!(old.workspace, Workspace::Folder(_))
        && !api
            .directory
            .subtree(old.root)
            .iter()
            .any(|row| row.is_born() && cwd.starts_with(&row.session_dir));
    let confinement =
        api.sandboxes.of(source).await?.map(|confinement| Confinement { family: id, ..confinement });
    let (workspace, site, instructions) = if is_users_folder {
        let gathered =
            instructions::gather(&api.home, source.resolve(source.start_in()), confinement.clone()).await?;
        (
            old.workspace.clone(),
            old.site.clone(),
            if old.prompt.no_context_files { String::new() } else { gathered.text },
        )
    } else if tokio::fs::try_exists(&cwd).await.unwrap_or(false) {
        let copy = Workspace::Worktree(api.worktrees.capture_for_sibling(cwd, confinement.clone()).await?);
        (copy.clone(), source.site_for(&copy), old.prompt.instructions.clone())
    } else {
        (old.workspace.clone(), old.site.clone(), old.prompt.instructions.clone())
    };
    let folder_facts =
        api.folder_facts.for_root(&source.resolve(source.start_in()), &workspace, confinement).await;
    let context = match old.context {
        Some(context) => {
            Some(contexts::copy(&api.home, contexts::path(&api.home, old.id), id, context.format).await?)
        }
        None => None,
    };
    let family_node = api.directory.get(old.root).map(|root| root.node);
    let summary = call.agent().read(|agent| agent.summary()).await?;
    let limit = summary.as_ref().and_then(|row| Some(row.budget?.limit));
    let max_cost = summary.and_then(|row| Some(row.max_cost?.limit.billionths()));
    let mut spec = AgentSpec {
        id,
        name,
        origin: old.origin.or(family_node).filter(|&origin| origin != api.cluster.id),
        parent: None,
        root: id,
        depth: 0,
        workspace,
        site,
        prompt: PromptParts { instructions, folder_facts, ..old.prompt.clone() },
        context,
        timeout_millis: None,
        budget: Budget { limit, leased: false },
        cost_budget: Budget { limit: max_cost, leased: false },
        ..old.clone()
    };
    // A fork keeps the old skills, since its variables may depend on them.
    if kind == Kind::New && is_users_folder {
        let warnings =
            api.skills.discover(&mut spec, source.cwd.clone().into(), Vec::new(), &environment).await;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    Ok(spec)
}

/// The variables are copied first, so they never show a cell that the records lack.
async fn copy_past(
    call: &LocalCall<'_>,
    source: &Profile,
    session: &Path,
    start: Option<(u64, Variables)>,
) -> Result<Past, Refusal> {
    let (through, variables) = start.unwrap_or((u64::MAX, Variables::Current));
    let (api, folder) = (call.api, PathBuf::from(&source.session_dir));
    let last_cell = call.agent().read(|agent| agent.last_finished_cell()).await?;
    if variables == Variables::Current && api.settings.current().config.saves_variables() {
        call.agent().save_now();
        let mut saved = std::pin::pin!(until_saved_through(api, call.id, &folder, last_cell));
        if timeout(UNREMARKED, &mut saved).await.is_err() {
            call.replies.remark(kernel::waiting_for_saves(std::slice::from_ref(&source.spec.name)));
            saved.await;
        }
    }
    let session = session.to_owned();
    let copy = move || match variables {
        Variables::Current => troupe_kernel::copy_snapshots(&folder, &session, None),
        Variables::Checkpoint(number) => troupe_kernel::copy_snapshots(&folder, &session, Some(number)),
        Variables::None => Ok(()),
    };
    blocking(copy).await.map_err(|error| {
        RefusalKind::Failed
            .because(format!("cannot copy the variables: {error}. Check that the disk has room."))
    })?;
    let mut records = api.journal.records(call.id).await?;
    records.truncate(usize::try_from(through).unwrap_or(usize::MAX));
    if source.spec.parent.is_some() {
        let copy = api.harnesses.copy_for_fork(&source.spec).await?;
        records.extend(
            copy.map(|revision| (revision.at, Event::HarnessRevised { revision: Box::new(revision) })),
        );
    }
    Ok(Past::Fork { source: source.spec.name.clone(), records })
}

/// Waits for as long as saves are under way. If none succeeds, the fork's model is told what it lacks.
async fn until_saved_through(api: &ClientApi, agent: AgentId, session_dir: &Path, cell: u64) {
    let mut deadline = Instant::now() + SAVE_START_WAIT;
    loop {
        let folder = session_dir.to_owned();
        let (is_saving, saved) =
            blocking(move || (troupe_kernel::is_saving(&folder), troupe_kernel::last_saved_cell(&folder)))
                .await;
        let is_live = api.directory.get(agent).is_some_and(|row| row.kernel == KernelState::Live);
        if saved >= cell || !(is_saving || (is_live && Instant::now() < deadline)) {
            return;
        }
        if is_saving {
            deadline = Instant::now() + SAVE_START_WAIT;
        }
        tokio::time::sleep(SAVE_POLL).await;
    }
}
