//! What a worker does between jobs: flushing, noting that its kernel is idle, and going to sleep.

use std::{path::PathBuf, time::Duration};

use tokio::{task::AbortHandle, time::Instant};
use troupe_core::{Agent, Event};

use super::{
    derived,
    idle::Idle,
    lifecycle,
    worker::{Poke, Worker},
};
use crate::{clock, journal::Record, supervision, worktrees::unmerged};

/// How long acks and the transcript file may lag.
const FLUSH_AFTER: Duration = Duration::from_millis(200);
/// Mail tends to come in bursts, and each waking costs a replay.
const LINGER: Duration = Duration::from_secs(2);
/// The wall clock jumps when a laptop wakes, and a timer does not notice.
const LONGEST_ALARM: Duration = Duration::from_secs(5);

pub(super) struct Rest {
    last_active: Instant,
    /// A crashed agent stays awake, or its supervisor would forget the crashes it is counting.
    awake_until: Instant,
    /// The kernel has been used since the last look at whether it is idle.
    was_used: bool,
    flush_at: Option<Instant>,
    retry_at: Option<Instant>,
    /// The last record that the transcript file is known to cover.
    transcribed: Option<u64>,
    alarm: Option<(Instant, AbortHandle)>,
}

impl Rest {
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
            alarm: None,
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
    /// At once when work ends, so that whoever waited for that finds the file whole.
    pub(super) async fn write_transcript(&mut self, events: &[Event], flushing: bool) {
        let is_an_end = |event: &Event| matches!(event, Event::Settled | Event::Halted { .. });
        if flushing {
            self.rest.flush_at = None;
        }
        if let Some(profile) = self.agent.profile()
            && !self.agent.is_deleted()
            && (flushing || events.iter().any(is_an_end))
        {
            let (journal, folder) = (&self.node.journal, PathBuf::from(&profile.session_dir));
            self.rest.transcribed =
                derived::extend_transcript(journal, self.slot.id, folder, self.rest.transcribed).await;
        }
    }

    /// `all_done` says that the worker holds nothing that would be lost with it.
    pub(super) async fn rest(&mut self, all_done: bool) {
        let now = Instant::now();
        self.note_idleness();
        self.keep_unmerged().await;
        let has_left = self.agent.is_gone()
            && self.last_words.is_some()
            && !self.slot.kernel_live()
            && !self.agent.needs_kernel();
        let sleep_at = (self.rest.last_active + LINGER).max(self.rest.awake_until);
        let could_sleep = !self.agent.is_busy() && !self.slot.kernel_live() && self.rest.flush_at.is_none();
        let is_sleepy = all_done && could_sleep && sleep_at <= now;
        if is_sleepy {
            self.drop_history_if_a_user_outbox().await;
        }
        if (has_left || is_sleepy) && lifecycle::try_vacate(&self.node, &self.slot) {
            self.retired = true;
            let session_dir = self.agent.profile().map(|profile| profile.session_dir.clone());
            if has_left
                && let Err(error) = lifecycle::purge(&self.node, self.slot.id, session_dir.as_deref()).await
            {
                tracing::warn!("cannot remove the records of the deleted agent {}: {error}", self.slot.id);
            }
            return lifecycle::stop_actors(&self.slot);
        }

        let deadline = self.agent.deadline().filter(|_| self.rest.retry_at.is_none());
        let deadline =
            deadline.map(|at| now + Duration::from_millis(at.millis_since(clock::now())).min(LONGEST_ALARM));
        // A waiter whose caller has left is noticed only by looking.
        let sleep_at = could_sleep.then(|| if all_done { sleep_at } else { now + LONGEST_ALARM });
        let due = [self.rest.flush_at, self.rest.retry_at, deadline, sleep_at];
        if let Some(at) = due.into_iter().flatten().min() {
            self.set_alarm(at, now);
        }
    }

    /// Once a deleted agent's kernel has ended, its files change no more.
    async fn keep_unmerged(&mut self) {
        if self.agent.is_deleted() && self.last_words.is_none() && !self.slot.kernel_live() {
            let kept = match self.agent.profile() {
                Some(profile) => unmerged::keep(&self.node, profile).await,
                None => None,
            };
            self.last_words = Some(kept.unwrap_or_default());
            self.publish();
        }
    }

    async fn drop_history_if_a_user_outbox(&mut self) {
        let Some(digest) = self.agent.digest() else { return };
        let (mut user_outbox, now) = (Agent::new(self.slot.id), clock::now());
        user_outbox.apply(&digest, now);
        match self.node.journal.replace(&user_outbox, vec![Record::new(1, now, &digest)]).await {
            Ok(()) => self.agent = user_outbox,
            Err(error) => tracing::warn!("cannot drop the history of the user outbox: {error}"),
        }
    }

    fn note_idleness(&mut self) {
        let is_idle = self.slot.kernel_usable() && !self.agent.needs_kernel();
        let (mut idle, was_used) = (self.slot.idle.lock(), std::mem::take(&mut self.rest.was_used));
        if is_idle != idle.is_some() || (is_idle && was_used) {
            *idle = is_idle.then(Idle::from_now);
            self.node.agents.idleness.notify_one();
        }
    }

    /// An alarm that rings early costs one look, so a pending earlier one is kept.
    fn set_alarm(&mut self, at: Instant, now: Instant) {
        if self.rest.alarm.as_ref().is_some_and(|(pending, _)| now < *pending && *pending <= at) {
            return;
        }
        let worker = self.slot.worker.clone();
        let alarm = self.tasks.spawn(async move {
            tokio::time::sleep_until(at).await;
            worker.cast(Poke);
        });
        if let Some((_, replaced)) = self.rest.alarm.replace((at, alarm)) {
            replaced.abort();
        }
    }
}
