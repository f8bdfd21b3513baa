//! What a worker does between jobs: flushing, putting the kernel to sleep, and going to sleep itself.

use std::{path::PathBuf, time::Duration};

use tokio::{task::AbortHandle, time::Instant};
use troupe_core::{Agent, Event};

use super::{
    derived,
    kernel::KernelMessage,
    lifecycle,
    worker::{Poke, Worker},
};
use crate::{clock, journal::Record, supervision};

/// How long acks and the transcript file may lag.
const FLUSH_AFTER: Duration = Duration::from_millis(200);
/// Mail tends to come in bursts, and each waking costs a replay.
const LINGER: Duration = Duration::from_secs(2);
/// A child that has finished is seldom needed again, and there may be hundreds.
const FINISHED_CHILD_IDLE: Duration = Duration::from_secs(2);
/// A kernel that would not sleep is asked again at growing intervals, up to this.
const LONGEST_SLEEP_RETRY: Duration = Duration::from_secs(300);
/// The wall clock jumps when a laptop wakes, and a timer does not notice.
const LONGEST_ALARM: Duration = Duration::from_secs(5);

pub(super) struct Rest {
    last_active: Instant,
    /// A crashed agent stays awake, or its supervisor would forget the crashes it is counting.
    awake_until: Instant,
    kernel_idle_since: Instant,
    /// When the kernel was last asked to sleep, if it has run nothing since.
    sleep_asked: Option<Instant>,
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
            kernel_idle_since: now,
            sleep_asked: None,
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
        if events.iter().any(used_the_kernel) {
            (self.kernel_idle_since, self.sleep_asked) = (now, None);
        }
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
        let kernel_due = self.tend_kernel(now);
        let has_left = self.agent.is_gone() && !self.slot.kernel_live() && !self.agent.needs_kernel();
        let sleep_at = (self.rest.last_active + LINGER).max(self.rest.awake_until);
        let could_sleep = !self.agent.is_busy() && !self.slot.kernel_live() && self.rest.flush_at.is_none();
        let is_sleepy = all_done && could_sleep && sleep_at <= now;
        if is_sleepy {
            self.drop_history_if_a_desk().await;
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
        let due = [self.rest.flush_at, self.rest.retry_at, kernel_due, deadline, sleep_at];
        if let Some(at) = due.into_iter().flatten().min() {
            self.set_alarm(at, now);
        }
    }

    async fn drop_history_if_a_desk(&mut self) {
        let Some(digest) = self.agent.digest() else { return };
        let (mut desk, now) = (Agent::new(self.slot.id), clock::now());
        desk.apply(&digest, now);
        match self.node.journal.replace(&desk, vec![Record::new(1, now, &digest)]).await {
            Ok(()) => self.agent = desk,
            Err(error) => tracing::warn!("cannot drop the desk's history: {error}"),
        }
    }

    /// Asks an idle kernel to sleep, or says when to.
    fn tend_kernel(&mut self, now: Instant) -> Option<Instant> {
        if !self.slot.kernel_live() || self.agent.needs_kernel() {
            return None;
        }
        let repl = self.node.settings.current().config.repl;
        let is_finished_child = self.agent.parent().is_some() && self.agent.settled_outcome().is_some();
        let idle =
            if is_finished_child && repl.persistent { repl.idle.min(FINISHED_CHILD_IDLE) } else { repl.idle };
        let since = self.rest.kernel_idle_since;
        let retry =
            |asked: Instant| asked + (asked - since).clamp(Duration::from_secs(1), LONGEST_SLEEP_RETRY);
        let due = self.rest.sleep_asked.map_or(since + idle, retry);
        if due > now {
            return Some(due);
        }
        self.slot.kernel.cast(KernelMessage::Sleep);
        self.rest.sleep_asked = Some(now);
        Some(retry(now))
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
