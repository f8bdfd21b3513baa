//! An agent's heartbeats and schedules, and when they next need it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    CommandId, Timestamp,
    mail::{Mode, Sender},
    timers::{Alarm, TimerInfo, TimerKind, TimerStatus, TimerSummary},
};

use super::{Agent, Life};
use crate::calendar::When;

/// How many ended timers are kept for listing.
const KEPT_ENDED: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timers {
    pub(crate) kept: BTreeMap<u64, Timer>,
    pub(crate) last_number: u64,
}

/// What a timer was asked to do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TimerPlan {
    pub(crate) kind: TimerKind,
    pub(crate) when: When,
    /// `when` as it was typed.
    pub(crate) written: String,
    pub(crate) text: String,
    pub(crate) label: Option<String>,
    pub(crate) mode: Mode,
    /// The command that added a schedule, which gets the same answer if it is sent again.
    pub(crate) command: Option<CommandId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub(crate) plan: TimerPlan,
    pub(crate) status: TimerStatus,
    /// Set only while the timer is active.
    pub(crate) due: Option<Timestamp>,
    /// When `due` was computed.
    #[serde(rename = "reckoned")]
    pub(crate) computed_at: Timestamp,
    created: Timestamp,
    last_run: Option<Timestamp>,
    run_count: u64,
}

impl Timer {
    pub(crate) fn alarm(&self) -> Option<Alarm> {
        let since = Timestamp(self.computed_at.0.saturating_sub(self.plan.when.clock_tolerance_millis()));
        Some(Alarm { due: self.due?, since })
    }
}

impl Timers {
    pub(super) fn plan(&mut self, number: u64, plan: &TimerPlan, at: Timestamp) {
        self.last_number = self.last_number.max(number);
        self.kept.entry(number).and_modify(|timer| timer.plan = plan.clone()).or_insert_with(|| Timer {
            plan: plan.clone(),
            status: TimerStatus::Paused,
            due: None,
            computed_at: at,
            created: at,
            last_run: None,
            run_count: 0,
        });
    }

    pub(super) fn set(&mut self, number: u64, status: TimerStatus, due: Option<Timestamp>, at: Timestamp) {
        let Some(timer) = self.kept.get_mut(&number) else { return };
        (timer.status, timer.due, timer.computed_at) = (status, due, at);
        let ended = self.kept.iter().filter(|&(&other, timer)| other != number && timer.status.has_ended());
        if status.has_ended()
            && ended.clone().count() >= KEPT_ENDED
            && let Some((&oldest, _)) = ended.min_by_key(|(_, timer)| timer.computed_at)
        {
            self.kept.remove(&oldest);
        }
    }

    pub(super) fn fire(&mut self, number: u64, next: Option<Timestamp>, at: Timestamp) {
        if let Some(timer) = self.kept.get_mut(&number) {
            (timer.last_run, timer.run_count) = (Some(at), timer.run_count + 1);
        }
        self.set(number, status_with(next), next, at);
    }

    pub(crate) fn live(&self, kind: TimerKind) -> impl Iterator<Item = u64> {
        let live =
            self.kept.iter().filter(move |(_, timer)| timer.plan.kind == kind && !timer.status.has_ended());
        live.map(|(&number, _)| number)
    }
}

pub(crate) fn status_with(next: Option<Timestamp>) -> TimerStatus {
    if next.is_some() { TimerStatus::Active } else { TimerStatus::Completed }
}

impl Agent {
    /// Oldest first, with those that ended lately.
    pub fn timers(&self) -> impl Iterator<Item = TimerInfo> {
        self.timers.kept.keys().filter_map(|&number| self.timer(number))
    }

    pub(crate) fn timer(&self, number: u64) -> Option<TimerInfo> {
        let timer = self.timers.kept.get(&number)?;
        let (zone, interval_millis) = match &timer.plan.when {
            When::Cron { zone, .. } => (Some(zone.name.clone()), None),
            When::Every { millis } => (None, Some(*millis)),
            When::At { .. } | When::In { .. } => (None, None),
        };
        Some(TimerInfo {
            id: self.timer_id(number),
            agent: self.id,
            agent_name: self.name().to_owned(),
            kind: timer.plan.kind,
            status: timer.status,
            when: timer.plan.written.clone(),
            zone,
            interval_millis,
            prompt: timer.plan.text.clone(),
            label: timer.plan.label.clone(),
            mode: timer.plan.mode,
            created: timer.created,
            updated: timer.computed_at,
            next_run: timer.due,
            last_run: timer.last_run,
            run_count: timer.run_count,
        })
    }

    pub(crate) fn timer_id(&self, number: u64) -> String {
        TimerInfo::id_for(self.id, number)
    }

    pub(crate) fn timer_number(&self, id: &str) -> Option<u64> {
        self.timers.kept.keys().copied().find(|&number| self.timer_id(number) == id)
    }

    /// The inbox slots of the ticks that wait, by their timers' ids.
    pub(crate) fn waiting_ticks(&self) -> BTreeMap<&str, u64> {
        let ticks = self.inbox.iter().filter_map(|(slot, waiting)| match &waiting.letter.from {
            Sender::Timer(tick) => Some((tick.id.as_str(), slot)),
            _ => None,
        });
        ticks.collect()
    }

    /// A timer has no alarm while its last tick is unread, so a busy agent's timers write no records. No timer
    /// has one while the budget is used up, or unanswerable ticks would pile up in the context.
    pub(crate) fn alarms(&self) -> Vec<(u64, Alarm)> {
        // A stopped agent has only the schedules that a shutdown has left it.
        let can_work = matches!(self.life, Life::Active | Life::Stopped)
            && self.departure.is_none()
            && !self.budgets.is_used_up();
        if self.timers.kept.is_empty() || !can_work {
            return Vec::new();
        }
        let waiting = self.waiting_ticks();
        let alarms = self.timers.kept.iter().filter_map(|(&number, timer)| Some((number, timer.alarm()?)));
        alarms.filter(|&(number, _)| !waiting.contains_key(self.timer_id(number).as_str())).collect()
    }

    pub(super) fn timer_summary(&self) -> TimerSummary {
        let alarms = self.alarms().into_iter().map(|(_, alarm)| alarm);
        TimerSummary {
            alarm: alarms.reduce(|a, b| Alarm { due: a.due.min(b.due), since: a.since.max(b.since) }),
            schedules: self.timers.live(TimerKind::Schedule).count(),
            kept: self.timers.kept.len(),
        }
    }
}
