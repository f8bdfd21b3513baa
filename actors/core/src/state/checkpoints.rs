//! A root's checkpoints: where each of its turns began, and what its folder held before and after.
//!
//! A turn stays open, and changes count as its own, for as long as its children work in the folder. A job
//! does not keep it open: the user goes on editing while tests run, and an undo would take those edits.

use std::{collections::VecDeque, ops::Range};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    changes::{Stat, TurnInfo, UndoScope},
    mail::{LetterKind, Sender},
    workspace::{Capture, Edit, Location, ObjectId},
};

use super::{Agent, Life, idle_periods::IdlePeriods};
use crate::{Event, text::headline};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoints {
    pub(crate) turns: VecDeque<Checkpoint>,
    last_number: u64,
    /// The turn that waits for its second capture, and its first.
    pub(crate) open: Option<(u64, Capture)>,
    pub(crate) capturing: Option<Capturing>,
    /// Something may have written to the folder since the open turn began.
    has_acted: bool,
    #[serde(default)]
    pub(super) idle: IdlePeriods,
    /// The last capture, if a job was running then.
    left_to_job: Option<ObjectId>,
    location: Option<Location>,
    /// The last capture failed, and the user was told.
    pub(crate) has_warned: bool,
    /// What they were told, if it was in this run.
    pub(super) warning: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) number: u64,
    /// The last record before the turn. It also names the copy of the variables.
    pub(crate) seq: u64,
    at: Timestamp,
    run: u64,
    prompt: String,
    /// A child or a job began it, so it goes on with the turn before.
    pub(crate) follows_on: bool,
    /// The kernel keeps its variables as they are before this cell.
    pub(crate) first_cell: Option<u64>,
    pub(crate) last_timer: u64,
    pub(crate) files: Files,
    /// What changed since the turn before, while a job ran.
    gap: Option<Edit>,
    /// How it moved the merge base of each child that it merged.
    pub(crate) merges: Vec<(AgentId, Edit)>,
    pub(crate) are_files_undone: bool,
    pub(crate) is_conversation_undone: bool,
}

/// What a turn did to its folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Files {
    /// A capture is still to come.
    #[default]
    Pending,
    Unchanged,
    Changed {
        before: Box<Capture>,
        after: Box<Capture>,
        stat: Stat,
        by_others: Option<ObjectId>,
    },
    /// A capture failed.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capturing {
    pub(crate) ticket: u64,
    /// It is the first of the latest turn, as well as the second of any that is open.
    starts_turn: bool,
}

/// The capture that the runtime is to make.
#[derive(Debug, Clone, PartialEq)]
pub struct CaptureDue {
    pub ticket: u64,
    /// The start of the turn that it ends.
    pub since: Option<ObjectId>,
    /// The agent was halted, so its kernel may still be ending.
    pub is_halted: bool,
    pub needed: Needed,
    /// When nothing that the agent began was running, oldest first.
    pub idle: Vec<Range<Timestamp>>,
}

/// The answer to a [`CaptureDue`].
#[derive(Debug, Clone, PartialEq)]
pub struct Captured {
    pub capture: Box<Capture>,
    /// What has changed since the start of the turn that it ends.
    pub stat: Option<Stat>,
    /// That start, with the files that were last written while the agent was idle. An undo leaves those.
    pub by_others: Option<ObjectId>,
}

/// What an agent's checkpoints refer to.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Needed {
    pub location: Option<Location>,
    pub commits: Vec<ObjectId>,
    /// The names of the copies of its variables.
    pub variables: Vec<u64>,
}

/// The changes of some turns, oldest first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TurnEdits {
    pub location: Option<Location>,
    pub edits: Vec<Edit>,
    /// The start of the last of them, if that is still open.
    pub open: Option<ObjectId>,
    /// One for each of those turns, the open one too.
    pub starts: Vec<TurnStart>,
    /// What changed between them while a job ran. It may be the job's work or the user's.
    pub gaps: Vec<Edit>,
    /// The turns whose changes are not known.
    pub unknown: Vec<u64>,
    /// Set if no more than one of them changed files.
    pub stat: Option<Stat>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TurnStart {
    pub at: Timestamp,
    /// See [`Captured::by_others`].
    pub by_others: Option<ObjectId>,
}

impl Checkpoint {
    fn info(&self) -> TurnInfo {
        TurnInfo {
            turn: self.number,
            at: self.at,
            prompt: self.prompt.clone(),
            changes: match self.files {
                Files::Changed { stat, .. } => Some(stat),
                Files::Unchanged => Some(Stat::default()),
                Files::Pending | Files::Unknown => None,
            },
            undone: match (self.are_files_undone, self.is_conversation_undone) {
                (true, true) => Some(UndoScope::All),
                (true, false) => Some(UndoScope::Files),
                (false, true) => Some(UndoScope::Conversation),
                (false, false) => None,
            },
        }
    }
}

