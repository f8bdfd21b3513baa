//! The actor for one family's agents on this node. It decides when to choose a standby, bring it up to date, replace it
//! or step down. A [`GroupWork`] does the work, one [`Task`] at a time.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::Instant;
use troupe_protocol::{AgentId, NodeId, Timestamp};

use super::{
    file_syncs::{FileSyncs, Sending},
    group_handle::{Done, GroupHandle, GroupWork, Message, NoStandby, Task, View},
};
use crate::{
    cluster::PeerError,
    support::supervision::{ChildSpec, Context, Handler},
};

/// Between tasks, so that one which fails or has no effect is not repeated at once.
const PAUSE: Duration = Duration::from_millis(250);
/// A standby that only restarts is back within this.
const GRACE: Duration = Duration::from_secs(2);
/// How often another standby is looked for, while the present one is lost or draining, or cannot reach the model.
const SEARCH_EVERY: Duration = Duration::from_secs(1);
const RECONSIDER_EVERY: Duration = Duration::from_secs(5);
/// How often the workspace is copied in the middle of a turn.
const SURVEY_EVERY: Duration = Duration::from_secs(10);

pub(super) fn spec(handle: Arc<GroupHandle>, work: Arc<dyn GroupWork>) -> ChildSpec {
    ChildSpec::handler("replication group", &handle.port.clone(), move |context| {
        let _ = context.myself().cast(Message::Look);
        let now = Instant::now();
        let mut group = ReplicationGroup {
            context,
            handle: handle.clone(),
            work: work.clone(),
            files: FileSyncs::default(),
            is_assignment_in_doubt: false,
            activity: Activity::Idle,
            synced: None,
            passed_over: None,
            down_since: None,
            failing_since: None,
            refusing_since: None,
            next_task: now,
            next_search: now,
            next_survey: now + SURVEY_EVERY,
        };
        // The actor that crashed may have had a proposal under way.
        if handle.has_had_actor.swap(true, Ordering::SeqCst) {
            group.suspend();
        }
        group
    })
}

struct ReplicationGroup {
    context: Context<Message>,
    handle: Arc<GroupHandle>,
    work: Arc<dyn GroupWork>,
    files: FileSyncs,
    /// An assignment change was proposed. Until one proposal is confirmed, any of them may take effect.
    is_assignment_in_doubt: bool,
    activity: Activity,
    synced: Option<Synced>,
    /// The last candidate, which could not be appointed.
    passed_over: Option<NodeId>,
    down_since: Option<Instant>,
    failing_since: Option<Instant>,
    /// Since when the standby has refused workers' records. With a full disk it still answers other requests.
    refusing_since: Option<Instant>,
    next_task: Instant,
    next_search: Instant,
    next_survey: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Idle,
    /// Holds the standby's start time as of the task's beginning.
    Busy {
        has_news: bool,
        standby_started: Option<Timestamp>,
    },
}

/// What the standby was last given in full.
struct Synced {
    standby: NodeId,
    /// The standby's start time. After a restart it may have lost its copies.
    started: Option<Timestamp>,
    agents: HashSet<AgentId>,
    /// None once the standby has confirmed that it can reach the model.
    reconsider_at: Option<Instant>,
}

impl Handler for ReplicationGroup {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        let now = Instant::now();
        match message {
            Message::Look => self.advance(now),
            Message::Finished(task, result) => self.finish(task, result, now),
            Message::Appended { is_ok: true } => {
                return (self.failing_since, self.refusing_since) = (None, None);
            }
            Message::Appended { is_ok: false } => {
                self.refusing_since.get_or_insert(now);
                self.advance(now);
            }
            Message::CellEnded(agents, reply) => {
                for agent in agents {
                    self.files.note_cell(agent);
                    self.show_lag(agent);
                }
                let _ = reply.send(());
            }
            Message::Saved(agent) => self.files.note_save(agent),
            Message::Copied(profile) => {
                self.files.add(&profile);
                self.files.note_stale(profile.spec.id);
            }
            Message::UploadOf(profile, reply) => drop(reply.send(self.files.add(&profile).clone())),
            Message::Uploaded(sending, result) => self.note_upload(&sending, &result, now),
        }
        self.send_files(now);
    }
}

