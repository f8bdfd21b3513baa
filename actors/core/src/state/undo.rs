//! Undos and redos: which turns each takes, and the state that it goes back to.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    agent::Outcome,
    changes::UndoScope,
    compaction::Compacted,
    conversation::Message,
    harness::Scope,
    timers::{TimerKind, TimerStatus},
    workspace::Edit,
};

use super::{Agent, Life, TurnEdits, checkpoints::Checkpoint, conversation::MessageMeta, harness::Told};
use crate::{Briefing, Event};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Undos {
    /// No turn or cell starts meanwhile.
    pub(crate) running: Option<Undo>,
    /// What a redo can bring back, latest last. A new turn clears it.
    pub(crate) done: Vec<Undo>,
    /// For the client that asked.
    last: Option<(CommandId, Result<String, Refusal>)>,
}

/// One undo, or the redo of one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub command: CommandId,
    pub is_redo: bool,
    /// The last record before it. It also names the copy of the variables that a redo brings back.
    pub began: u64,
    /// The turns whose files it is about, and those whose conversation.
    pub(crate) files_of: Vec<u64>,
    pub(crate) conversation_of: Vec<u64>,
    /// The conversation becomes what it was at this record.
    pub through: Option<u64>,
    pub variables: Variables,
    /// What it does to the folder, once that is planned.
    pub edit: Option<Edit>,
    /// What the undo stopped.
    pub children: Vec<AgentId>,
    pub(crate) timers: Vec<(u64, TimerStatus)>,
    pub jobs: Vec<troupe_protocol::jobs::JobId>,
}

/// The variables to go back to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variables {
    /// The turns ran no cell.
    Current,
    /// No cell came before them.
    None,
    Checkpoint(u64),
}

/// Sets what the model knows back, or forward, to another time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rewind {
    /// How many of the first messages stay. `rest` follows them, so only a compaction or a redo makes it long.
    kept: usize,
    rest: Vec<(MessageMeta, Arc<Message>)>,
    compacted: Option<Compacted>,
    told: BTreeMap<Scope, Told>,
    briefing: Briefing,
    outcome: Option<Outcome>,
    has_variables: bool,
}

impl Undo {
    /// Its turns' jobs or children may have written to the folder since those turns ended.
    pub fn has_writers(&self) -> bool {
        !(self.is_redo || (self.jobs.is_empty() && self.children.is_empty()))
    }
}

impl Agent {
    pub(super) fn apply_to_undos(&mut self, event: &Event) {
        match event {
            Event::CheckpointMade { .. } => self.undos.done.clear(),
            Event::UndoBegan { undo } => {
                undo.children.iter().for_each(|&child| self.children.set_undone(child, !undo.is_redo));
                self.undos.running = Some((**undo).clone());
            }
            Event::UndoPlanned { edit } => {
                self.undos.running.iter_mut().for_each(|undo| undo.edit = Some(edit.clone()))
            }
            Event::Rewound { rewind } => {
                self.conversation.rewind(rewind.kept, &rewind.rest);
                self.compaction.rewind(rewind.compacted.clone());
                (self.harness.told, self.briefing) = (rewind.told.clone(), rewind.briefing.clone());
                self.outcome.clone_from(&rewind.outcome);
                if rewind.has_variables {
                    self.cells.rewind();
                }
            }
            Event::UndoEnded { result, .. } => self.end_undo(result),
            _ => {}
        }
    }

    fn end_undo(&mut self, result: &Result<String, Refusal>) {
        let Some(undo) = self.undos.running.take() else { return };
        self.undos.last = Some((undo.command, result.clone()));
        if result.is_err() {
            return undo.children.iter().for_each(|&child| self.children.set_undone(child, false));
        }
        for turn in &mut self.checkpoints.turns {
            if undo.files_of.contains(&turn.number) {
                turn.are_files_undone = !undo.is_redo;
            }
            if undo.conversation_of.contains(&turn.number) {
                turn.is_conversation_undone = !undo.is_redo;
            }
        }
        if undo.is_redo { drop(self.undos.done.pop()) } else { self.undos.done.push(undo) }
    }

    pub fn undo_due(&self) -> Option<&Undo> {
        self.undos.running.as_ref().filter(|_| self.life != Life::Deleted)
    }

    /// How the undo or redo that this command began has ended.
    pub fn undo_result(&self, command: CommandId) -> Option<Result<String, Refusal>> {
        self.undos.last.as_ref().filter(|(last, _)| *last == command).map(|(_, result)| result.clone())
    }

