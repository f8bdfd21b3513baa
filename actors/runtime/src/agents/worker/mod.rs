//! The session worker: the one writer of an agent. It takes jobs, decides, commits, and only then acts.

mod briefing;
mod checkpoints;
mod compaction;
mod derived;
mod effects;
mod gates;
mod harness;
mod idle;
mod jobs;
mod replicated;
mod restored;
mod ticketed;
mod undo;
mod user_hooks;

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::task::AbortHandle;
use troupe_core::{Agent, Context, Decision, Event, Input};
use troupe_protocol::{
    AgentId, Timestamp,
    agent::{KernelState, Status, Summary},
    oversight::{ItemId, NEEDS_KEY},
};

use self::{harness::HarnessWork, idle::Idling, ticketed::Ticketed};
use super::{
    cleanup::Cleanup,
    harness::Harnesses,
    hooks::{CommitGate, Mover, Replicator},
    kernel::{self, KernelMessage, Launcher},
    mail::Mail,
    registry::Agents,
    side_requests::SideRequests,
    slot::{Answer, Job, Slot, Waiter},
};
use crate::{
    cluster::Cluster,
    services::{folder_facts::FolderFacts, mcp::McpServers, models::Models, worktrees::Worktrees},
    storage::{
        journal::{Journal, JournalError, Record},
        reserve::Reserve,
    },
    support::{
        clock,
        settings::{self, Settings},
        shutdown::Shutdown,
        supervision::{self, ChildSpec},
        system,
        telemetry::Telemetry,
    },
};

const JOBS_PER_COMMIT: usize = 1024;
const RETRY_COMMIT_AFTER: Duration = Duration::from_secs(1);

/// Tells the worker to check for work.
pub(super) struct Poke;

/// What a worker uses to commit its steps and carry out their effects.
pub(crate) struct WorkerDeps {
    pub(crate) agents: Arc<Agents>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) settings: Settings,
    pub(crate) shutdown: Shutdown,
    pub(crate) telemetry: Telemetry,
    pub(crate) journal: Journal,
    pub(crate) reserve: Reserve,
    /// When `troupe restore` filled the home.
    pub(crate) restored_at: Option<Timestamp>,
    pub(crate) models: Arc<Models>,
    pub(crate) side_requests: Arc<SideRequests>,
    pub(crate) folder_facts: Arc<FolderFacts>,
    pub(crate) mcp: Arc<McpServers>,
    pub(crate) worktrees: Arc<Worktrees>,
    pub(crate) harnesses: Arc<Harnesses>,
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) mail: Arc<Mail>,
    pub(crate) cleanup: Arc<Cleanup>,
    pub(crate) replicator: Arc<dyn Replicator>,
    pub(crate) mover: Arc<dyn Mover>,
}

pub(super) fn spec(deps: Arc<WorkerDeps>, slot: Arc<Slot>) -> ChildSpec {
    ChildSpec::actor("session worker", || SessionWorker, move || (deps.clone(), slot.clone()))
}

struct SessionWorker;

struct Worker {
    deps: Arc<WorkerDeps>,
    slot: Arc<Slot>,
    agent: Agent,
    context: supervision::Context<Poke>,
    /// The model request in flight.
    request: Option<AbortHandle>,
    autonomy_gates: Ticketed,
    capturing: Ticketed,
    listing_unmerged: Ticketed,
    undoing: Ticketed,
    cell_hooks: Ticketed,
    event_hooks: Ticketed,
    harness: HarnessWork,
    /// The receivers that a parcel is on its way to.
    sending: HashSet<AgentId>,
    /// The epoch of the last move that this worker has run.
    moving: Option<u64>,
    idling: Idling,
    /// For the row of a deleted agent: where its unmerged changes are, if it had any. None until they are kept.
    kept_changes: Option<String>,
    /// Only in a replicated family.
    gate: Option<Box<dyn CommitGate>>,
    /// Records applied to the state but not yet committed.
    unsaved: Vec<Record>,
    /// How many of the last stored records may not be on disk yet.
    unsynced: u64,
    /// The last commit failed, with these inputs in it.
    stuck: Option<(JournalError, Vec<Input>)>,
    waiters: Vec<Waiter>,
    /// The agent's slot is gone, and the supervisor is about to stop this worker.
    retired: bool,
}

impl Actor for SessionWorker {
    type Msg = Poke;
    type State = Worker;
    type Arguments = (Arc<WorkerDeps>, Arc<Slot>);

