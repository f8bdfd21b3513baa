//! Turning a folder's files from one tree into another, once it is known that nothing is in the way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::Access;
use troupe_protocol::workspace::ObjectId;

use crate::{
    Error,
    error::At,
    git::{as_path, fields, joined},
    listing::{is_folder, parents, stays_inside},
    snapshot::View,
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    Add,
    Delete,
    /// Its content alone.
    Edit,
    /// Its mode or its kind.
    Replace,
}

/// The view's index holds `from`.
pub(crate) struct Plan<'a> {
    view: &'a View,
    from: &'a ObjectId,
    to: &'a ObjectId,
    changes: BTreeMap<PathBuf, Change>,
}

impl<'a> Plan<'a> {
    pub(crate) fn between(view: &'a View, from: &'a ObjectId, to: &'a ObjectId) -> Result<Self, Error> {
        let listed = view.repository.run(&["diff-tree", "-r", "-z", from.as_str(), to.as_str()]).bytes()?;
        let mut items = fields(&listed);
        let mut changes = BTreeMap::new();
        // `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, then the path.
        while let Some((line, path)) = items.next().zip(items.next().map(as_path)) {
            let mut modes = line[1..].split(|&byte| byte == b' ');
            let (old, new) = (modes.next().unwrap_or_default(), modes.next().unwrap_or_default());
            let is_hidden = view.hidden.as_ref().is_some_and(|hidden| path.starts_with(hidden));
            if !stays_inside(path) || is_hidden || new == b"160000" {
                return Err(Error::invalid("file to merge", path.to_string_lossy()));
            }
            let change = match (old, new) {
                (b"000000", _) => Change::Add,
                (_, b"000000") => Change::Delete,
                _ if old == new && old != b"120000" => Change::Edit,
                _ => Change::Replace,
            };
            changes.insert(path.to_owned(), change);
        }
        Ok(Self { view, from, to, changes })
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.changes.keys().map(PathBuf::as_path)
    }

    fn paths_to(&self, change: Change) -> impl Iterator<Item = &Path> {
        self.paths().filter(move |path| self.changes.get(*path) == Some(&change))
    }

    /// What the trees do not hold, such as ignored files, and new files would destroy.
    pub(crate) fn obstacles(&self) -> BTreeSet<&Path> {
        let top = &self.view.top;
        let obstacle = |path| {
            let not_a_folder = parents(path).filter(|parent| !is_folder(&top.join(parent))).last();
            Some(not_a_folder.unwrap_or(path)).filter(|path| !self.will_be_clear(path))
        };
        self.paths_to(Change::Add).filter_map(obstacle).collect()
    }

    fn will_be_clear(&self, path: &Path) -> bool {
        let whole = self.view.top.join(path);
        match fs::symlink_metadata(&whole) {
            Ok(found) if found.is_dir() => fs::read_dir(&whole).is_ok_and(|mut entries| {
                entries
                    .all(|entry| entry.is_ok_and(|entry| self.will_be_clear(&path.join(entry.file_name()))))
            }),
            Ok(_) => self.changes.get(path) == Some(&Change::Delete),
            Err(_) => true,
        }
    }

    /// Git removes the folders that it empties, except `cwd`.
    pub(crate) fn carry_out(&self, cwd: &Path) -> Result<(), Error> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let top = &self.view.top;
        let folders: BTreeSet<PathBuf> = self
            .paths()
            .map(|path| parents(path).map(|parent| top.join(parent)).find(|folder| is_folder(folder)))
            .map(|folder| folder.unwrap_or_else(|| top.clone()))
            .collect();
        for folder in &folders {
            rustix::fs::access(folder, Access::WRITE_OK).map_err(Into::into).at(folder)?;
        }
        // Git writes a file anew, which would open a private one to everybody.
        let permissions: Vec<(PathBuf, u32)> = self
            .paths_to(Change::Edit)
            .filter_map(|path| Some((top.join(path), top.join(path).metadata().ok()?.permissions().mode())))
            .collect();

        let switch = |options: &[&str]| {
            let arguments = [&["read-tree", "-m", "-u"], options, &[self.from.as_str(), self.to.as_str()]];
            self.view.run(&arguments.concat()).within(cwd).done()
        };
        // This refuses a file that was edited since the snapshot, which an undo would destroy.
        switch(&["--dry-run"])?;
        let switched = switch(&[]).inspect_err(|_| self.undo());
        for (path, mode) in permissions {
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode));
        }
        switched
    }

    /// After a write has failed halfway, say on a full disk.
    fn undo(&self) {
        let top = &self.view.top;
        for path in self.paths_to(Change::Add) {
            if parents(path).all(|parent| is_folder(&top.join(parent))) {
                let _ = fs::remove_file(top.join(path));
            }
        }
        let old = joined(self.paths().filter(|path| self.changes.get(*path) != Some(&Change::Add)));
        self.view.forget();
        let restore = || {
            self.view.run(&["read-tree", self.from.as_str()]).done()?;
            self.view.run(&["checkout-index", "--force", "-z", "--stdin"]).input(old).done()
        };
        if let Err(error) = restore() {
            let store = self.view.repository.path.display();
            tracing::error!("cannot undo a merge: {error}. The files before it are {} in {store}", self.from);
        }
    }
}