    /// An undo to the start of turn `to`. The default is the last turn, with those that it goes on with.
    pub fn plan_undo(&self, command: CommandId, to: Option<u64>, scope: UndoScope) -> Result<Undo, Refusal> {
        self.require_between_turns()?;
        let has_files = |turn: &Checkpoint| scope.has_files() && !turn.are_files_undone;
        let has_conversation = |turn: &Checkpoint| scope.has_conversation() && !turn.is_conversation_undone;
        let mut left: Vec<&Checkpoint> =
            self.checkpoints.turns.iter().filter(|turn| has_files(turn) || has_conversation(turn)).collect();
        let first = match to {
            Some(number) => self.checkpoint(number)?.number,
            None => left.iter().rfind(|turn| !turn.follows_on).or(left.first()).map_or(0, |turn| turn.number),
        };
        left.retain(|turn| turn.number >= first);
        let Some(first) = left.first() else {
            return Err(RefusalKind::Failed.because(format!(
                "{} has no turn left to undo. `troupe turns` lists those that have a checkpoint.",
                self.name()
            )));
        };
        let numbers = |has: &dyn Fn(&Checkpoint) -> bool| {
            left.iter().filter(|turn| has(turn)).map(|turn| turn.number).collect::<Vec<_>>()
        };
        let (files_of, conversation_of) = (numbers(&has_files), numbers(&has_conversation));
        if let Some(turn) = self.edits_of(|turn| files_of.contains(&turn.number)).unknown.first() {
            return Err(RefusalKind::Failed.because(format!(
                "the folder has no checkpoint of turn {turn}, so its files cannot be put back. `undo --conversation-only` takes back the rest."
            )));
        }
        let timers = self.timers.kept.range(first.last_timer + 1..);
        let timers = timers
            .filter(|(_, timer)| timer.plan.kind == TimerKind::AgentHeartbeat && !timer.status.has_ended());
        let (through, variables) =
            conversation_of.first().map(|&number| self.start_of(number)).transpose()?.unzip();
        Ok(Undo {
            command,
            is_redo: false,
            began: self.version,
            files_of,
            conversation_of,
            through,
            variables: variables.unwrap_or(Variables::Current),
            edit: None,
            children: self.children.admitted_after(first.seq),
            timers: timers.map(|(&number, timer)| (number, timer.status)).collect(),
            jobs: self.jobs.started_after(first.seq),
        })
    }

    pub fn plan_redo(&self, command: CommandId) -> Result<Undo, Refusal> {
        self.require_between_turns()?;
        let undo = self.undos.done.last().ok_or_else(|| {
            RefusalKind::Failed.because(format!(
                "{} has nothing to redo. An undo can be reversed until the next turn.",
                self.name()
            ))
        })?;
        Ok(Undo {
            command,
            is_redo: true,
            began: self.version,
            through: undo.through.map(|_| undo.began),
            variables: if undo.variables == Variables::Current {
                undo.variables
            } else {
                Variables::Checkpoint(undo.began)
            },
            edit: None,
            ..undo.clone()
        })
    }

    /// The last record before a turn, and the variables that it began with.
    pub fn start_of(&self, turn: u64) -> Result<(u64, Variables), Refusal> {
        let start = self.checkpoint(turn)?;
        // Only a turn's first cell keeps a copy, so a turn with no cell uses that of the next.
        let mut later =
            self.checkpoints.turns.iter().filter(|later| {
                later.number == turn || (later.number > turn && !later.is_conversation_undone)
            });
        let variables = later.find_map(|later| match later.first_cell? {
            1 => Some(Variables::None),
            _ => Some(Variables::Checkpoint(later.seq)),
        });
        Ok((start.seq, variables.unwrap_or(Variables::Current)))
    }

    /// What an undo reverses. For a redo, that is what its undo did.
    pub fn edits_to_reverse(&self, undo: &Undo) -> TurnEdits {
        let mut found = self.edits_of(|turn| !undo.is_redo && undo.files_of.contains(&turn.number));
        found
            .edits
            .extend(self.undos.done.last().filter(|_| undo.is_redo).and_then(|undone| undone.edit.clone()));
        found
    }

    /// How an undo or a redo is to move the merge bases of children, in order.
    pub fn merges_to_reverse(&self, undo: &Undo) -> Vec<(AgentId, Edit)> {
        let turns = self.checkpoints.turns.iter().filter(|turn| undo.files_of.contains(&turn.number));
        let merges = turns.flat_map(|turn| turn.merges.iter().cloned());
        if undo.is_redo {
            merges.collect()
        } else {
            merges.rev().map(|(child, edit)| (child, edit.reversed())).collect()
        }
    }

    pub(crate) fn rewind_to(&self, past: &Self, has_variables: bool) -> Rewind {
        let (now, then) = (self.conversation.with_marks(), past.conversation.with_marks());
        let kept = now.zip(then.clone()).take_while(|(now, then)| now == then).count();
        Rewind {
            kept,
            rest: then.skip(kept).map(|(meta, message)| (meta, message.clone())).collect(),
            compacted: past.last_compaction().cloned(),
            told: past.harness.told.clone(),
            briefing: past.briefing.clone(),
            outcome: if self.run.open { Some(Outcome::Interrupted) } else { past.outcome.clone() },
            has_variables,
        }
    }

    fn require_between_turns(&self) -> Result<(), Refusal> {
        let name = self.name();
        let fault = if self.parent().is_some() {
            format!(
                "{name} is a child, and only a root has checkpoints. Undo the turn of its root that started it."
            )
        } else if self.undos.running.is_some() || self.departure.is_some() {
            format!("{name} is being moved or undone. Try again in a moment.")
        } else if self.needs_kernel() || self.is_compacting() || self.gate_ticket().is_some() {
            format!("{name} is at work. Wait for its turn to end, or interrupt it first.")
        } else {
            return Ok(());
        };
        Err(RefusalKind::Failed.because(fault))
    }
}
