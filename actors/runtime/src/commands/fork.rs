//! `/new` and `/fork`: a root made after another agent, on that agent's node.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, timeout};
use troupe_core::{Event, Profile, initial_history::Past, names};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, KernelState, PromptParts, Workspace},
    budget::Budget,
    client::Reply,
};

use super::{Call, switch};
use crate::{
    contexts,
    files::{self, blocking},
    folder_facts, harness, import, instructions,
    node::Shared,
    requests,
    sandbox::{self, Fence},
    skills, worktrees,
};

/// How long a live kernel has to begin the save that follows a cell.
const SAVE_START_WAIT: Duration = Duration::from_secs(5);
/// A wait that is no longer than this needs no word.
const UNREMARKED: Duration = Duration::from_secs(1);
const SAVE_POLL: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    New,
    Fork,
}

pub(super) async fn run(call: &Call<'_>, kind: Kind, name: Option<String>) -> Result<Reply, Refusal> {
    let (node, id) = (call.node, import::id_for(call.command));
    let root = match import::earlier(node, id).await? {
        Some(root) => root,
        None => {
            let source = call.node.profile(call.id).await?;
            let spec = plan(call, kind, &source, id, name).await?;
            let profile = import::profile(node, spec).await?;
            let session = PathBuf::from(&profile.session_dir);
            let past = match kind {
                Kind::New => Ok(Past::Blank),
                Kind::Fork => copy_past(call, &source, &session).await,
            };
            let founded = async { import::found(node, profile, past?).await }.await;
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
    let environment = node.families.inherit(old.root, id, &node.settings).await?;

    let cwd = PathBuf::from(&source.cwd);
    // A folder of Troupe's own goes when its agent does, so the new root needs a copy.
    let is_users_folder = matches!(old.workspace, Workspace::Folder(_))
        && !node
            .directory
            .subtree(old.root)
            .iter()
            .any(|row| row.version > 0 && cwd.starts_with(&row.session_dir));
    let fence = sandbox::of(node, source).await?.map(|fence| Fence { family: id, ..fence });
    let (workspace, site, instructions) = if is_users_folder {
        let gathered =
            instructions::gather(&node.home, source.resolve(source.start_in()), fence.clone()).await?;
        (old.workspace.clone(), old.site.clone(), gathered.text)
    } else if tokio::fs::try_exists(&cwd).await.unwrap_or(false) {
        let copy = Workspace::Worktree(worktrees::capture(node, &cwd, fence.clone()).await?);
        (copy.clone(), source.site_for(&copy), old.prompt.instructions.clone())
    } else {
        (old.workspace.clone(), old.site.clone(), old.prompt.instructions.clone())
    };
    let folder_facts =
        folder_facts::for_root(node, &source.resolve(source.start_in()), &workspace, fence).await;
    let context = match old.context {
        Some(context) => {
            Some(contexts::copy(&node.home, contexts::path(&node.home, old.id), id, context.format).await?)
        }
        None => None,
    };
    let family_node = node.directory.get(old.root).map(|root| root.node);
    let summary = call.agent().read(|agent| agent.summary()).await?;
    let limit = summary.as_ref().and_then(|row| Some(row.budget?.limit));
    let max_cost = summary.and_then(|row| Some(row.max_cost?.limit.billionths()));
    let mut spec = AgentSpec {
        id,
        name,
        origin: old.origin.or(family_node).filter(|&origin| origin != node.id),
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
    // A fork's variables may rest on the skills as they were.
    if kind == Kind::New && is_users_folder {
        let warnings =
            skills::discover(node, &mut spec, source.cwd.clone().into(), Vec::new(), &environment).await;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    Ok(spec)
}

/// The variables are copied first, so they never show a cell that the records lack.
async fn copy_past(call: &Call<'_>, source: &Profile, session: &Path) -> Result<Past, Refusal> {
    let (node, folder) = (call.node, PathBuf::from(&source.session_dir));
    let last_cell = call.agent().read(|agent| agent.last_finished_cell()).await?;
    if node.settings.current().config.saves_variables() {
        let mut saved = std::pin::pin!(until_saved_through(node, call.id, &folder, last_cell));
        if timeout(UNREMARKED, &mut saved).await.is_err() {
            call.replies.remark(requests::waiting_for(std::slice::from_ref(&source.spec.name)));
            saved.await;
        }
    }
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
    Ok(Past::Fork { source: source.spec.name.clone(), records })
}

/// Waits for as long as saves are under way. If none succeeds, the fork's model is told what it lacks.
async fn until_saved_through(node: &Shared, agent: AgentId, session_dir: &Path, cell: u64) {
    let mut deadline = Instant::now() + SAVE_START_WAIT;
    loop {
        let folder = session_dir.to_owned();
        let (is_saving, saved) =
            blocking(move || (troupe_kernel::is_saving(&folder), troupe_kernel::last_saved_cell(&folder)))
                .await;
        let is_live = node.directory.get(agent).is_some_and(|row| row.kernel == KernelState::Live);
        if saved >= cell || !(is_saving || (is_live && Instant::now() < deadline)) {
            return;
        }
        if is_saving {
            deadline = Instant::now() + SAVE_START_WAIT;
        }
        tokio::time::sleep(SAVE_POLL).await;
    }
}
