//! Applies events to the state. Any event is valid in any state, so a journal with a lost record still loads.

use std::sync::Arc;

use troupe_protocol::{
    Timestamp,
    agent::{Outcome, Workspace},
    budget::Meter,
    mail::{Body, Sender},
    tools::Resolution,
};

use super::{Agent, Departure, Life, Phase, Run, Turn, Waiting};
use crate::{Attempt, Event, text};

/// A client sends a command again within seconds, so only the latest need remembering.
const REMEMBERED_COMMANDS: usize = 1024;

const REMEMBERED_STOPS: usize = 16;

impl Agent {
    pub fn apply(&mut self, event: &Event, at: Timestamp) {
        self.apply_event(event, at);
        self.note_idleness(at);
    }

    fn apply_event(&mut self, event: &Event, at: Timestamp) {
        self.version += 1;
        self.last_record = self.last_record.max(at);
        // Only these count as activity. Being stopped or going to sleep does not.
        if matches!(
            event,
            Event::Born { .. }
                | Event::Heard { .. }
                | Event::TurnEnded { .. }
                | Event::Replied { .. }
                | Event::ExecStarted { .. }
                | Event::Deleted
        ) {
            self.updated = at;
        }
        self.conversation.seq = self.version;
        if self.repaired {
            self.fill_gap_before(event);
        }
        if matches!(self.phase(), Some(Phase::Asking(_)))
            && matches!(event, Event::Unblocked | Event::Restoring | Event::Halted { .. })
        {
            for meter in Meter::ALL {
                let estimate = self.request_estimate(meter);
                self.budgets[meter].forfeit(estimate);
            }
        }
        self.apply_to_continuation(event, at);
        self.apply_to_harness(event);
        self.apply_to_checkpoints(event, at);
        self.apply_to_undos(event);
        self.apply_to_unmerged(event);
        self.apply_to_asks(event, at);
        self.apply_to_timeline(event, at);
        match event {
            Event::Born { profile, queued } => {
                self.profile = Some(profile.clone());
                self.budgets[Meter::Tokens].bounds = profile.spec.budget;
                self.budgets[Meter::Cost].bounds = profile.spec.cost_budget;
                self.life = if *queued { Life::Queued } else { Life::Active };
                self.run = Run { number: 1, open: true, ..Run::default() };
                self.created = at;
            }
            Event::Activated => self.life = Life::Active,
            Event::Queued => self.life = Life::Queued,
            Event::Renamed { name } => {
                if let Some(profile) = &mut self.profile {
                    Arc::make_mut(profile).spec.name.clone_from(name);
                }
            }
            Event::ModelChanged { model, thinking } => {
                if let Some(profile) = self.profile.as_mut().map(Arc::make_mut) {
                    if profile.spec.model != *model {
                        self.conversation.terms = Default::default();
                        self.compaction.forget_window();
                    }
                    (profile.spec.model, profile.spec.thinking) = (model.clone(), *thinking);
                }
                self.turn.iter_mut().for_each(|turn| turn.parked = None);
            }
            Event::Halted { outcome } => {
                self.life = if *outcome == Outcome::Stopped { Life::Stopped } else { Life::Halted };
                self.cells.last_before_close = self.cells.last_started;
                // Stopping an agent that has finished does not take back its answer.
                if self.run.open || self.life == Life::Halted {
                    self.conclude(outcome);
                }
                self.turn = None;
            }
            Event::StopReceived { order } => {
                self.stops.push_front(*order);
                self.stops.truncate(REMEMBERED_STOPS);
            }
            Event::Deleted => {
                self.life = Life::Deleted;
                self.cells.last_before_close = self.cells.last_started;
                self.turn = None;
                self.run = Run { number: self.run.number, ..Run::default() };
            }
            Event::Woke => {
                self.run = Run { number: self.run.number + 1, open: true, ..Run::default() };
                self.compaction.warning = None;
            }
            Event::Settled => self.run = Run { number: self.run.number, ..Run::default() },

            Event::Posted { to, envelope } => {
                if matches!(envelope.body, Body::Letter { .. }) && self.parent() == Some(*to) {
                    self.run.last_cell_wrote_to_parent = true;
                }
                if let Body::Spawn { spec, .. } = &envelope.body {
                    self.children.update(*to, |child| {
                        child.shares_folder = matches!(spec.workspace, Workspace::Folder(_))
                    });
                }
                if let Body::Lease { lease, meter } = &envelope.body {
                    self.budgets[*meter].on_sent(*to, lease, self.children.get(*to).is_some());
                }
                self.mail.push(*to, envelope.clone());
            }
            Event::Acked { to, ack } => {
                if self.mail.acknowledge(*to, ack) {
                    self.children.expect_run(*to, ack.run);
                    if self.is_sibling(*to) {
                        self.run.woke_siblings.insert(*to, ack.run);
                    }
                }
            }
            Event::Resolved { to, seqs, failed } => self.mail.resolve(*to, seqs, *failed),
            Event::Accepted { from, through } => _ = self.mail.accepted.insert(*from, *through),
            Event::Filed { slot, letter, id, answer_of } => {
                self.inbox
                    .slots
                    .insert(*slot, Waiting { letter: letter.clone(), id: *id, answer_of: *answer_of });
            }
            Event::Heard { slot, letter } => {
                self.inbox.slots.remove(slot);
                self.conversation.push_letter(letter);
                if letter.from != Sender::Troupe {
                    self.hops = letter.hops;
                }
            }
            Event::Released => {
                self.inbox.slots.values_mut().for_each(|waiting| waiting.letter.hops = 0);
                self.hops = 0;
            }
            Event::OutboxCompacted { floor, commands } => {
                self.mail.raise_floor(*floor);
                self.commands = commands.iter().cloned().collect();
            }
            Event::Withdrawn { slot } => _ = self.inbox.slots.remove(slot),
            Event::TakenBack { slot, command } => self.inbox.take_back(*slot, *command),
            Event::Commanded { command, messages } => {
                if self.commands.len() == REMEMBERED_COMMANDS {
                    self.commands.pop_front();
                }
                self.commands.push_back((*command, messages.clone()));
            }

            Event::TurnBegan => {
                self.turn = Some(Turn::default());
                self.compaction.begin_turn();
                self.run.last_cell_wrote_to_parent = false;
                let timeout = self.profile.as_ref().and_then(|profile| profile.spec.timeout_millis);
                self.run.deadline = self.run.deadline.or(timeout.map(|millis| at.plus_millis(millis)));
            }
            Event::Restoring => self.enter(Phase::Restoring),
            Event::Unblocked => self.enter(Phase::Unblocked),
            Event::Asked => {
                self.cells.loss_unheard = false;
                self.enter(Phase::Asking(Attempt(self.version)));
            }
            Event::Parked { .. } => self.turn.iter_mut().for_each(|turn| turn.parked = Some(at)),
            Event::Replied { reply } => {
                self.usage += reply.usage;
                self.compaction.fit(reply.usage.input);
                self.conversation.push_reply(reply.clone());
                self.enter(Phase::Ready);
                if let Some(turn) = &mut self.turn {
                    (turn.steps, turn.parked) = (turn.steps + 1, None);
                }
            }
            Event::CellStarted { cell, headline } => {
                self.cells.start(*cell, headline.clone(), false);
                self.run.last_cell_wrote_to_parent = false;
                self.enter(Phase::Running(*cell));
            }
            Event::Attached { image } => self.conversation.attached.push(image.clone()),
            Event::CallClosed { call_id, result } => {
                if let Some(Phase::Running(cell)) = self.phase() {
                    self.cells.finish(cell, at);
                }
                self.conversation.push_result(call_id, &result.output);
                self.enter(Phase::Ready);
            }
            Event::Interrupting => self.turn.iter_mut().for_each(|turn| turn.interrupted = true),
            Event::TurnEnded { outcome } => self.conclude(outcome),
            Event::Charged { usage } => self.usage += *usage,
            Event::BudgetSet { limit, meter } => {
                let budget = &mut self.budgets[*meter];
                (budget.bounds.limit, budget.exhausted) = (*limit, false);
            }
            Event::Exhausted { reason, meter } => {
                let budget = &mut self.budgets[*meter];
                (budget.exhausted, budget.refusal) = (true, reason.clone());
            }
            Event::LeaseHeard { from, lease, meter } => {
                self.budgets[*meter].on_received(*from, lease, self.children.get(*from).is_some())
            }
            Event::Claimed { amount, meter } => {
                self.budgets[*meter].waiting.insert(self.version, *amount);
            }
            Event::Funded { ticket } => {
                self.budgets.each(|budget| budget.funded.extend(budget.waiting.remove_entry(ticket)))
            }
            Event::Unclaimed { ticket, forfeit } => {
                self.budgets.each(|budget| budget.unclaim(*ticket, *forfeit))
            }
            Event::TermsLearned { terms } => {
                self.conversation.terms = *terms;
                self.enter(Phase::Unblocked);
            }

            Event::CompactionWanted { instructions } => self.compaction.want(instructions.clone()),
            Event::Overflowed { tokens, window } => {
                self.compaction.overflow(*tokens, *window, self.conversation.weight());
                self.enter(Phase::Unblocked);
            }
            Event::CompactionBegan { scope } => self.compaction.begin(Attempt(self.version), *scope),
            Event::CompactionPostponed => self.compaction.postpone(),
            Event::CompactionAbandoned { again } => self.compaction.abandon(*again),
            Event::Compacted { fold, compacted } => {
                self.conversation.fold(fold);
                self.compaction.finish(compacted);
                // The briefing may have been summarized away, so it will be given again.
                self.briefing = Default::default();
            }

            Event::ExecStarted { cell, code } => self.cells.start(*cell, text::cell_headline(code), true),
            Event::ExecEnded { cell, .. } => self.cells.finish(*cell, at),
            Event::VariablesLost => self.cells.loss_unheard = true,

            Event::JobStarted { job } => self.jobs.start(job.clone(), self.arrival_epoch, self.version),
            Event::JobMatched { id } => self.jobs.update(*id, |kept| kept.has_matched = true),
            Event::JobTaken { id } => self.jobs.update(*id, |kept| kept.is_taken = true),
            Event::JobEnded { id, end } => self.jobs.end(*id, *end, self.version + 1),

            Event::Briefed { briefing } => {
                self.briefing.take_in(briefing);
                self.enter(Phase::Unblocked);
            }

            Event::StepBegan { key } => _ = self.tools.steps.entry(key.clone()).or_default(),
            Event::StepFinished { key, result } => self.tools.finish_step(key, result),
            Event::ReviewOpened { number, call } => self.tools.open_review(*number, call, at),
            Event::ReviewResolved { number, command, note } => {
                self.tools.resolve_review(*number, *command, Resolution { note: note.clone(), at });
            }

            Event::TimerPlanned { number, plan } => self.timers.plan(*number, plan, at),
            Event::TimerSet { number, status, due } => self.timers.set(*number, *status, *due, at),
            Event::TimerFired { number, next } => self.timers.fire(*number, *next, at),

            Event::GoalSet { .. }
            | Event::GoalChanged { .. }
            | Event::GoalBudgetLifted
            | Event::GoalCleared
            | Event::GoalParked { .. }
            | Event::AutonomySet { .. }
            | Event::GatesBegan
            | Event::GatesEnded { .. }
            | Event::Continued { .. }
            | Event::RepeatNoted => {}

            Event::HarnessRevised { .. }
            | Event::HarnessTold { .. }
            | Event::RefineBegan { .. }
            | Event::RefineEnded { .. } => {}

            Event::CheckpointMade { .. }
            | Event::CaptureBegan
            | Event::ChildMerged { .. }
            | Event::Captured { .. }
            | Event::UndoBegan { .. }
            | Event::UndoPlanned { .. }
            | Event::Rewound { .. }
            | Event::UndoEnded { .. }
            | Event::WorktreeChanged
            | Event::UnmergedListed { .. } => {}

            Event::UserAsked { .. }
            | Event::AskClosed { .. }
            | Event::ApprovalSet { .. }
            | Event::CellHeld
            | Event::CellCleared
            | Event::CellReturned { .. }
            | Event::HooksDue { .. }
            | Event::ProgressNoted { .. }
            | Event::HooksRan { .. } => {}

            Event::ChildAdmitted { child, name, queued } => {
                self.children.admit(*child, name.clone(), *queued, self.version);
            }
            Event::ChildQueued { child } => self.children.enqueue(*child),
            Event::ChildDequeued { child } => self.children.dequeue(*child),
            Event::ChildWoke { child, run } => self.children.expect_run(*child, *run),
            Event::ChildSettled { child, run, outcome, spent, cost, cache_read } => {
                self.children.note_cache_read(*child, *cache_read);
                self.budgets[Meter::Tokens].note_spent(*child, *spent);
                self.budgets[Meter::Cost].note_spent(*child, *cost);
                self.children.settle(*child, *run, outcome.clone())
            }
            Event::ChildLost { child } => {
                self.budgets.each(|budget| budget.stop_waiting_for(*child));
                self.children.update(*child, |child| child.lost = true);
            }
            Event::ChildRenamed { child, name } => {
                self.children.update(*child, |child| child.name = name.clone())
            }
            Event::ChildRemoved { child } => {
                self.budgets.each(|budget| budget.remove_child(*child));
                self.children.remove(*child);
            }

            Event::Leaving { to, epoch, deadline } => {
                self.epoch = *epoch;
                self.departure =
                    Some(Departure { to: *to, epoch: *epoch, sealed: false, deadline: *deadline });
            }
            Event::TakenOver { epoch, uncopied } => {
                self.epoch = *epoch;
                self.cells
                    .recent
                    .iter_mut()
                    .for_each(|cell| cell.is_uncopied |= uncopied.contains(&cell.number));
            }
            Event::RolledBack { epoch } => {
                (self.epoch, self.arrival_epoch, self.rolled_back) = (*epoch, *epoch, at);
                if self.run.concluded {
                    self.run.restored_as.get_or_insert(self.run.number);
                }
                // Its parent ignores reports of runs whose numbers it has seen.
                self.run.number = self.run.number.max(at.0);
                self.end_departure();
            }
            Event::Relocated { from, to } => {
                self.profile.iter_mut().for_each(|profile| Arc::make_mut(profile).relocate(from, to));
            }
            Event::ChildrenForgotten { forgotten } => self.forgotten = *forgotten,
            Event::Sealed => self.departure.iter_mut().for_each(|departure| departure.sealed = true),
            Event::Stayed { reason } => {
                self.why_it_stayed.clone_from(reason);
                self.end_departure();
            }
            Event::Arrived { node, workspace, session_dir } => {
                if let Some(profile) = self.profile.as_mut().map(Arc::make_mut) {
                    if profile.spec.node != *node {
                        self.arrival_epoch = self.epoch;
                    }
                    profile.arrive(*node, workspace, session_dir);
                }
                self.end_departure();
            }

            Event::KernelSlept | Event::Omitted | Event::ShellEnded { .. } | Event::Called { .. } => {}
            Event::Lost => self.lose_record(at),
        }
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        if let Some(turn) = &mut self.turn {
            turn.phase = phase;
        }
    }

    fn end_departure(&mut self) {
        self.departure = None;
        // Its kernel has been closed since, so it must restore again.
        if self.phase() == Some(Phase::Unblocked) {
            self.enter(Phase::Ready);
        }
    }

    fn conclude(&mut self, outcome: &Outcome) {
        self.turn = None;
        self.outcome = Some(outcome.clone());
        (self.run.concluded, self.run.restored_as) = (true, None);
    }
}