impl ReplicationGroup {
    fn advance(&mut self, now: Instant) {
        let workers = self.handle.workers.lock().clone();
        workers.iter().for_each(|profile| _ = self.files.add(profile));
        if let Activity::Busy { has_news, .. } = &mut self.activity {
            return *has_news = true;
        }
        let view = self.work.view(self.handle.root);
        if !view.holds_lease {
            return;
        }
        if now < self.next_task {
            return self.context.set_alarm(self.next_task, Message::Look);
        }
        let is_unused = view.residents.is_empty() && workers.is_empty();
        let task = match view.assignment {
            Some(assignment) if assignment.taken => Some(Task::StepDown(assignment)),
            Some(assignment) if is_unused => Some(Task::Release(assignment)),
            None if is_unused && self.work.forget(self.handle.root) => return self.context.finish_subtree(),
            Some(assignment) if !self.is_assignment_in_doubt => self.maintain(assignment.standby, &view, now),
            // Skip the candidate that just failed for one round, or it might answer first every time.
            _ => Some(Task::Select { except: self.passed_over.take() }),
        };
        if self.next_survey <= now {
            self.next_survey = now + SURVEY_EVERY;
            self.files.survey(&view.at_work, now);
        }
        if !workers.is_empty() {
            self.context.set_alarm(self.next_survey, Message::Look);
        }
        task.into_iter().for_each(|task| self.start(task, view.standby_started));
    }

    /// What the recorded standby needs next, if anything.
    fn maintain(&mut self, standby: NodeId, view: &View, now: Instant) -> Option<Task> {
        self.show_standby(Ok(standby));
        let started = view.standby_started;
        self.synced.take_if(|synced| {
            synced.standby != standby || started.is_some_and(|started| Some(started) != synced.started)
        });
        self.down_since = started.is_none().then(|| self.down_since.unwrap_or(now));
        // An upload that is under way may yet succeed, however long it takes.
        let failing_since = self.failing_since.filter(|_| !self.files.is_sending());
        let lost_at = [self.down_since, failing_since, self.refusing_since]
            .into_iter()
            .flatten()
            .map(|since| since + GRACE);
        match lost_at.chain(view.is_standby_draining.then_some(now)).min().map(|at| at.max(self.next_search))
        {
            Some(at) if at <= now => {
                self.next_search = now + SEARCH_EVERY;
                return Some(Task::Select { except: Some(standby) });
            }
            Some(at) => self.context.set_alarm(at, Message::Look),
            None => {}
        }
        started?;
        let Some(synced) = &mut self.synced else { return Some(Task::CopyAll(standby)) };
        if !synced.agents.is_subset(&view.residents) {
            return Some(Task::Prune(standby));
        }
        synced.agents.clone_from(&view.residents);
        let at = synced.reconsider_at?;
        if now < at {
            self.context.set_alarm(at, Message::Look);
            return None;
        }
        synced.reconsider_at = Some(now + RECONSIDER_EVERY);
        Some(Task::Reconsider(standby))
    }

    fn start(&mut self, task: Task, standby_started: Option<Timestamp>) {
        // Workers are suspended until the cluster decides, so whichever standby it records has every commit.
        if matches!(task, Task::Appoint(_) | Task::StepDown(_) | Task::Release(_)) {
            self.suspend();
        }
        self.activity = Activity::Busy { has_news: false, standby_started };
        let running = self.work.clone().run(self.handle.clone(), task);
        self.context.run(async move { Message::Finished(task, running.await) });
    }

