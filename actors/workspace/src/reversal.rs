//! Reversing turns on a folder as it is now, so that nothing is lost which is not theirs.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use troupe_protocol::{
    AgentId,
    changes::OnConflict,
    workspace::{Changes, Edit, ObjectId},
};

use crate::{
    Checkpoints, Error, diff,
    git::{as_path, fields},
    three_way,
};

/// A file's time of birth comes from a clock that lags by up to this much.
const CLOCK_LAG: Duration = Duration::from_millis(10);

pub struct Turn {
    pub from: ObjectId,
    /// None while it is open.
    pub to: Option<ObjectId>,
    pub began: SystemTime,
}

pub struct Reversal {
    pub edit: Edit,
    /// The files that the turns added, and that it leaves in place.
    pub kept: Vec<String>,
}

impl Checkpoints {
    /// The one edit that reverses these turns, which come oldest first. It changes no file. With `has_writers`, their
    /// jobs or children may have gone on writing to the files that they added.
    pub fn plan(&mut self, turns: &[Turn], has_writers: bool) -> Result<Reversal, Error> {
        // An open turn ends with the very commit that the plan starts from, since its files may still be changing.
        let open = turns
            .iter()
            .find(|turn| turn.to.is_none())
            .map(|turn| self.capture(Some(&turn.from)))
            .transpose()?;
        let open = open.map(|capture| capture.commit);
        let edits = turns
            .iter()
            .filter_map(|turn| Some(Edit { from: turn.from.clone(), to: turn.to.clone().or(open.clone())? }));
        let edits: Vec<Edit> = edits.collect();
        self.require(&edits)?;
        let (project, view) = (&self.project, &self.project.view);
        let (_lock, mut known) = (project.store.lock()?, Vec::new());
        for edit in &edits {
            known.extend(diff::entries(&view.repository, edit)?.into_keys());
        }
        let from = open.map_or_else(|| view.commit(&view.files(known)?), Ok)?;

        let (mut to, mut kept) = (from.clone(), Vec::new());
        for (edit, turn) in edits.iter().zip(turns).rev() {
            let foreign = self.foreign_files(edit, turn.began, has_writers.then_some(&to))?;
            kept.extend(project.named(foreign.keys().map(PathBuf::as_path)));
            let start = if foreign.is_empty() { edit.from.clone() } else { view.amend(&edit.from, foreign)? };
            let merged = three_way::merge(view, &to, &Edit { from: edit.to.clone(), to: start })?;
            let conflicts = project.named(merged.conflicts().iter().map(PathBuf::as_path));
            to = if conflicts.is_empty() { merged.commit } else { return Err(Error::Conflict(conflicts)) };
        }
        let edit = Edit { from, to };
        project.plan(&edit)?;
        [&edit.from, &edit.to].into_iter().try_for_each(|commit| project.store.keep(commit))?;
        Ok(Reversal { edit, kept })
    }

    /// The files that a turn added, but that may hold more than its work. One that is older than the turn was moved in
    /// from an ignored or outside place, and may be the only copy. The others differ in `now`.
    fn foreign_files(
        &self,
        edit: &Edit,
        began: SystemTime,
        now: Option<&ObjectId>,
    ) -> Result<BTreeMap<PathBuf, String>, Error> {
        let view = &self.project.view;
        let added = [
            "diff-tree",
            "-r",
            "-z",
            "--find-renames",
            "--name-only",
            "--diff-filter=A",
            edit.from.as_str(),
            edit.to.as_str(),
        ];
        let added = view.repository.run(&added).bytes()?;
        let written = now
            .map(|now| diff::entries(&view.repository, &Edit { from: edit.to.clone(), to: now.clone() }))
            .transpose()?;
        let is_foreign = |path: &&std::path::Path| {
            let born = fs::symlink_metadata(view.top.join(path)).and_then(|file| file.created());
            born.is_ok_and(|born| born + CLOCK_LAG < began)
                || written.as_ref().is_some_and(|written| written.contains_key(*path))
        };
        let foreign: Vec<_> = fields(&added).map(as_path).filter(is_foreign).collect();
        let mut entries =
            if foreign.is_empty() { BTreeMap::new() } else { diff::entries(&view.repository, edit)? };
        Ok(foreign.into_iter().filter_map(|path| entries.remove_entry(path)).collect())
    }

    /// Makes a planned edit, unless it has been made. Returns the paths that it is about.
    pub fn apply(&self, edit: &Edit, agent: AgentId) -> Result<Vec<String>, Error> {
        let changes = Changes {
            base: edit.from.clone(),
            now: edit.to.clone(),
            folder: self.location().folder,
            spawned_in: None,
        };
        self.project.merge(&changes, OnConflict::Refuse, agent)?;
        Ok(self
            .project
            .named(diff::entries(&self.project.view.repository, edit)?.keys().map(PathBuf::as_path)))
    }
}