impl Checkpoints {
    /// The latest turn's first cell must wait for this.
    pub(crate) fn awaits_first_capture(&self) -> bool {
        self.capturing.is_some_and(|capturing| capturing.starts_turn)
    }

    fn set_files(&mut self, number: u64, files: Files) {
        if let Some(turn) = self.turns.iter_mut().rfind(|turn| turn.number == number) {
            turn.files = files;
        }
    }

    fn record_capture(&mut self, capture: Option<&Capture>, stat: Option<Stat>, by_others: Option<ObjectId>) {
        if let Some((number, before)) = self.open.take() {
            self.idle.forget_ended();
            let files = match capture.zip(stat) {
                Some((after, stat)) if stat.files == 0 && before.head == after.head => Files::Unchanged,
                Some((after, stat)) => Files::Changed {
                    before: Box::new(before),
                    after: Box::new(after.clone()),
                    stat,
                    by_others,
                },
                None => Files::Unknown,
            };
            self.set_files(number, files);
        }
        match capture {
            _ if !self.awaits_first_capture() => {}
            Some(capture) => self.open = Some((self.last_number, capture.clone())),
            None => self.set_files(self.last_number, Files::Unknown),
        }
        self.location = capture.map(|capture| capture.location.clone()).or(self.location.take());
        (self.capturing, self.has_warned) = (None, capture.is_none());
    }

    fn note_gap(&mut self, now: Option<ObjectId>, has_job: bool) {
        let gap = self.left_to_job.take().zip(now.clone()).filter(|(from, to)| from != to);
        if let (None, Some(turn)) = (&self.open, self.turns.back_mut()) {
            turn.gap = gap.map(|(from, to)| Edit { from, to });
        }
        self.left_to_job = now.filter(|_| has_job);
    }

    /// A turn that ran nothing needs no capture, except to see what a job did before it.
    fn close_if_untouched(&mut self) {
        if !(self.has_acted || (self.left_to_job.is_some() && self.awaits_first_capture())) {
            (self.open, self.capturing) = (None, None);
            self.set_files(self.last_number, Files::Unchanged);
        }
    }
}

impl Agent {
    pub(super) fn apply_to_checkpoints(&mut self, event: &Event, at: Timestamp) {
        let checkpoints = &mut self.checkpoints;
        match event {
            Event::CheckpointMade { keep, follows_on } => {
                // The turn before ended even before its first capture.
                if checkpoints.awaits_first_capture() {
                    checkpoints.set_files(checkpoints.last_number, Files::Unchanged);
                }
                checkpoints.last_number += 1;
                checkpoints.turns.push_back(Checkpoint {
                    number: checkpoints.last_number,
                    seq: self.version - 1,
                    at,
                    run: self.run.number,
                    follows_on: *follows_on,
                    last_timer: self.timers.last_number,
                    ..Checkpoint::default()
                });
                checkpoints.turns.drain(..checkpoints.turns.len().saturating_sub(*keep));
                checkpoints.capturing = Some(Capturing { ticket: self.version, starts_turn: true });
                checkpoints.has_acted = checkpoints.open.is_some();
            }
            Event::CaptureBegan => {
                checkpoints.capturing = Some(Capturing { ticket: self.version, starts_turn: false })
            }
            Event::Captured { capture, changed, by_others, warning } => {
                let ends_unused_turn =
                    self.turn.is_none() && checkpoints.awaits_first_capture() && capture.is_some();
                let has_job = self.jobs.tasks().next().is_some();
                checkpoints.note_gap(capture.as_ref().map(|capture| capture.commit.clone()), has_job);
                checkpoints.record_capture(
                    capture.as_deref(),
                    changed.map(|(_, stat)| stat),
                    by_others.clone(),
                );
                if ends_unused_turn {
                    checkpoints.close_if_untouched();
                }
                checkpoints.warning = warning.clone().or(checkpoints.warning.take());
            }
            Event::Heard { letter, .. } if letter.kind != LetterKind::Note => {
                if let Some(turn) = checkpoints.turns.back_mut() {
                    turn.follows_on &= letter.from != Sender::User;
                    if turn.prompt.is_empty() {
                        turn.prompt = headline(&letter.text);
                    }
                }
            }
            Event::CellStarted { cell, .. } => {
                checkpoints.has_acted = true;
                checkpoints.turns.back_mut().map(|turn| turn.first_cell.get_or_insert(*cell));
            }
            Event::TurnEnded { .. } | Event::Halted { .. } if self.turn.is_some() => {
                checkpoints.close_if_untouched()
            }
            Event::ChildMerged { child, edit } if self.turn.is_some() => checkpoints
                .turns
                .back_mut()
                .into_iter()
                .for_each(|turn| turn.merges.push((*child, edit.clone()))),
            Event::Woke => checkpoints.warning = None,
            _ => {}
        }
    }

