//! What a worker does between jobs: flushing, noting that its kernel is idle, and going to sleep.

use std::{path::PathBuf, time::Duration};

use tokio::time::Instant;
use troupe_core::{Agent, Event};
use troupe_protocol::jobs::JobCause;

use super::{Poke, Worker, derived};
use crate::{
    agents::kernel::Idle,
    storage::{journal::Record, session::SessionDir},
    support::{clock, supervision},
};

/// How long acks and the transcript file may lag.
const FLUSH_AFTER: Duration = Duration::from_millis(200);
/// Mail tends to come in bursts, and each wake-up costs a replay.
const LINGER: Duration = Duration::from_secs(2);
/// The wall clock jumps when a laptop wakes, and a timer does not notice.
const LONGEST_ALARM: Duration = Duration::from_secs(5);

pub(super) struct Idling {
    last_active: Instant,
    /// A crashed agent stays awake, or its supervisor would forget the crashes it is counting.
    awake_until: Instant,
    /// The kernel has been used since the last idle check.
    was_used: bool,
    flush_at: Option<Instant>,
    retry_at: Option<Instant>,
    /// The last record that the transcript file is known to cover.
    transcribed: Option<u64>,
}

impl Idling {
    pub(super) fn new(restarted: bool) -> Self {
        let now = Instant::now();
        Self {
            last_active: now,
            awake_until: if restarted { now + supervision::AGENT.window } else { now },
            was_used: false,
            // The last worker may have died before it wrote the transcript.
            flush_at: Some(now + FLUSH_AFTER),
            retry_at: None,
            transcribed: None,
        }
    }

    pub(super) fn is_flush_due(&self) -> bool {
        self.flush_at.is_some_and(|at| at <= Instant::now())
    }

    pub(super) fn note(&mut self, events: &[Event]) {
        let now = Instant::now();
        self.retry_at = None;
        if !events.is_empty() {
            self.last_active = now;
            self.flush_at.get_or_insert(now + FLUSH_AFTER);
        }
        let used_the_kernel = |event: &Event| {
            matches!(event, Event::TurnEnded { .. } | Event::ExecEnded { .. } | Event::Settled)
        };
        self.was_used |= events.iter().any(used_the_kernel);
    }

    pub(super) fn come_back_in(&mut self, delay: Duration) {
        self.flush_at = None;
        self.retry_at = Some(Instant::now() + delay);
    }
}

impl Worker {
    /// Writes immediately when work ends, so that a client waiting for that finds the file complete.
    pub(super) async fn write_transcript(&mut self, events: &[Event], flushing: bool) {
        let is_an_end = |event: &Event| matches!(event, Event::Settled | Event::Halted { .. });
        if flushing {
            self.idling.flush_at = None;
        }
        if let Some(profile) = self.agent.profile()
            && !self.agent.is_deleted()
            && (flushing || events.iter().any(is_an_end))
        {
            let (journal, folder) = (&self.deps.journal, PathBuf::from(&profile.session_dir));
            self.idling.transcribed =
                derived::extend_transcript(journal, self.slot.id, folder, self.idling.transcribed).await;
        }
    }

    /// `all_done` says that the worker holds nothing that would be lost with it.
    pub(super) async fn idle(&mut self, all_done: bool) {
        let now = Instant::now();
        self.note_idleness();
        self.keep_if_deleted().await;
        let has_left = self.agent.is_gone()
            && self.kept_changes.is_some()
            && !self.slot.kernel_live()
            && !self.agent.needs_kernel();
        let sleep_at = (self.idling.last_active + LINGER).max(self.idling.awake_until);
        let could_sleep = !self.agent.is_busy() && !self.slot.kernel_live() && self.idling.flush_at.is_none();
        let is_sleepy = all_done && could_sleep && sleep_at <= now;
        if is_sleepy {
            self.drop_history_if_a_user_outbox().await;
        }
        if (has_left || is_sleepy) && self.deps.agents.try_vacate(&self.slot) {
            self.retired = true;
            let session = self.agent.profile().map(|profile| SessionDir::of(profile));
            if has_left && let Err(error) = self.deps.cleanup.purge(self.slot.id, session).await {
                tracing::warn!("cannot remove the records of the deleted agent {}: {error}", self.slot.id);
            }
            return self.slot.stop_actors();
        }

        let deadline = self.agent.deadline().filter(|_| self.idling.retry_at.is_none());
        let deadline =
            deadline.map(|at| now + Duration::from_millis(at.millis_since(clock::now())).min(LONGEST_ALARM));
        // A waiter whose caller has left can only be detected by polling.
        let sleep_at = could_sleep.then(|| if all_done { sleep_at } else { now + LONGEST_ALARM });
        let due = [self.idling.flush_at, self.idling.retry_at, deadline, sleep_at];
        if let Some(at) = due.into_iter().flatten().min() {
            self.context.set_alarm(at, Poke);
        }
    }

    /// Keeps a deleted agent's changes and spending, which `delete` waits for. Its kernel and jobs end first, so that its
    /// files no longer change.
    async fn keep_if_deleted(&mut self) {
        if self.agent.is_deleted() && self.kept_changes.is_none() && !self.slot.kernel_live() {
            let _ = self.deps.agents.keeper.kill_jobs(self.slot.id, JobCause::Stopped).await;
            let kept = match self.agent.profile() {
                Some(profile) => self.deps.worktrees.keep_unmerged(profile).await,
                None => None,
            };
            if let Err(error) = self.deps.journal.keep_spending(self.slot.id, clock::now()).await {
                tracing::warn!("what agent {} spent no longer counts for today: {error}", self.slot.id);
            }
            self.kept_changes = Some(kept.unwrap_or_default());
            self.publish();
        }
    }

    async fn drop_history_if_a_user_outbox(&mut self) {
        let Some(digest) = self.agent.digest() else { return };
        let (mut user_outbox, now) = (Agent::new(self.slot.id), clock::now());
        user_outbox.apply(&digest, now);
        match self.deps.journal.replace(&user_outbox, vec![Record::new(1, now, &digest)]).await {
            Ok(()) => self.agent = user_outbox,
            Err(error) => tracing::warn!("cannot drop the history of the user outbox: {error}"),
        }
    }

    fn note_idleness(&mut self) {
        let is_idle = self.slot.kernel_usable() && !self.agent.needs_kernel();
        let (mut idle, was_used) = (self.slot.idle.lock(), std::mem::take(&mut self.idling.was_used));
        if is_idle != idle.is_some() || (is_idle && was_used) {
            *idle = is_idle.then(Idle::from_now);
            self.deps.agents.idleness.notify_one();
        }
    }
}