    async fn pre_start(
        &self,
        myself: ActorRef<Poke>,
        (deps, slot): Self::Arguments,
    ) -> Result<Worker, ActorProcessingErr> {
        Ok(Worker {
            agent: Agent::new(slot.id),
            context: supervision::Context::new(myself),
            request: None,
            autonomy_gates: Ticketed::default(),
            capturing: Ticketed::default(),
            listing_unmerged: Ticketed::default(),
            undoing: Ticketed::default(),
            cell_hooks: Ticketed::default(),
            event_hooks: Ticketed::default(),
            harness: HarnessWork::default(),
            sending: HashSet::new(),
            moving: None,
            kept_changes: None,
            gate: None,
            idling: Idling::new(slot.has_had_worker.swap(true, Ordering::SeqCst)),
            unsaved: Vec::new(),
            unsynced: 0,
            stuck: None,
            waiters: Vec::new(),
            retired: false,
            deps,
            slot,
        })
    }

    /// Replay happens here, because the supervisors wait for `pre_start`.
    async fn post_start(
        &self,
        myself: ActorRef<Poke>,
        worker: &mut Worker,
    ) -> Result<(), ActorProcessingErr> {
        worker.slot.worker.open(myself);
        worker.slot.set_blocked(None);
        worker.deps.cluster.until_started().await;
        if worker.replay().await? {
            let recovered = worker.slot.kernel.ask(KernelMessage::Report).await;
            let jobs = worker.recovered_jobs().await;
            worker.slot.put_first(worker.changes_of_home().chain(jobs).chain([recovered]).collect());
        }
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Poke>,
        Poke: Poke,
        worker: &mut Worker,
    ) -> Result<(), ActorProcessingErr> {
        if worker.retired {
            return Ok(());
        }
        if let Err(stopping) = worker.deps.shutdown.require_running() {
            worker.slot.refuse_all(&stopping.into());
            return Ok(());
        }
        if let Some((owner, row)) = worker.slot.departed().zip(worker.agent.summary()) {
            worker.retired = true;
            worker.deps.cleanup.hand_off(&worker.slot, &worker.agent, row, owner).await;
            return Ok(());
        }
        worker.work().await?;
        if !worker.retired {
            worker
                .idle(worker.stuck.is_none() && worker.unsaved.is_empty() && worker.waiters.is_empty())
                .await;
        }
        Ok(())
    }
}

impl Worker {
    /// Returns false if the records are damaged and the agent has been set aside.
    async fn replay(&mut self) -> Result<bool, JournalError> {
        self.unsaved.clear();
        self.unsynced = 0;
        let (journal, id) = (&self.deps.journal, self.slot.id);
        let mut loaded = journal.load(id).await;
        if let (Err(JournalError::Damaged(damage)), true) =
            (&loaded, id == self.deps.cluster.id.user_outbox())
        {
            tracing::error!("{damage}; a user's command that was still on its way may be lost");
            loaded = journal.load_past_damage(id, clock::now()).await;
        }
        match loaded {
            Ok(agent) => self.agent = agent,
            Err(damage @ JournalError::Damaged(_)) => {
                self.retired = true;
                self.deps.agents.set_aside(&self.slot, damage.into());
            }
            Err(error) => return Err(error),
        }
        Ok(!self.retired)
    }

