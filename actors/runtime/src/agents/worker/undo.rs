//! Carrying out an undo or a redo. Every step can be repeated, so a worker that starts after a crash finishes it.

use std::{path::PathBuf, time::Duration};

use futures_util::future::OptionFuture;
use tokio::time::timeout;
use troupe_core::{Agent, Profile, Restoration, Undo, Variables};
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{KernelState, PathList, Status},
};

use super::{Worker, WorkerDeps};
use crate::{
    agents::{
        handle::{AgentError, AgentHandle},
        worktree,
    },
    cluster::directory::Row,
    storage::session::SessionDir,
    support::files::blocking,
};

/// How long the stopped children and jobs have to end. A child's node may be down.
const STOP_WAIT: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Worker {
    pub(super) fn update_undo(&mut self) {
        let due = self
            .undoing
            .due(self.agent.undo_due().map(|undo| undo.began))
            .and(self.agent.undo_due().cloned());
        let Some((undo, profile)) = due.zip(self.agent.profile().cloned()) else { return };
        let (deps, ticket) = (self.deps.clone(), undo.began);
        let task = self.context.spawn(async move {
            // Once files may have changed there is no way back, so a full disk is waited out.
            while let Err(error) = run(&deps, &profile, &undo).await {
                tracing::warn!("cannot finish an undo of {} yet: {error}", profile.spec.name);
                tokio::time::sleep(RETRY_AFTER).await;
            }
        });
        self.undoing.set(ticket, task);
    }
}

async fn run(deps: &WorkerDeps, profile: &Profile, undo: &Undo) -> Result<(), AgentError> {
    let agent = deps.agents.get(profile.spec.id);
    if !undo.is_redo {
        let _ = timeout(STOP_WAIT, until_stopped(deps, agent, undo)).await;
    }
    if undo.variables != Variables::Current {
        agent.close_kernel().await?;
    }
    agent.tell(|step| step.close_turn()).await?;
    agent.until(|agent| agent.capture_ticket().is_none().then_some(())).await?;

    // All that can refuse comes before the first change.
    let past = OptionFuture::from(undo.through.map(|seq| deps.journal.load_at(profile.spec.id, seq))).await;
    let restored = match past.transpose() {
        Ok(past) => restore_files(deps, agent, profile, undo).await?.map(|paths| (paths, past)),
        Err(error) => Err(error.into()),
    };
    deps.shutdown.require_running()?;
    let restored = match restored {
        Ok((paths, past)) => {
            restore_merge_bases(deps, agent, undo).await?;
            Ok(Restoration { paths, past, lacks_variables: !restore_variables(deps, profile, undo).await? })
        }
        Err(refusal) => Err(refusal),
    };
    agent.tell(move |step| step.finish_undo(restored)).await
}

async fn until_stopped(deps: &WorkerDeps, agent: AgentHandle<'_>, undo: &Undo) {
    let (cluster, jobs) = (&deps.cluster, undo.jobs.clone());
    let has_ended = |row: &Row| {
        !cluster.is_up(row.node)
            || (row.status == Status::Stopped && row.kernel != KernelState::Live && row.jobs.is_empty())
    };
    let all_ended = || {
        undo.children.iter().flat_map(|&child| cluster.directory.subtree(child)).all(|row| has_ended(&row))
    };
    cluster.directory.until(|| all_ended().then_some(())).await;
    let _ =
        agent.until(move |agent| agent.running_jobs().all(|job| !jobs.contains(&job.id)).then_some(())).await;
}

/// The inner error is a conflict, or another reason for which no file was changed.
async fn restore_files(
    deps: &WorkerDeps,
    agent: AgentHandle<'_>,
    profile: &Profile,
    undo: &Undo,
) -> Result<Result<PathList, Refusal>, AgentError> {
    let state = agent
        .read(|agent| agent.undo_due().map(|undo| (undo.edit.clone(), agent.edits_to_reverse(undo))))
        .await?;
    let edit = match state.unwrap_or_default() {
        (Some(edit), _) => edit,
        (None, turns) => match deps.worktrees.plan_reversal(profile, turns, undo.has_writers()).await {
            Ok(Some(troupe_workspace::Reversal { edit, .. })) => {
                let planned = edit.clone();
                agent.tell(|step| step.plan_undo_edit(planned)).await.map(|()| edit)?
            }
            other => return Ok(other.map(|_| PathList::default())),
        },
    };
    let patch = (!undo.is_redo).then(|| SessionDir::of(profile).undo_patch(undo.command));
    Ok(deps.worktrees.apply_reversal(profile, agent.read(Agent::needed_for_undo).await?, edit, patch).await)
}

/// What the undone turns merged from children waits in their worktrees again. A child that is gone is passed over.
async fn restore_merge_bases(
    deps: &WorkerDeps,
    agent: AgentHandle<'_>,
    undo: &Undo,
) -> Result<(), AgentError> {
    let undo = undo.clone();
    for (child, edit) in agent.read(move |agent| agent.merges_to_reverse(&undo)).await? {
        let moved = async {
            let child = worktree::locate(&deps.cluster, &deps.agents, child).await?;
            deps.worktrees.move_base(&child, edit).await?;
            worktree::note_if_here(&deps.agents, &child, None).await;
            Ok::<_, Refusal>(())
        };
        if let Err(refusal) = moved.await {
            tracing::warn!("an undo cannot reset what counts as merged of agent {child}: {refusal}");
        }
    }
    Ok(())
}

/// Returns false if the copy of the variables is gone.
async fn restore_variables(deps: &WorkerDeps, profile: &Profile, undo: &Undo) -> Result<bool, Refusal> {
    let checkpoint = match undo.variables {
        Variables::Current => return Ok(true),
        _ if !deps.settings.current().config.saves_variables() => return Ok(false),
        Variables::None => None,
        Variables::Checkpoint(number) => Some(number),
    };
    let (session, current_as) = (PathBuf::from(&profile.session_dir), undo.began);
    let restored =
        blocking(move || troupe_kernel::restore_checkpoint(&session, checkpoint, current_as)).await;
    restored.map_err(|error| RefusalKind::Failed.because(format!("cannot restore its variables: {error}")))
}
