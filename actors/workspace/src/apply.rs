//! Applies the difference between two git trees to a folder. Each file is replaced atomically, by a rename.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink},
    path::{Path, PathBuf},
};

use rustix::fs::Access;
use troupe_protocol::workspace::ObjectId;

use crate::{
    Error,
    error::At,
    git::{as_path, fields, joined},
    listing::{is_folder, parents, stays_inside},
    modes::Modes,
    view::View,
};

/// A file's new version is first written beside it under this prefix, because a rename cannot cross disks.
const TEMP_PREFIX: &str = ".troupe-merge-";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    Add,
    Delete,
    Replace,
}

pub(crate) struct Plan<'a> {
    view: &'a View,
    to: &'a ObjectId,
    changes: BTreeMap<PathBuf, Change>,
}

impl<'a> Plan<'a> {
    pub(crate) fn between(view: &'a View, from: &ObjectId, to: &'a ObjectId) -> Result<Self, Error> {
        let listed = view.repository.run(&["diff-tree", "-r", "-z", from.as_str(), to.as_str()]).bytes()?;
        let mut items = fields(&listed);
        let mut changes = BTreeMap::new();
        // `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, then the path.
        while let Some((line, path)) = items.next().zip(items.next().map(as_path)) {
            let mut modes = line[1..].split(|&byte| byte == b' ');
            let (old, new) = (modes.next().unwrap_or_default(), modes.next().unwrap_or_default());
            if !stays_inside(path) || view.is_hidden(path) || new == b"160000" {
                return Err(Error::invalid("file to merge", path.to_string_lossy()));
            }
            let change = match (old, new) {
                (b"000000", _) => Change::Add,
                (_, b"000000") => Change::Delete,
                _ => Change::Replace,
            };
            changes.insert(path.to_owned(), change);
        }
        Ok(Self { view, to, changes })
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.changes.keys().map(PathBuf::as_path)
    }

    /// Drops the paths that `other` also changes, and the new files whose place is taken.
    pub(crate) fn exclude(&mut self, other: &Plan<'_>) {
        self.changes.retain(|path, _| !other.changes.contains_key(path));
        let obstacles: BTreeSet<PathBuf> = self.obstacles().into_iter().map(Path::to_owned).collect();
        self.changes.retain(|path, _| !path.ancestors().any(|step| obstacles.contains(step)));
    }

    fn paths_to(&self, wanted: impl Fn(Change) -> bool) -> impl Iterator<Item = &Path> {
        self.changes.iter().filter(move |(_, change)| wanted(**change)).map(|(path, _)| path.as_path())
    }