    async fn work(&mut self) -> Result<(), JournalError> {
        let now = clock::now();
        let mut jobs: Vec<Job> =
            self.stuck.take().into_iter().flat_map(|(_, inputs)| inputs).map(Job::Input).collect();
        let queued = self.slot.take(JOBS_PER_COMMIT);
        // Looked at after the queue and put ahead of it, so that a cell's end never comes before the jobs that it started.
        let reports =
            (!self.agent.is_sealed()).then(|| self.deps.agents.keeper.changed_jobs(self.slot.id)).flatten();
        jobs.extend(reports.map(|reports| Job::Input(Input::Jobs(reports))).into_iter().chain(queued));
        if self.agent.deadline().is_some_and(|deadline| deadline <= now) {
            jobs.push(Job::Input(Input::Tick));
        }

        let (decision, inputs, answers) = self.decide(jobs, now);
        let first_seq = self.agent.version() + 1 - decision.events.len() as u64;
        self.unsaved
            .extend((first_seq..).zip(&decision.events).map(|(seq, event)| Record::new(seq, now, event)));
        let flushing = self.idling.is_flush_due();
        if (flushing || !decision.can_wait())
            && let Err(error) = self.commit_making_room(&decision, flushing).await
        {
            answers.into_iter().for_each(|answer| answer(Err(error.clone().into())));
            return self.get_stuck(error, inputs).await;
        }

        if let Err(refusal) = self.secure(&decision.events).await {
            answers.into_iter().for_each(|answer| answer(Err(refusal.clone())));
            return Ok(());
        }
        self.forget_ended_jobs(&inputs);
        self.note_changed_files(&decision.events).await;
        if inputs.iter().any(|input| matches!(input, Input::RestartsExhausted { .. })) {
            self.slot.on_last_chance.store(false, Ordering::SeqCst);
        }
        self.deps.telemetry.count_step(self.slot.id, &decision.events);
        self.idling.note(&decision.events);
        self.run_effects(decision.effects).await;
        if self.retired {
            return Ok(());
        }
        self.update_gates();
        self.update_capture();
        self.update_unmerged();
        self.update_undo();
        self.update_harness().await;
        self.write_transcript(&decision.events, flushing).await;
        // Rows first, so that whoever gets mail or an answer finds the directory up to date.
        self.publish();
        self.update_hooks();
        self.send_mail();
        self.carry_on_moving();
        for event in &decision.events {
            if let Event::ExecEnded { cell, result } = event {
                self.slot.execs.finish(*cell, result);
            }
        }
        answers.into_iter().for_each(|answer| answer(Ok(&self.agent)));
        self.waiters.retain_mut(|waiter| !waiter(&self.agent));
        Ok(())
    }