    pub fn turns(&self) -> Vec<TurnInfo> {
        self.checkpoints.turns.iter().map(Checkpoint::info).collect()
    }

    pub fn capture_ticket(&self) -> Option<u64> {
        self.checkpoints.capturing.filter(|_| self.life != Life::Deleted).map(|capturing| capturing.ticket)
    }

    pub fn capture_due(&self) -> Option<CaptureDue> {
        Some(CaptureDue {
            ticket: self.capture_ticket()?,
            since: self.checkpoints.open.as_ref().map(|(_, before)| before.commit.clone()),
            is_halted: self.life.is_halted(),
            needed: self.needed_for_undo(),
            idle: self.checkpoints.idle.all(),
        })
    }

    pub fn needed_for_undo(&self) -> Needed {
        let Checkpoints { turns, location, left_to_job, .. } = &self.checkpoints;
        let TurnEdits { edits, open, starts, gaps, .. } = self.edits_of(|_| true);
        let undos = self.undos.done.iter().chain(&self.undos.running);
        let edits = edits.into_iter().chain(gaps).chain(undos.clone().filter_map(|undo| undo.edit.clone()));
        let others =
            starts.into_iter().filter_map(|start| start.by_others).chain(open).chain(left_to_job.clone());
        Needed {
            location: location.clone(),
            commits: edits.flat_map(|edit| [edit.from, edit.to]).chain(others).collect(),
            variables: turns.iter().map(|turn| turn.seq).chain(undos.map(|undo| undo.began)).collect(),
        }
    }

    /// The name under which the kernel is to keep its variables before this cell.
    pub fn checkpoint_before(&self, cell: u64) -> Option<u64> {
        self.checkpoints
            .turns
            .back()
            .filter(|turn| cell > 1 && turn.first_cell == Some(cell))
            .map(|turn| turn.seq)
    }

    /// Of one turn, or of all whose files are not undone.
    pub fn edits(&self, turn: Option<u64>) -> Result<TurnEdits, Refusal> {
        turn.map(|number| self.checkpoint(number)).transpose()?;
        Ok(self.edits_of(|known| turn.map_or(!known.are_files_undone, |number| known.number == number)))
    }

    pub fn edits_of_last_run(&self) -> TurnEdits {
        let run = self.checkpoints.turns.back().map(|turn| turn.run);
        self.edits_of(|turn| Some(turn.run) == run && !turn.are_files_undone)
    }

    pub(crate) fn edits_of(&self, is_wanted: impl Fn(&Checkpoint) -> bool) -> TurnEdits {
        let mut found = TurnEdits {
            location: self.checkpoints.location.clone(),
            stat: Some(Stat::default()),
            ..TurnEdits::default()
        };
        for turn in self.checkpoints.turns.iter().filter(|turn| is_wanted(turn)) {
            found.gaps.extend(turn.gap.clone());
            match (&turn.files, &self.checkpoints.open) {
                (Files::Changed { before, after, stat, by_others }, _) => {
                    found.starts.push(TurnStart { at: turn.at, by_others: by_others.clone() });
                    found.stat = Some(*stat).filter(|_| found.edits.is_empty());
                    found.edits.push(Edit { from: before.commit.clone(), to: after.commit.clone() });
                }
                (Files::Pending, Some((number, before))) if *number == turn.number => {
                    found.starts.push(TurnStart { at: turn.at, by_others: None });
                    found.open = Some(before.commit.clone());
                }
                (Files::Unknown, _) => found.unknown.push(turn.number),
                (Files::Pending | Files::Unchanged, _) => {}
            }
        }
        found
    }

    pub(crate) fn checkpoint(&self, number: u64) -> Result<&Checkpoint, Refusal> {
        let turns = &self.checkpoints.turns;
        turns.iter().find(|turn| turn.number == number).ok_or_else(|| {
            let known = match turns.front().zip(turns.back()) {
                Some((first, last)) => format!("It has turns {} to {}.", first.number, last.number),
                None => "Only a root gets checkpoints, one at each turn.".to_owned(),
            };
            RefusalKind::NotFound
                .because(format!("{} has no checkpoint of turn {number}. {known}", self.name()))
        })
    }

    /// Its children may be writing to its folder.
    pub(crate) fn shares_its_folder(&self) -> bool {
        self.life == Life::Active && self.children.has_unsettled_sharer()
    }
}