    fn finish(&mut self, task: Task, result: Result<Done, PeerError>, now: Instant) {
        let Activity::Busy { has_news, standby_started } =
            std::mem::replace(&mut self.activity, Activity::Idle)
        else {
            return;
        };
        self.next_task = now + PAUSE;
        match (task, result) {
            (_, Ok(Done::Selected(candidate))) => {
                self.passed_over = Some(candidate);
                return self.start(Task::Appoint(candidate), None);
            }
            (_, Ok(Done::Appointed(standby))) => {
                (self.is_assignment_in_doubt, self.passed_over) = (false, None);
                (self.down_since, self.failing_since, self.refusing_since) = (None, None, None);
                self.show_standby(Ok(standby));
            }
            (Task::CopyAll(standby) | Task::Prune(standby), Ok(Done::Holds(agents))) => {
                let workers = self.handle.workers.lock().clone();
                self.files.retain(|agent| {
                    agents.contains(&agent) || workers.iter().any(|profile| profile.spec.id == agent)
                });
                self.handle
                    .behind_since
                    .send_modify(|lags| lags.retain(|&agent, _| self.files.behind_since(agent).is_some()));
                let reconsider_at = self.synced.take().map_or(Some(now), |synced| synced.reconsider_at);
                self.synced = Some(Synced { standby, started: standby_started, agents, reconsider_at });
                self.failing_since = None;
            }
            (_, Ok(Done::ReachesModel)) => {
                self.synced.iter_mut().for_each(|synced| synced.reconsider_at = None)
            }
            (Task::StepDown(_), Ok(_)) if !has_news => return,
            (_, Ok(_)) => {}
            (_, Err(error)) => {
                tracing::debug!("the family of {} is not fully copied: {error}", self.handle.root);
                if matches!(task, Task::CopyAll(_) | Task::Prune(_)) {
                    self.failing_since.get_or_insert(now);
                }
                if self.handle.standby.borrow().is_err() {
                    self.show_standby(Err(NoStandby(Some(error.to_string()))));
                }
            }
        }
        self.advance(now);
    }

    /// Holds the workers back until the cluster is known to have recorded a standby.
    fn suspend(&mut self) {
        (self.is_assignment_in_doubt, self.synced) = (true, None);
        self.files.abort_sending();
        if self.handle.standby.borrow().is_ok() {
            self.show_standby(Err(NoStandby(None)));
        }
    }

    fn send_files(&mut self, now: Instant) {
        let Some(Synced { standby, .. }) = self.synced else { return };
        let next = self.files.start_due(now, |sending| {
            let upload = self.work.clone().send_files(standby, sending.clone());
            self.context.run(async move { Message::Uploaded(sending, upload.await) })
        });
        next.into_iter().for_each(|at| self.context.set_alarm(at, Message::Look));
    }

    fn note_upload(&mut self, sending: &Sending, result: &Result<(), PeerError>, now: Instant) {
        let spec = &sending.profile.spec;
        self.files.note_end(sending, result, now);
        if self.show_lag(spec.id) {
            self.work.publish_lag(spec.id);
        }
        if let Err(PeerError::Unavailable(_)) = result {
            self.failing_since.get_or_insert(now);
            return self.advance(now);
        }
        // Another standby would not help with files that cannot be copied. The agent's lag shows them.
        self.failing_since = None;
        if let Err(error) = result {
            tracing::debug!("the files of {} are not copied yet: {error}", spec.name);
        }
    }

    fn show_standby(&self, standby: Result<NodeId, NoStandby>) {
        self.handle.standby.send_if_modified(|shown| std::mem::replace(shown, standby.clone()) != standby);
    }

    /// Returns whether it has changed.
    fn show_lag(&self, agent: AgentId) -> bool {
        let lag = self.files.behind_since(agent);
        self.handle.behind_since.send_if_modified(|lags| {
            let shown = lags.remove(&agent);
            lags.extend(lag.map(|since| (agent, since)));
            shown != lag
        })
    }
}