    /// Also returns the inputs, to retry them if the commit fails.
    fn decide(&mut self, jobs: Vec<Job>, now: Timestamp) -> (Decision, Vec<Input>, Vec<Answer>) {
        let current = self.deps.settings.current();
        let model_of = |agent: &Agent| agent.profile().map(|profile| profile.spec.model.clone());
        let model = model_of(&self.agent);
        let session_root = current.config.runtime.session_dir.to_string_lossy();
        let servers =
            current.config.mcp_servers.iter().filter_map(|(name, entry)| Some((name, entry.as_ref().ok()?)));
        let mcp_servers: Vec<_> = servers
            .filter(|(_, server)| !server.disabled)
            .map(|(name, server)| (name.as_str(), server.allow_sandboxed))
            .collect();
        let context = Context {
            now,
            today: clock::date(now),
            node_name: &self.deps.cluster.name,
            system: system::description(),
            sibling_in_need: self.sibling_in_need(),
            is_clustered: self.deps.cluster.endpoint.is_some(),
            is_shutting_down: self.deps.shutdown.is_shutting_down(),
            session_root: &session_root,
            kernel_live: self.slot.kernel_usable(),
            limits: settings::limits(&current.config, model.as_deref()),
            mcp_servers: &mcp_servers,
        };
        let mut step = self.agent.step(context);
        let (mut inputs, mut answers) = (Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Input(input) => {
                    if let Input::Acked { to, .. } = &input {
                        self.sending.remove(to);
                    }
                    inputs.push(input.clone());
                    step.input(input);
                }
                Job::Act(act) => answers.push(act(Ok(&mut step))),
                Job::Until(waiter) => self.waiters.push(waiter),
            }
        }
        if let Some(new) = model_of(step.agent()).filter(|new| Some(new) != model.as_ref()) {
            step.set_limits(settings::limits(&current.config, Some(&new)));
        }
        (step.finish(), inputs, answers)
    }

    /// See [`Context::sibling_in_need`].
    fn sibling_in_need(&self) -> Option<AgentId> {
        let cluster = &self.deps.cluster;
        let parent =
            cluster.directory.get(self.agent.parent()?).filter(|parent| !cluster.is_up(parent.node))?;
        let siblings = cluster.directory.children(Some(parent.id)).into_iter();
        let at_work = siblings
            .filter(|row| row.id != self.slot.id && row.node == cluster.id && row.status == Status::Running);
        at_work.max_by_key(|row| row.usage.input).map(|row| row.id)
    }

    /// An order to end work must be recorded even on a full disk. The affected cells are ended first, since one of them
    /// may be filling the disk. Then the node frees some of its reserved space.
    async fn commit_making_room(&mut self, decision: &Decision, flushing: bool) -> Result<(), JournalError> {
        let ended: Vec<AgentId> = decision.interrupted_agents(self.slot.id).collect();
        let records = (!ended.is_empty()).then(|| self.unsaved.clone());
        match (self.commit(decision, flushing).await, records) {
            (Err(JournalError::Full), Some(records)) => {
                let slots: Vec<Arc<Slot>> =
                    ended.iter().filter_map(|id| self.deps.agents.awake.get(id)).collect();
                join_all(slots.iter().map(|slot| kernel::interrupt_and_wait(slot))).await;
                // Other agents that are waiting for disk space may use the freed portion first.
                while self.deps.reserve.release().await {
                    self.unsaved.clone_from(&records);
                    match self.commit(decision, flushing).await {
                        Err(JournalError::Full) => {}
                        committed => return committed,
                    }
                }
                Err(JournalError::Full)
            }
            (committed, _) => committed,
        }
    }

    async fn commit(&mut self, decision: &Decision, flushing: bool) -> Result<(), JournalError> {
        if self.unsaved.is_empty() {
            if flushing && self.unsynced > 0 {
                self.deps.journal.sync().await?;
                self.unsynced = 0;
            }
            return Ok(());
        }
        let records = std::mem::take(&mut self.unsaved);
        if !flushing && self.can_share_a_sync(decision) {
            let count = records.len() as u64;
            self.deps.journal.append_unsynced(&self.agent, records).await?;
            self.unsynced += count;
        } else {
            let copies = self.gate().map(|_| records.iter().map(Record::for_standby).collect());
            self.deps.journal.append(&self.agent, records).await?;
            self.unsynced = 0;
            self.gate.iter_mut().zip(copies).for_each(|(gate, copies)| gate.note_commit(copies));
        }
        self.deps.agents.feeds.commit(self.slot.id, self.agent.version(), &decision.events);
        Ok(())
    }

    /// Letters to agents of this node reach the disk with their receivers' commits, which follow at once in
    /// the same log. Receipts, and parcels that leave the node after all, wait for a sync. A cell's result
    /// reaches it with the model's reply, or with the next flush.
    fn can_share_a_sync(&self, decision: &Decision) -> bool {
        let is_here = |agent| {
            self.deps.cluster.directory.get(agent).is_some_and(|row| row.node == self.deps.cluster.id)
        };
        self.agent.profile().is_some_and(|profile| !profile.spec.replicated)
            && (decision.only_writes_to(is_here) || decision.only_asks_after_a_cell())
    }

    /// The version that no crash or power cut can undo.
    fn committed_version(&self) -> u64 {
        self.agent.version() - self.unsaved.len() as u64 - self.unsynced
    }

    /// Reverts to the journal's state, reports the error, and retries the same inputs later.
    async fn get_stuck(&mut self, error: JournalError, inputs: Vec<Input>) -> Result<(), JournalError> {
        match error {
            JournalError::Damaged(_) => {
                self.retired = true;
                self.deps.agents.set_aside(&self.slot, error.into());
            }
            // The commit may have succeeded without its effects running, which only recovery can fix.
            JournalError::Interrupted => return Err(error),
            _ if self.replay().await? => {
                self.stuck = Some((error, inputs));
                self.idling.come_back_in(RETRY_COMMIT_AFTER);
                self.publish();
                self.waiters.retain_mut(|waiter| !waiter(&self.agent));
            }
            _ => {}
        }
        Ok(())
    }

    fn publish(&mut self) {
        let Some(mut summary) = self.agent.summary() else { return };
        if self.agent.is_deleted() {
            let Some(kept_changes) = &self.kept_changes else { return };
            summary.activity.clone_from(kept_changes);
        }
        if self.slot.blocked_reason().is_some_and(|reason| reason.starts_with(NEEDS_KEY)) {
            summary.needs_you.push(ItemId::Key.of(self.slot.id));
        }
        let limits = settings::limits(&self.deps.settings.current().config, Some(&summary.model));
        self.deps.cluster.directory.publish(Summary {
            context: Some(self.agent.context_use(limits.context_window)),
            is_stalled: self.agent.is_stalled(self.slot.awaits_children()),
            memory: self.deps.agents.keeper.memory(self.slot.id),
            kernel: if self.slot.kernel_live() { KernelState::Live } else { summary.kernel },
            blocked_reason: self
                .stuck
                .as_ref()
                .map(|(error, _)| error.to_string())
                .or_else(|| self.slot.blocked_reason())
                .or(summary.blocked_reason),
            // Peers keep the highest version they have seen, so never publish a version that a crash could undo.
            version: self.committed_version(),
            behind_since: self.gate.as_ref().and_then(|gate| gate.behind_since()),
            ..summary
        });
    }
}
