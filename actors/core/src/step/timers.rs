//! Sets and fires timers. A tick and its letter are in one commit, so no tick is lost or repeated.

use troupe_protocol::{
    CommandId, Refusal, RefusalKind, Timestamp,
    limits::NAME_CHARS,
    mail::{Letter, LetterKind, Mode, Sender},
    timers::{NewSchedule, Tick, TimerChange, TimerInfo, TimerKind, TimerStatus},
};

use super::Step;
use crate::{
    Event,
    calendar::{self, When},
    state::{
        Life,
        timers::{TimerPlan, status_with},
    },
    text::headline,
};

/// The limit is for each kind, so that an agent's heartbeats cannot crowd out the user's schedules.
const LIVE_TIMERS: usize = 100;
const TEXT_BYTES: usize = 32 * 1024;

impl Step<'_> {
    pub fn add_schedule(&mut self, command: CommandId, new: NewSchedule) -> Result<TimerInfo, Refusal> {
        self.once(command, |step| {
            step.add_timer(TimerPlan {
                kind: TimerKind::Schedule,
                when: When::parse(&new.when, &new.zone, step.context.now)?,
                written: calendar::normalize(&new.when)?,
                text: new.prompt,
                label: None,
                mode: new.mode,
                command: Some(command),
            })?;
            Ok(Vec::new())
        })?;
        let added = self.agent.timers.kept.iter().find(|(_, timer)| timer.plan.command == Some(command));
        let info = added.and_then(|(&number, _)| self.agent.timer(number));
        info.ok_or_else(|| RefusalKind::NotFound.because("the schedule was added, and has ended since"))
    }

    /// The user's heartbeat replaces the one before.
    pub fn add_heartbeat(
        &mut self,
        kind: TimerKind,
        interval: &str,
        text: String,
        label: Option<String>,
        mode: Mode,
    ) -> Result<TimerInfo, Refusal> {
        let (when, written) = read_interval(interval)?;
        let replaced = self.agent.timers.live(kind).next().filter(|_| kind == TimerKind::UserHeartbeat);
        let number = self.add_timer(TimerPlan { kind, when, written, text, label, mode, command: None })?;
        if let Some(replaced) = replaced {
            self.deactivate(replaced, TimerStatus::Cancelled);
        }
        self.describe_timer(number)
    }

    /// Timers of another `kind` are not found.
    pub fn change_timer(
        &mut self,
        kind: TimerKind,
        id: &str,
        change: TimerChange,
    ) -> Result<TimerInfo, Refusal> {
        let number = self.find_timer(Some(kind), id)?;
        let timer = &self.agent.timers.kept[&number];
        if timer.status.has_ended() {
            return Err(has_ended(id, timer.status));
        }
        let (mut plan, was_paused) = (timer.plan.clone(), timer.status == TimerStatus::Paused);
        if let Some(interval) = &change.interval {
            (plan.when, plan.written) = read_interval(interval)?;
        }
        plan.text = change.text.unwrap_or(plan.text);
        plan.label = change.label.or(plan.label).filter(|label| !label.is_empty());
        plan.mode = change.mode.unwrap_or(plan.mode);
        check(&plan)?;

        let starts_over = was_paused || plan.when != timer.plan.when;
        let due = plan.when.first(self.context.now);
        if plan != timer.plan {
            self.emit(Event::TimerPlanned { number, plan: Box::new(plan) });
        }
        if change.paused.unwrap_or(was_paused) {
            self.deactivate(number, TimerStatus::Paused);
        } else if starts_over {
            self.set_due(number, due);
        }
        self.describe_timer(number)
    }

    /// With a `kind`, timers of another are not found.
    pub fn cancel_timer(&mut self, kind: Option<TimerKind>, id: &str) -> Result<TimerInfo, Refusal> {
        let number = self.find_timer(kind, id)?;
        let status = self.agent.timers.kept[&number].status;
        if status.has_ended() && !self.agent.waiting_ticks().contains_key(id) {
            return Err(has_ended(id, status));
        }
        self.deactivate(number, TimerStatus::Cancelled);
        self.describe_timer(number)
    }

    /// Cancels the timers for good when the agent is stopped. The model is told once it is resumed.
    pub(super) fn end_timers(&mut self, keeps_schedules: bool) {
        let waiting = self.agent.waiting_ticks();
        let (mut ended, mut owed) = (Vec::new(), Vec::new());
        for (&number, timer) in &self.agent.timers.kept {
            let is_kept = keeps_schedules && timer.plan.kind == TimerKind::Schedule;
            if is_kept && waiting.contains_key(self.agent.timer_id(number).as_str()) {
                owed.push(number);
            } else if !is_kept && !timer.status.has_ended() {
                ended.push(number);
            }
        }
        let slots: Vec<u64> = waiting.into_values().collect();
        slots.into_iter().for_each(|slot| self.emit(Event::Withdrawn { slot }));
        // A schedule whose tick was unread is due again at once.
        owed.into_iter().for_each(|number| self.set_due(number, Some(self.context.now)));
        if !ended.is_empty() {
            let timers = if keeps_schedules { "heartbeats" } else { "heartbeats and schedules" };
            self.tell_model(
                LetterKind::Note,
                format!("The user stopped you, which cancelled all your {timers}."),
            );
        }
        ended.into_iter().for_each(|number| self.deactivate(number, TimerStatus::Cancelled));
    }

    pub(super) fn fire_timers(&mut self) {
        if self.context.is_shutting_down {
            return;
        }
        let now = self.context.now;
        let mut alarms = self.agent.alarms();
        alarms.retain(|(_, alarm)| alarm.rings(now));
        alarms.sort_by_key(|(_, alarm)| alarm.due);
        for (number, alarm) in alarms {
            let timer = &self.agent.timers.kept[&number];
            let plan = &timer.plan;
            if now < alarm.due {
                // The clock was set back. A delay keeps the length it had left, and cron follows the clock.
                let due = match plan.when {
                    When::Cron { .. } => plan.when.first(now),
                    _ => Some(now.plus_millis(alarm.due.millis_since(timer.computed_at))),
                };
                self.set_due(number, due);
                continue;
            }
            let (ticks, next) = plan.when.catch_up(alarm.due, now);
            let letter = self.tick(number, plan, ticks - 1);
            self.emit(Event::TimerFired { number, next });
            if self.agent.life == Life::Stopped {
                self.emit(Event::Activated);
            }
            self.file(letter, None, None);
        }
    }

    /// As a tick enters the context, adds the ticks that came due while it waited.
    pub(super) fn merge_ticks(&mut self, letter: Letter) -> Letter {
        let Sender::Timer(tick) = &letter.from else { return letter };
        let Some(number) = self.agent.timer_number(&tick.id) else { return letter };
        let (timer, now) = (&self.agent.timers.kept[&number], self.context.now);
        let overdue = timer.due.filter(|&due| due <= now).map(|due| timer.plan.when.catch_up(due, now));
        let merged = self.tick(number, &timer.plan, tick.missed + overdue.map_or(0, |(ticks, _)| ticks));
        if let Some((_, next)) = overdue {
            self.set_due(number, next);
        }
        Letter { mode: letter.mode, ..merged }
    }

    fn tick(&self, number: u64, plan: &TimerPlan, missed: u64) -> Letter {
        let tick =
            Tick { id: self.agent.timer_id(number), timer: plan.kind, label: plan.label.clone(), missed };
        Letter { mode: plan.mode, ..Letter::new(Sender::Timer(tick), LetterKind::Tick, plan.text.clone()) }
    }

    fn add_timer(&mut self, plan: TimerPlan) -> Result<u64, Refusal> {
        self.require_alive()?;
        check(&plan)?;
        if self.agent.life.is_halted() {
            let name = self.agent.name();
            return Err(RefusalKind::Failed.because(format!(
                "{name} is stopped or has failed, and takes no timer. Resume it with `troupe send` first."
            )));
        }
        if self.agent.timers.live(plan.kind).count() >= LIVE_TIMERS {
            return Err(RefusalKind::Limit.because(format!(
                "the agent has {LIVE_TIMERS} timers of this kind, which is the limit. Cancel or delete one first."
            )));
        }
        let (number, due) = (self.agent.timers.last_number + 1, plan.when.first(self.context.now));
        self.emit(Event::TimerPlanned { number, plan: Box::new(plan) });
        self.set_due(number, due);
        Ok(number)
    }

    fn set_due(&mut self, number: u64, due: Option<Timestamp>) {
        self.emit(Event::TimerSet { number, status: status_with(due), due });
    }

    pub(super) fn deactivate(&mut self, number: u64, status: TimerStatus) {
        if let Some(&slot) = self.agent.waiting_ticks().get(self.agent.timer_id(number).as_str()) {
            self.emit(Event::Withdrawn { slot });
        }
        self.emit(Event::TimerSet { number, status, due: None });
    }

    fn find_timer(&self, kind: Option<TimerKind>, id: &str) -> Result<u64, Refusal> {
        self.require_alive()?;
        let is_of_kind =
            |number: &u64| kind.is_none_or(|kind| self.agent.timers.kept[number].plan.kind == kind);
        self.agent.timer_number(id).filter(is_of_kind).ok_or_else(|| {
            let id = headline(id);
            RefusalKind::NotFound.because(match kind {
                Some(TimerKind::AgentHeartbeat) => {
                    format!(
                        "you have no heartbeat {id:?} of your own. `await rlm_heartbeat.list()` shows yours."
                    )
                }
                _ => format!("there is no schedule {id:?}. `troupe schedule list` shows them."),
            })
        })
    }

    fn describe_timer(&self, number: u64) -> Result<TimerInfo, Refusal> {
        self.agent.timer(number).ok_or_else(|| RefusalKind::NotFound.because("the timer has ended"))
    }
}

fn read_interval(interval: &str) -> Result<(When, String), Refusal> {
    let written = calendar::normalize(interval)?.to_lowercase();
    Ok((When::interval(interval)?, format!("every {}", written.trim_start_matches("every "))))
}

fn check(plan: &TimerPlan) -> Result<(), Refusal> {
    let is_unfit = |label: &String| label.chars().count() > NAME_CHARS || label.contains(char::is_control);
    let fault = if plan.text.trim().is_empty() {
        "the timer's text is empty. Say what the agent should do at each tick.".to_owned()
    } else if plan.text.len() > TEXT_BYTES {
        format!(
            "the timer's text is past the limit of {} KiB. Put it in a file and name that.",
            TEXT_BYTES >> 10
        )
    } else if plan.label.as_ref().is_some_and(is_unfit) {
        format!("a label is one line of at most {NAME_CHARS} characters. Shorten it.")
    } else {
        return Ok(());
    };
    Err(RefusalKind::Usage.because(fault))
}

fn has_ended(id: &str, status: TimerStatus) -> Refusal {
    RefusalKind::Failed.because(format!("timer {id} has ended already: it is {}", status.as_str()))
}
