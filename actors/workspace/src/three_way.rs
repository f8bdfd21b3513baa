//! Three-way merges of commits. They touch no folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use troupe_protocol::workspace::{Edit, ObjectId};

use crate::{
    Error,
    error::At,
    git::{self, as_path, fields, lines},
    view::View,
};

const OUTPUT_BYTES: u64 = 64 << 20;
/// git labels a conflict's sides with the names that it was given for them.
const SIDES: [&str; 2] = ["OURS", "THEIRS"];

pub(crate) struct ThreeWay {
    /// It has markers where text conflicts.
    pub(crate) commit: ObjectId,
    /// Each file's two sides, where it has them, as `MODE ID`.
    conflicts: BTreeMap<PathBuf, [Option<String>; 2]>,
}

/// Makes `edit` on top of `ours`. The caller holds the store's lock.
pub(crate) fn merge(view: &View, ours: &ObjectId, edit: &Edit) -> Result<ThreeWay, Error> {
    if *ours == edit.from {
        return Ok(ThreeWay { commit: edit.to.clone(), conflicts: BTreeMap::new() });
    }
    let repository = &view.repository;
    for (name, side) in SIDES.into_iter().zip([ours, &edit.to]) {
        // Before 2.40, git finds the merge base only through ancestry, so give both sides that parent.
        let commit = repository.commit(&format!("{side}^{{tree}}"), Some(&edit.from))?;
        fs::write(repository.path.join(name), lines([&commit])).at(&repository.path)?;
    }
    let mut output = Vec::new();
    let run = repository.run(&["merge-tree", "--write-tree", "-z", "--no-messages", SIDES[0], SIDES[1]]);
    let exit = run.write_to(&mut output, OUTPUT_BYTES)?;
    let mut items = fields(&output);
    let tree = items.next().map(String::from_utf8_lossy);
    if exit.code != Some(1) || tree.is_none() {
        exit.success()?;
    }
    let mut conflicts: BTreeMap<PathBuf, [Option<String>; 2]> = BTreeMap::new();
    // `MODE ID STAGE<tab>PATH`. Stage 2 is ours, and 3 is theirs.
    for item in items {
        let mut parts = item.splitn(2, |&byte| byte == b'\t');
        let entry = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let sides = conflicts.entry(as_path(parts.next().unwrap_or_default()).to_owned()).or_default();
        match entry.rsplit_once(' ') {
            Some((blob, "2")) => sides[0] = Some(blob.to_owned()),
            Some((blob, "3")) => sides[1] = Some(blob.to_owned()),
            _ => {}
        }
    }
    Ok(ThreeWay { commit: repository.commit(git::id(&tree.unwrap_or_default())?.as_str(), None)?, conflicts })
}

impl ThreeWay {
    /// Where a file conflicts with a folder, git renames it to `NAME~SIDE`. These are the real names.
    pub(crate) fn conflicts(&self) -> Vec<PathBuf> {
        let real = |path: &Path| {
            let renamed = SIDES.iter().find_map(|side| path.to_str()?.strip_suffix(side)?.strip_suffix('~'));
            renamed.map_or(path, Path::new).to_owned()
        };
        let mut paths: Vec<PathBuf> = self.conflicts.keys().map(|path| real(path)).collect();
        paths.dedup();
        paths
    }

    /// A binary file or a link takes no markers, and git keeps only our side. This adds theirs as `NAME~THEIRS`.
    pub(crate) fn with_both_sides(&self, view: &View, ours: &ObjectId) -> Result<ObjectId, Error> {
        let changed =
            crate::diff::entries(&view.repository, &Edit { from: ours.clone(), to: self.commit.clone() })?;
        let unmarked = self.conflicts.iter().filter(|(path, _)| !changed.contains_key(*path));
        let added = unmarked.filter_map(|(path, [ours, theirs])| {
            let mut name = path.clone().into_os_string();
            name.push(format!("~{}", SIDES[1]));
            ours.as_ref().and(theirs.clone()).map(|theirs| (name.into(), theirs))
        });
        view.amend(&self.commit, added.collect())
    }
}
