//! The differences between commits: as a patch, as counts of lines, and file by file.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use troupe_protocol::{
    changes::{Diff, FileStat},
    workspace::{Edit, ObjectId},
};

use crate::{
    Error, PATCH_BYTES,
    git::{Repository, as_path, fields},
    view::View,
};

/// One patch after another, with each file's counts summed.
pub(crate) fn of(repository: &Repository, edits: &[Edit]) -> Result<Diff, Error> {
    let (mut patch, mut truncated) = (Vec::new(), false);
    for Edit { from, to } in edits {
        let room = PATCH_BYTES - patch.len() as u64;
        let exit = repository
            .run(&["diff-tree", "-p", "--find-renames", from.as_str(), to.as_str()])
            .write_to(&mut patch, room)?;
        if exit.truncated {
            truncated = true;
            break;
        }
        exit.success()?;
    }
    Ok(Diff {
        files: counts(repository, edits)?,
        patch: String::from_utf8_lossy(&patch).into_owned(),
        truncated,
    })
}

pub(crate) fn counts(repository: &Repository, edits: &[Edit]) -> Result<Vec<FileStat>, Error> {
    let mut files: BTreeMap<String, FileStat> = BTreeMap::new();
    for Edit { from, to } in edits.iter().filter(|edit| edit.from != edit.to) {
        let listed = repository
            .run(&["diff-tree", "-r", "-z", "--numstat", "--find-renames", from.as_str(), to.as_str()])
            .bytes()?;
        let mut items = fields(&listed).map(String::from_utf8_lossy);
        // `ADDED<tab>REMOVED<tab>PATH`. A rename has no path there, and its two names follow.
        while let Some(item) = items.next() {
            let [added, removed, path] = *item.splitn(3, '\t').collect::<Vec<_>>() else { continue };
            let path =
                if path.is_empty() { items.nth(1).unwrap_or_default().into_owned() } else { path.to_owned() };
            let file = files.entry(path.clone()).or_insert(FileStat { path, ..FileStat::default() });
            file.added += added.parse().unwrap_or(0);
            file.removed += removed.parse().unwrap_or(0);
            file.binary |= added == "-";
        }
    }
    Ok(files.into_values().collect())
}

/// Each changed file as it is afterwards, in the form that [`View::amend`] takes.
pub(crate) fn entries(repository: &Repository, edit: &Edit) -> Result<BTreeMap<PathBuf, String>, Error> {
    let listed = repository.run(&["diff-tree", "-r", "-z", edit.from.as_str(), edit.to.as_str()]).bytes()?;
    let (mut items, mut entries) = (fields(&listed), BTreeMap::new());
    // `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, then the path.
    while let Some((line, path)) = items.next().map(String::from_utf8_lossy).zip(items.next()) {
        if let [_, mode, _, id, _] = *line.split(' ').collect::<Vec<_>>() {
            entries.insert(as_path(path).to_owned(), format!("{mode} {id}"));
        }
    }
    Ok(entries)
}

/// The commit that has only the edit's changes in `paths`, which start at `folder`. With no paths it has them all.
pub(crate) fn select(view: &View, edit: &Edit, folder: &str, paths: &[String]) -> Result<ObjectId, Error> {
    if paths.is_empty() {
        return Ok(edit.to.clone());
    }
    let (changed, mut chosen) = (entries(&view.repository, edit)?, BTreeMap::new());
    for typed in paths {
        let wanted = from_top(folder, typed).ok_or_else(|| Error::Unchanged(typed.clone()))?;
        let mut inside =
            changed.range(wanted.clone()..).take_while(|(path, _)| path.starts_with(&wanted)).peekable();
        inside.peek().ok_or_else(|| Error::Unchanged(typed.clone()))?;
        chosen.extend(inside.map(|(path, entry)| (path.clone(), entry.clone())));
    }
    view.amend(&edit.from, chosen)
}

/// None if the path leads out of the top.
fn from_top(folder: &str, path: &str) -> Option<PathBuf> {
    let mut resolved = PathBuf::from(folder);
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => resolved.push(name),
            Component::ParentDir => resolved.pop().then_some(())?,
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(resolved)
}
