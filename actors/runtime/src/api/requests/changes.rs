//! Showing and undoing what a root's turns have changed. These run on the root's node.

use troupe_core::{Agent, TurnEdits, Undo};
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    agent::{PathList, Workspace},
    changes::{Diff, Stat, TurnInfo, UndoScope},
};

use super::{ClientApi, routing::Replies};
use crate::{cluster::directory::Row, services::worktrees::ChildWorktree, storage::session::SessionDir};

/// How many agents with unmerged work are named after an answer.
const NAMED_AGENTS: usize = 5;

pub(in crate::api) async fn turns(api: &ClientApi, id: AgentId) -> Result<Vec<TurnInfo>, Refusal> {
    Ok(api.agents.get(id).until(|agent| is_counted(agent).then(|| agent.turns())).await?)
}

/// A turn that has just ended is captured within a moment.
fn is_counted(agent: &Agent) -> bool {
    agent.capture_ticket().is_none() || agent.needs_kernel()
}

pub(in crate::api) async fn diff(
    api: &ClientApi,
    id: AgentId,
    turn: Option<u64>,
    replies: &Replies,
) -> Result<Diff, Refusal> {
    let (profile, turns) = (api.agents.profile(id).await?, turns(api, id).await?);
    let edits = api.agents.get(id).read(move |agent| agent.edits(turn)).await??;
    let has_worktree = matches!(profile.spec.workspace, Workspace::Worktree(_));
    let (unknown, worktree) = (
        edits.unknown.iter().map(u64::to_string).collect::<Vec<_>>().join(", "),
        ChildWorktree::Here(profile.clone()),
    );
    if turns.is_empty() && (has_worktree || profile.spec.parent.is_some()) {
        return api.worktrees.diff(&worktree).await;
    }
    // What is reviewed must be what a merge takes, and jobs also write between turns.
    if has_worktree
        && turn.is_none()
        && let Ok(waiting) = api.worktrees.diff(&worktree).await
        && !waiting.files.is_empty()
    {
        return Ok(waiting);
    }
    let gaps =
        TurnEdits { location: edits.location.clone(), edits: edits.gaps.clone(), ..TurnEdits::default() };
    let in_gaps = api.worktrees.diff_turns(&profile, gaps).await.unwrap_or_default().files;
    if !in_gaps.is_empty() {
        let paths: PathList = in_gaps.into_iter().map(|file| file.path).collect();
        replies.remark(format!("this leaves out what changed between turns while a job ran, in {paths}"));
    }
    let diff = api.worktrees.diff_turns(&profile, edits).await;
    if has_worktree && turn.is_none() && (diff.is_err() || !unknown.is_empty()) {
        replies.remark(
            "some of its turns have no checkpoint here, so this is what waits in its worktree".to_owned(),
        );
        return api.worktrees.diff(&worktree).await;
    }
    if !unknown.is_empty() {
        let lack =
            format!("the folder has no checkpoint of turn {unknown}, so what changed then is not known");
        if diff.as_ref().is_ok_and(|diff| diff.files.is_empty()) {
            return Err(RefusalKind::NotFound.because(format!("{lack}. `troupe log` says why.")));
        }
        replies.remark(lack);
    }
    diff
}

pub(in crate::api) async fn undo(
    api: &ClientApi,
    id: AgentId,
    command: CommandId,
    to: Option<u64>,
    scope: UndoScope,
    replies: &Replies,
) -> Result<String, Refusal> {
    let done = carry_out(api, id, command, replies, move |agent| agent.plan_undo(command, to, scope)).await?;
    let patch = SessionDir::of(&*api.agents.profile(id).await?).undo_patch(command);
    if tokio::fs::try_exists(&patch).await.unwrap_or(false) {
        replies.remark(format!("what was taken back is kept in {}, for `git apply`", patch.display()));
    }
    Ok(done)
}

pub(in crate::api) async fn redo(
    api: &ClientApi,
    id: AgentId,
    command: CommandId,
    replies: &Replies,
) -> Result<String, Refusal> {
    carry_out(api, id, command, replies, move |agent| agent.plan_redo(command)).await
}

/// The agent's worker does the work, so it goes on if the client leaves.
async fn carry_out(
    api: &ClientApi,
    id: AgentId,
    command: CommandId,
    replies: &Replies,
    plan: impl Fn(&Agent) -> Result<Undo, Refusal> + Copy + Send + Sync + 'static,
) -> Result<String, Refusal> {
    let agent = api.agents.get(id);
    if agent.until(move |agent| is_counted(agent).then(|| agent.command(command).is_none())).await? {
        // A trial, so that a conflict stops no child or job.
        let (edits, has_writers) = agent
            .read(move |agent| plan(agent).map(|undo| (agent.edits_to_reverse(&undo), undo.has_writers())))
            .await??;
        let trial = api.worktrees.plan_reversal(&*api.agents.profile(id).await?, edits, has_writers).await?;
        let kept: PathList = trial.into_iter().flat_map(|trial| trial.kept).collect();
        if !kept.is_empty() {
            replies.remark(format!(
                "these files stay as they are, since they may hold more than the agent's work: {kept}"
            ));
        }
        agent
            .act(move |step| {
                step.once(command, |step| step.begin_undo(plan(step.agent())?).map(|()| Vec::new()))
            })
            .await?;
    }
    let has_ended = move |agent: &Agent| {
        agent.undo_due().is_none_or(|undo| undo.command != command) && agent.unmerged_ticket().is_none()
    };
    let result = agent.until(move |agent| has_ended(agent).then(|| agent.undo_result(command))).await?;
    result.unwrap_or_else(|| {
        Err(RefusalKind::Failed
            .because("the agent was deleted or undone again meanwhile. `troupe turns` shows how it stands."))
    })
}

/// What a person should know once an agent has settled: what its run changed, and what waits to be merged.
pub(super) async fn recap(api: &ClientApi, id: AgentId) -> Result<Vec<String>, Refusal> {
    let agent = api.agents.get(id);
    let edits = agent
        .until(|agent| (!agent.awaits_its_files() || agent.needs_kernel()).then(|| agent.edits_of_last_run()))
        .await?;
    let stat = match edits.stat {
        Some(stat) => Some(stat),
        None => api
            .worktrees
            .diff_turns(&*api.agents.profile(id).await?, edits)
            .await
            .ok()
            .map(|diff| diff.stat()),
    };
    let mut notes: Vec<String> = stat.filter(|stat| stat.files > 0).iter().map(Stat::to_string).collect();
    let waiting: Vec<Row> = api.directory.subtree(id).into_iter().filter(|row| row.unmerged > 0).collect();
    if waiting.len() > NAMED_AGENTS {
        notes.push(format!(
            "{} more agents have unmerged changes; `troupe list` marks them",
            waiting.len() - NAMED_AGENTS
        ));
    }
    // A descendant comes first, since its work may have to pass through its parent's copy.
    notes.extend(waiting.iter().take(NAMED_AGENTS).rev().map(|row| {
        let (files, node) =
            (troupe_protocol::text::count(row.unmerged, "file"), api.cluster.node_name(row.node));
        format!(
            "the changes to {files} are in a copy on node {node}; `troupe merge {}` takes them",
            handle(api, row)
        )
    }));
    Ok(notes)
}

/// What to type for an agent: its name, unless that needs quotes or is not its alone.
fn handle(api: &ClientApi, row: &Row) -> String {
    let is_plain = row.name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
        && !row.name.starts_with('-');
    match is_plain && api.cluster.resolve(&row.name).is_ok_and(|found| found.id == row.id) {
        true => row.name.clone(),
        false => row.id.to_string(),
    }
}