    /// Existing paths that git does not track, such as ignored files, and that new files would overwrite.
    pub(crate) fn obstacles(&self) -> BTreeSet<&Path> {
        let top = &self.view.top;
        let obstacle = |path| {
            let not_a_folder = parents(path).filter(|parent| !is_folder(&top.join(parent))).last();
            Some(not_a_folder.unwrap_or(path)).filter(|path| !self.will_be_clear(path))
        };
        self.paths_to(|change| change == Change::Add).filter_map(obstacle).collect()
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

    /// The deepest existing folder on the way to `path`, without following links.
    fn folder_of(&self, path: &Path) -> PathBuf {
        let mut folder = self.view.top.clone();
        for name in path.parent().unwrap_or(path) {
            if !is_folder(&folder.join(name)) {
                break;
            }
            folder.push(name);
        }
        folder
    }

    /// Writes all new versions to temporary files first, so a full disk changes nothing. Removes the folders
    /// that become empty, except `cwd`. The view's index must be up to date.
    pub(crate) fn apply(&self, cwd: &Path, modes: &Modes) -> Result<(), Error> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let top = &self.view.top;
        let folders: BTreeSet<PathBuf> = self.paths().map(|path| self.folder_of(path)).collect();
        for folder in &folders {
            rustix::fs::access(folder, Access::WRITE_OK).map_err(Into::into).at(folder)?;
        }
        let temp_files = self.write_temp_files(modes)?;
        let edited = self.view.run(&["diff-files", "--name-only", "-z"]).bytes()?;
        let edited = fields(&edited).map(as_path).filter(|path| self.changes.contains_key(*path));
        if let Some(path) = edited.chain(self.obstacles()).next() {
            return Err(Error::Edited(top.join(path)));
        }

        for path in self.paths_to(|change| change == Change::Delete) {
            fs::remove_file(top.join(path)).at(&top.join(path))?;
        }
        for (path, temp_file) in temp_files {
            let target = top.join(path);
            if is_folder(&target) {
                remove_empty_folders(&target).at(&target)?;
            }
            for folder in parents(path)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .filter(|folder| !is_folder(&top.join(folder)))
            {
                let mode = modes.get(folder).map_or(0o777, |mode| mode | 0o700);
                fs::DirBuilder::new().mode(mode).create(top.join(folder)).at(&target)?;
            }
            fs::rename(temp_file, &target).at(&target)?;
        }
        for path in self.paths_to(|change| change == Change::Delete) {
            let mut emptied = parents(path).map(|parent| top.join(parent));
            // A parent may now be a symlink, which must not be followed.
            if parents(path).all(|parent| !top.join(parent).is_symlink()) {
                emptied.all(|folder| folder != cwd && fs::remove_dir(folder).is_ok());
            }
        }
        let changed: BTreeSet<PathBuf> = self.paths().map(|path| self.folder_of(path)).collect();
        for folder in changed.union(&folders) {
            // Best effort: a folder may be gone or unreadable.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }

    fn write_temp_files(&self, modes: &Modes) -> Result<Vec<(&Path, PathBuf)>, Error> {
        let repository = &self.view.repository;
        let staging = repository.path.join("merging");
        let _ = fs::remove_dir_all(&staging);
        let files = staging.join("files");
        fs::create_dir_all(&files).at(&files)?;
        let git = |arguments: &[&str]| {
            let run = repository.run(arguments).within(&files).env("GIT_WORK_TREE", &files);
            run.env("GIT_INDEX_FILE", staging.join("index"))
        };
        let written = || self.paths_to(|change| change != Change::Delete);
        let write = || {
            git(&["read-tree", self.to.as_str()]).done()?;
            git(&["checkout-index", "-z", "--stdin"]).input(joined(written())).done()?;
            let temp_file = |(number, path)| {
                let temp_file = self.folder_of(path).join(format!("{TEMP_PREFIX}{number}"));
                let target = self.view.top.join(path);
                copy_for(&files.join(path), &temp_file, &target, modes.get(path).copied())
                    .at(&target)
                    .map(|()| (path, temp_file))
            };
            written().enumerate().map(temp_file).collect()
        };
        let temp_files = write();
        let _ = fs::remove_dir_all(&staging);
        temp_files
    }

    /// Removes the temporary files that a failed or killed [`Self::apply`] left behind.
    pub(crate) fn remove_temp_files(&self) {
        let top = &self.view.top;
        let innermost: BTreeSet<PathBuf> = self.paths().map(|path| self.folder_of(path)).collect();
        let folders: BTreeSet<&Path> = innermost
            .iter()
            .flat_map(|folder| folder.ancestors().take_while(|step| step.starts_with(top)))
            .collect();
        for entry in folders.into_iter().flat_map(fs::read_dir).flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(TEMP_PREFIX.as_bytes()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// Copies and syncs `source`, with the owner and mode that `target` has or last had. Only the executable bits come from `source`.
fn copy_for(source: &Path, copy: &Path, target: &Path, private_mode: Option<u32>) -> io::Result<()> {
    let new = fs::symlink_metadata(source)?;
    if new.is_symlink() {
        return symlink(fs::read_link(source)?, copy);
    }
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(copy)?;
    io::copy(&mut File::open(source)?, &mut file)?;
    let mut mode = private_mode.map_or(new.mode(), |mode| mode & 0o666 | new.mode() & 0o100);
    if let Some(old) = fs::symlink_metadata(target).ok().filter(fs::Metadata::is_file) {
        // Only root may change the owner, so fall back to changing just the group.
        let _ =
            fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
        mode = match (old.mode() & 0o100 != 0, new.mode() & 0o100 != 0) {
            (false, true) => old.mode() | (old.mode() & 0o444) >> 2,
            (true, false) => old.mode() & !0o111,
            _ => old.mode(),
        };
    }
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    file.sync_all()
}

/// Fails if the tree holds anything but folders.
fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if is_folder(&path) {
            remove_empty_folders(&path)?;
        }
    }
    fs::remove_dir(folder)
}
