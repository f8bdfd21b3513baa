//! Reversing turns on a folder as it is now, so that nothing is lost which is not theirs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use troupe_protocol::{
    AgentId, Timestamp,
    changes::OnConflict,
    workspace::{Changes, Edit, ObjectId},
};

use crate::{
    Checkpoints, Error, diff,
    git::{as_path, fields},
    three_way,
};

/// A file's times come from a clock that lags by up to this much.
const CLOCK_LAG_MILLIS: u64 = 10;

pub struct Turn {
    pub from: ObjectId,
    /// None while it is open.
    pub to: Option<ObjectId>,
    pub began: SystemTime,
    /// From [`Checkpoints::written_during`].
    pub by_others: Option<ObjectId>,
}

pub struct Reversal {
    pub edit: Edit,
    /// The files that changed in the turns, and that it leaves as they are.
    pub kept: Vec<String>,
}

impl Checkpoints {
    /// The edit's start, with those of its files that were last written in one of the sorted `periods`. None if none
    /// was. The folder must be as the edit left it.
    pub fn written_during(
        &self,
        edit: &Edit,
        periods: &[Range<Timestamp>],
    ) -> Result<Option<ObjectId>, Error> {
        let (store, view) = (&self.project.store, &self.project.view);
        let is_within = |file: fs::Metadata| {
            // Not the time of modification, which `mv` and `tar` keep.
            let at = (file.ctime() * 1000 + file.ctime_nsec() / 1_000_000).cast_unsigned();
            let later = periods.partition_point(|period| period.start.0 < at);
            // Some file systems keep only whole seconds.
            file.ctime_nsec() != 0
                && periods[..later].last().is_some_and(|period| at + CLOCK_LAG_MILLIS < period.end.0)
        };
        let mut written = diff::entries(&view.repository, edit)?;
        written.retain(|path, _| fs::symlink_metadata(view.top.join(path)).is_ok_and(is_within));
        if written.is_empty() {
            return Ok(None);
        }
        let _lock = store.lock()?;
        let commit = view.amend(&edit.from, written)?;
        store.keep(&commit).map(|()| Some(commit))
    }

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

        let (mut to, mut kept) = (from.clone(), BTreeSet::new());
        for (edit, turn) in edits.iter().zip(turns).rev() {
            let mut foreign = self.foreign_files(edit, turn.began, has_writers.then_some(&to))?;
            if let Some(to) = turn.by_others.clone() {
                foreign.extend(diff::entries(&view.repository, &Edit { from: edit.from.clone(), to })?);
            }
            // What a later turn leaves, the earlier ones must leave too.
            if !kept.is_empty() {
                foreign.extend(
                    diff::entries(&view.repository, edit)?
                        .into_iter()
                        .filter(|(path, _)| kept.contains(path)),
                );
            }
            kept.extend(foreign.keys().cloned());
            let start = if foreign.is_empty() { edit.from.clone() } else { view.amend(&edit.from, foreign)? };
            let merged = three_way::merge(view, &to, &Edit { from: edit.to.clone(), to: start })?;
            let conflicts = project.named(merged.conflicts().iter().map(PathBuf::as_path));
            to = if conflicts.is_empty() { merged.commit } else { return Err(Error::Conflict(conflicts)) };
        }
        let (edit, kept) = (Edit { from, to }, project.named(kept.iter().map(PathBuf::as_path)));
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
        let is_foreign = |path: &&Path| {
            let born = fs::symlink_metadata(view.top.join(path)).and_then(|file| file.created());
            born.is_ok_and(|born| born + Duration::from_millis(CLOCK_LAG_MILLIS) < began)
                || written.as_ref().is_some_and(|written| written.contains_key(*path))
        };
        let foreign: Vec<_> = fields(&added).map(as_path).filter(is_foreign).collect();
        let mut entries =
            if foreign.is_empty() { BTreeMap::new() } else { diff::entries(&view.repository, edit)? };
        Ok(foreign.into_iter().filter_map(|path| entries.remove_entry(path)).collect())
    }

    /// Writes the patch that takes a planned edit back. Returns false if that changes nothing.
    pub fn write_reverse_patch(&self, edit: &Edit, target: &mut File) -> Result<bool, Error> {
        self.project.view.write_patch(&edit.to, &edit.from, target)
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
