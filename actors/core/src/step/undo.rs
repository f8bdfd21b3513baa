//! The records of an undo or a redo. Between the first and the last, the runtime restores the files and variables.

use troupe_protocol::{
    MessageId, Refusal,
    agent::{Outcome, PathList},
    goals::GoalStatus,
    mail::{Body, Letter, LetterKind},
    text::count,
    timers::{TimerChange, TimerKind, TimerStatus},
    workspace::Edit,
};

use super::Step;
use crate::{
    Agent, Effect, Event, Undo, Variables,
    state::{Files, Life},
};

/// What the runtime has restored.
pub struct Restoration {
    pub paths: PathList,
    /// The agent as it was at [`Undo::through`].
    pub past: Option<Agent>,
    /// The copy of the variables was gone, so they stay as they are.
    pub lacks_variables: bool,
}

impl Step<'_> {
    /// `undo` was planned from the state as it is now.
    pub fn begin_undo(&mut self, undo: Undo) -> Result<(), Refusal> {
        self.require_alive()?;
        self.emit(Event::UndoBegan { undo: Box::new(undo.clone()) });
        if undo.is_redo {
            return Ok(());
        }
        let order = MessageId { from: self.agent.id, to: self.agent.id, seq: self.agent.version };
        for child in undo.children {
            self.post(child, Body::Stop { order, keeps_schedules: false });
        }
        undo.timers.into_iter().for_each(|(number, _)| self.deactivate(number, TimerStatus::Cancelled));
        for id in undo.jobs {
            self.emit(Event::JobTaken { id });
            self.effect(Effect::StopJob(id));
        }
        Ok(())
    }

    /// Recorded before any file changes, so that the same edit is finished after a crash.
    pub fn plan_undo_edit(&mut self, edit: Edit) {
        self.emit(Event::UndoPlanned { edit });
    }

    pub fn finish_undo(&mut self, restored: Result<Restoration, Refusal>) {
        let Some(undo) = self.agent.undo_due().cloned() else { return };
        let through = undo.through.filter(|_| restored.is_ok());
        let result = restored.map(|restored| {
            if let Some(past) = &restored.past {
                self.rewind(past, undo.variables != Variables::Current && !restored.lacks_variables);
            }
            self.tell_of_undo(&undo, &restored);
            self.describe_undo(&undo, &restored)
        });
        if result.is_ok() == undo.is_redo {
            self.restart_stopped(&undo);
        }
        self.emit(Event::UndoEnded { result, through });
    }

    /// The notes that wait become those that waited then.
    /// A goal is complete only if it was so then. It does not go on by itself.
    fn rewind_goal(&mut self, past: &Agent) {
        let Some((now, then)) = self.agent.goal().zip(past.goal()) else { return };
        let (status, reason) = match (now.status, then.status) {
            _ if now.created_at != then.created_at || now.status == then.status => return,
            (GoalStatus::Complete, _) => {
                (GoalStatus::Paused, Some("the turn that completed it was undone".to_owned()))
            }
            (_, GoalStatus::Complete) => (GoalStatus::Complete, then.reason),
            _ => return,
        };
        self.emit(Event::GoalChanged { status, reason });
    }

    fn rewind(&mut self, past: &Agent, has_variables: bool) {
        let notes = |agent: &Agent| -> Vec<(u64, Letter)> {
            let notes = agent
                .inbox
                .iter()
                .filter(|(_, waiting)| waiting.letter.kind == LetterKind::Note && waiting.id.is_none());
            notes.map(|(slot, waiting)| (slot, waiting.letter.clone())).collect()
        };
        self.emit(Event::Rewound { rewind: Box::new(self.agent.rewind_to(past, has_variables)) });
        self.rewind_questions(past);
        self.rewind_goal(past);
        notes(self.agent).into_iter().for_each(|(slot, _)| self.emit(Event::Withdrawn { slot }));
        notes(past).into_iter().for_each(|(_, note)| self.file(note, None, None));
        if let Some((now, then)) = self.agent.profile.clone().zip(past.profile.as_ref())
            && (&now.cwd, &now.spec.name) != (&then.cwd, &then.spec.name)
        {
            let note = format!(
                "You are now `{}`, and work in `{}` on node `{}`. Paths that you stored may be out of date.",
                now.spec.name, now.cwd, self.context.node_name
            );
            self.tell_model(LetterKind::Note, note);
        }
    }

    /// The model needs to know only where its conversation no longer matches the world.
    fn tell_of_undo(&mut self, undo: &Undo, Restoration { paths, past, lacks_variables }: &Restoration) {
        let mut notes = Vec::new();
        let has_kept_files = self.agent.checkpoints.turns.iter().any(|turn| {
            undo.conversation_of.contains(&turn.number)
                && !undo.files_of.contains(&turn.number)
                && !turn.are_files_undone
                && turn.files != Files::Unchanged
        });
        match (undo.is_redo, past.is_some()) {
            (false, false) if !paths.is_empty() => {
                notes.push(format!("The user undid your changes to {paths}."))
            }
            (true, false) if !paths.is_empty() => {
                notes.push(format!("The user brought back your changes to {paths}."))
            }
            (false, true) if has_kept_files => notes.push(
                "The user removed later turns from this conversation. What you did to files in them stays."
                    .to_owned(),
            ),
            _ => {}
        }
        if *lacks_variables {
            notes.push("The user moved this conversation to another turn. Your variables could not follow, so check them.".to_owned());
        }
        if !undo.is_redo && past.is_none() && !stopped(undo).is_empty() {
            notes.push(format!("An undo stopped {} that you had started.", stopped(undo)));
        }
        if undo.is_redo && !undo.jobs.is_empty() {
            let ids: PathList = undo.jobs.iter().map(ToString::to_string).collect();
            notes.push(format!("An undo ended your jobs {ids}."));
        }
        if !notes.is_empty() {
            self.tell_model(LetterKind::Note, notes.join(" "));
        }
    }

    fn describe_undo(&self, undo: &Undo, restored: &Restoration) -> String {
        let numbers = undo.files_of.iter().chain(&undo.conversation_of);
        let (first, last) = (numbers.clone().min().unwrap_or(&0), numbers.max().unwrap_or(&0));
        let turns = if first == last { format!("turn {first}") } else { format!("turns {first} to {last}") };
        let mut parts = Vec::new();
        if !restored.paths.is_empty() {
            parts.push(format!("{} ({})", count(restored.paths.len(), "file"), restored.paths));
        }
        if undo.through.is_some() {
            parts.push("the conversation".to_owned());
            parts.extend((!restored.lacks_variables).then(|| "the variables".to_owned()));
        }
        let what = if parts.is_empty() { "no file had changed".to_owned() } else { listed(parts) };
        let mut lines = vec![format!("{} {turns}: {what}.", if undo.is_redo { "Redid" } else { "Undid" })];
        if restored.lacks_variables {
            lines.push("The variables stay as they are, since no copy of them was kept.".to_owned());
        }
        if undo.is_redo {
            lines.extend((!undo.jobs.is_empty()).then(|| {
                format!("{} that the undo ended cannot be brought back.", count(undo.jobs.len(), "job"))
            }));
            return lines.join("\n");
        }
        lines.extend(
            Some(stopped(undo))
                .filter(|stopped| !stopped.is_empty())
                .map(|stopped| format!("Stopped {stopped}.")),
        );
        lines.push("Not reversed: ignored files, commits, and effects outside the folder. `redo` brings the rest back.".to_owned());
        let mut undone =
            self.agent.checkpoints.turns.iter().filter(|turn| undo.files_of.contains(&turn.number));
        lines.extend(undone.find_map(|turn| match &turn.files {
            Files::Changed { before, after, .. } if before.head != after.head => Some(match &before.head {
                Some(head) => {
                    format!("Turn {} moved HEAD, which was {:.12} before.", turn.number, head.as_str())
                }
                None => format!("Turn {} made the first commit.", turn.number),
            }),
            _ => None,
        }));
        lines.join("\n")
    }

    fn restart_stopped(&mut self, undo: &Undo) {
        for &child in &undo.children {
            if self.agent.children.get(child).is_some() && self.agent.life == Life::Active {
                self.post(child, Body::Resume);
            }
        }
        for &(number, status) in &undo.timers {
            if self.agent.life == Life::Active && self.agent.timers.kept.contains_key(&number) {
                self.emit(Event::TimerSet { number, status: TimerStatus::Paused, due: None });
                let change =
                    TimerChange { paused: Some(status == TimerStatus::Paused), ..TimerChange::default() };
                let _ = self.change_timer(TimerKind::AgentHeartbeat, &self.agent.timer_id(number), change);
            }
        }
    }

    /// For a child, once the undo that stopped it is reversed.
    pub(super) fn resume(&mut self) {
        if self.agent.life != Life::Stopped {
            return;
        }
        self.emit(Event::Activated);
        if self.agent.outcome == Some(Outcome::Stopped) {
            self.tell_model(LetterKind::Notice, "The user has resumed you. Go on with your task.".to_owned());
        }
        for child in self.agent.children.ids() {
            self.post(child, Body::Resume);
        }
    }
}

fn stopped(undo: &Undo) -> String {
    let children = if undo.children.len() == 1 {
        "1 child".to_owned()
    } else {
        format!("{} children", undo.children.len())
    };
    let parts = [
        (undo.children.len(), children),
        (undo.timers.len(), count(undo.timers.len(), "timer")),
        (undo.jobs.len(), count(undo.jobs.len(), "job")),
    ];
    listed(parts.into_iter().filter(|(number, _)| *number > 0).map(|(_, part)| part).collect())
}

fn listed(mut parts: Vec<String>) -> String {
    match parts.pop() {
        Some(last) if !parts.is_empty() => format!("{} and {last}", parts.join(", ")),
        last => last.unwrap_or_default(),
    }
}
