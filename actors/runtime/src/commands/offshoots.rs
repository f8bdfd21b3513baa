//! `/new` and `/fork`: a root made after another agent, on that agent's node.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::mpsc, time::Instant};
use troupe_core::{Event, Profile, heritage::Past, names};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, KernelState, PromptParts, Workspace},
    budget::Budget,
    client::Reply,
    environment::Environment,
};

use super::{Call, switch};
use crate::{
    contexts,
    files::{self, blocking},
    founding, harness, instructions,
    node::Shared,
    sandbox::{self, Fence},
    skills, worktrees,
};

/// How long a fork waits for the save that follows a cell. Past it, the model is told what it lacks.
const SAVE_WAIT: Duration = Duration::from_secs(5);
const SAVE_POLL: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    New,
    Fork,
}

pub(super) async fn run(call: &Call<'_>, kind: Kind, name: Option<String>) -> Result<Reply, Refusal> {
    let (node, id) = (call.node, founding::id_for(call.command));
    let root = match founding::earlier(node, id).await? {
        Some(root) => root,
        None => {
            let source = call.node.profile(call.id).await?;
            let spec = plan(call, kind, &source, id, name).await?;
            let profile = founding::profile(node, spec).await?;
            let session = PathBuf::from(&profile.session_dir);
            let past = match kind {
                Kind::New => Ok(Past::Blank),
                Kind::Fork => copy_past(call, &source, &session).await,
            };
            let founded = async { founding::found(node, profile, past?).await }.await;
            if founded.as_ref().is_err_and(|refusal| refusal.kind != RefusalKind::Restarting) {
                blocking(move || files::discard(&session)).await;
            }
            founded?
        }
    };
    let text = match kind {
        Kind::New => format!("Started {} ({id}). Your first message is its task.", root.name),
        Kind::Fork => format!("Forked as {} ({id}). Children, timers and mail stayed behind.", root.name),
    };
    Ok(switch(node, &root, text))
}

async fn plan(
    call: &Call<'_>,
    kind: Kind,
    source: &Profile,
    id: AgentId,
    name: Option<String>,
) -> Result<AgentSpec, Refusal> {
    let (node, old) = (call.node, &source.spec);
    let is_taken = |name: &str| !node.directory.children_named(None, name).is_empty();
    let name = name.unwrap_or_else(|| names::default_name(id, is_taken));
    names::check(&name)?;
    if is_taken(&name) {
        return Err(
            RefusalKind::Usage.because(format!("a root is named {name:?} already. Choose another name."))
        );
    }
    let environment = inherit_environment(node, old.root, id).await?;

    let cwd = PathBuf::from(&source.cwd);
    // A folder of Troupe's own goes when its agent does, so the new root needs a copy.
    let is_users_folder = matches!(old.workspace, Workspace::Folder(_))
        && !node
            .directory
            .subtree(old.root)
            .iter()
            .any(|row| row.version > 0 && cwd.starts_with(&row.session_dir));
    let fence = sandbox::of(node, source).await?.map(|fence| Fence { family: id, ..fence });
    let (workspace, instructions) = if is_users_folder {
        (old.workspace.clone(), sandbox::within(fence, move || instructions::gather(&cwd).0).await?)
    } else if tokio::fs::try_exists(&cwd).await.unwrap_or(false) {
        (Workspace::Worktree(worktrees::capture(node, &cwd, fence).await?), old.prompt.instructions.clone())
    } else {
        (old.workspace.clone(), old.prompt.instructions.clone())
    };
    let context = match old.context {
        Some(context) => {
            Some(contexts::stage(&node.home, id, contexts::path(&node.home, old.id), context.format).await?)
        }
        None => None,
    };
    let family_node = node.directory.get(old.root).map(|root| root.node);
    let limit = call.agent().read(|agent| agent.summary()?.budget).await?.map(|budget| budget.limit);
    let mut spec = AgentSpec {
        id,
        name,
        origin: old.origin.or(family_node).filter(|&origin| origin != node.id),
        parent: None,
        root: id,
        depth: 0,
        workspace,
        prompt: PromptParts { instructions, ..old.prompt.clone() },
        context,
        timeout_millis: None,
        budget: Budget { limit, leased: false },
        ..old.clone()
    };
    // A fork's variables may rest on the skills as they were.
    if kind == Kind::New && is_users_folder {
        let warnings =
            skills::discover(node, &mut spec, source.cwd.clone().into(), Vec::new(), &environment).await;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    Ok(spec)
}

/// A kernel would wait for a secret that a restart lost. A command says so instead.
async fn inherit_environment(node: &Arc<Shared>, from: AgentId, to: AgentId) -> Result<Environment, Refusal> {
    let (hinder, mut hindrances) = mpsc::channel(1);
    let hinder = |reason: Option<String>| reason.into_iter().for_each(|reason| drop(hinder.try_send(reason)));
    let environment = tokio::select! {
        environment = node.families.environment(from, &node.settings, hinder) => environment?,
        Some(reason) = hindrances.recv() => return Err(RefusalKind::Config.because(format!("the agent is {reason}"))),
    };
    node.families.remember(to, &environment, &node.settings.current()).await?;
    Ok(environment)
}

/// The variables are copied first, so they never show a cell that the records lack.
async fn copy_past(call: &Call<'_>, source: &Profile, session: &Path) -> Result<Past, Refusal> {
    let (node, folder) = (call.node, PathBuf::from(&source.session_dir));
    let last_cell = call.agent().read(|agent| agent.last_finished_cell()).await?;
    let current = node.settings.current();
    let saves = current.config.saves_variables();
    let deadline = Instant::now() + SAVE_WAIT;
    let saved = loop {
        let is_live = node.directory.get(call.id).is_some_and(|row| row.kernel == KernelState::Live);
        let folder = folder.clone();
        let saved = blocking(move || troupe_kernel::last_saved_cell(&folder)).await;
        if saved >= last_cell || !saves || !is_live || Instant::now() >= deadline {
            break saved;
        }
        tokio::time::sleep(SAVE_POLL).await;
    };
    let session = session.to_owned();
    blocking(move || troupe_kernel::copy_snapshots(&folder, &session)).await.map_err(|error| {
        RefusalKind::Failed
            .because(format!("cannot copy the variables: {error}. Check that the disk has room."))
    })?;
    let mut records = node.journal.records(call.id).await?;
    if source.spec.parent.is_some() {
        let copy = harness::copy_for_fork(node, &source.spec).await?;
        records.extend(
            copy.map(|revision| (revision.at, Event::HarnessRevised { revision: Box::new(revision) })),
        );
    }
    Ok(Past::Fork { source: source.spec.name.clone(), records, saved_cell: saved })
}
