//! The folder that an agent works in, and capturing its files.

use std::{
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use troupe_protocol::{
    agent::WorktreeSpec,
    changes::Diff,
    workspace::{Changes, Edit, Location, ObjectId},
};

use crate::{
    Error, Git, HISTORY_BYTES, ObjectStores, Store, diff,
    error::At,
    git::Repository,
    ignored,
    object_stores::{CHECKPOINTS, name_for},
    pack,
    view::View,
    worktree::{self, Worktree},
};

/// The git repository that contains a folder, or just the folder if there is none.
pub struct Project {
    pub(crate) object_stores: ObjectStores,
    pub(crate) store: Store,
    pub(crate) view: View,
    folder: String,
    /// The user's repository.
    pub(crate) origin: Option<Repository>,
}

impl Project {
    pub fn around(object_stores: &ObjectStores, git: &Git, cwd: &Path) -> Result<Self, Error> {
        Self::find(object_stores, git, cwd, |top, origin| {
            let format = match origin {
                Some(origin) => origin.run(&["rev-parse", "--show-object-format"]).text()?,
                None => "sha1".to_owned(),
            };
            let name =
                object_stores.reserved_name(&format).unwrap_or_else(|| store_name(top, origin, &format));
            Ok((name, format))
        })
    }

    /// With a store that no worktree borrows objects from, so that old ones can be removed.
    pub(crate) fn for_checkpoints(
        object_stores: &ObjectStores,
        git: &Git,
        cwd: &Path,
    ) -> Result<Self, Error> {
        Self::find(object_stores, git, cwd, |top, origin| {
            let shared = || name_for(format!("{CHECKPOINTS} {}", store_name(top, origin, "sha1")).as_bytes());
            Ok((object_stores.reserved_name(CHECKPOINTS).unwrap_or_else(shared), "sha1".to_owned()))
        })
    }

    /// The project as it was found before.
    pub(crate) fn at(
        object_stores: &ObjectStores,
        git: &Git,
        cwd: &Path,
        location: &Location,
    ) -> Result<Self, Error> {
        let cwd = cwd.canonicalize().at(cwd)?;
        let top = cwd.ancestors().find(|top| top.join(&location.folder) == cwd);
        let top = top.ok_or_else(|| Error::Misaligned {
            then: location.folder.clone(),
            now: cwd.to_string_lossy().into_owned(),
        })?;
        let store = object_stores.open(&git.for_folder(&cwd), &location.store, "sha1")?;
        Self::new(object_stores, store, top.to_owned(), location.folder.clone(), None)
    }

    /// `choose_store` gives the name and the hash algorithm, for the project's top and repository.
    fn find(
        object_stores: &ObjectStores,
        git: &Git,
        cwd: &Path,
        choose_store: impl FnOnce(&Path, Option<&Repository>) -> Result<(String, String), Error>,
    ) -> Result<Self, Error> {
        let cwd = cwd.canonicalize().at(cwd)?;
        let home = object_stores.home.canonicalize().at(&object_stores.home)?;
        let git = git.for_folder(&cwd);
        let (top, origin) = match discover(&git, &cwd, &home)? {
            Some((top, origin)) => (top, Some(origin)),
            None => (cwd.clone(), None),
        };
        let (name, format) = choose_store(&top, origin.as_ref())?;
        let folder = cwd.strip_prefix(&top).ok().and_then(Path::to_str);
        let folder =
            folder.ok_or_else(|| Error::invalid("working folder", cwd.to_string_lossy()))?.to_owned();
        Self::new(object_stores, object_stores.open(&git, &name, &format)?, top, folder, origin)
    }

    fn new(
        object_stores: &ObjectStores,
        store: Store,
        top: PathBuf,
        folder: String,
        origin: Option<Repository>,
    ) -> Result<Self, Error> {
        let home = object_stores.home.canonicalize().at(&object_stores.home)?;
        let view = View {
            repository: store.repository.clone(),
            index: store.repository.path.join(format!("index-{}", name_for(top.as_os_str().as_bytes()))),
            // Never capture the home: it holds keys, and the stores themselves.
            hidden: home.strip_prefix(&top).ok().map(Path::to_owned),
            top,
        };
        Ok(Self { object_stores: object_stores.clone(), store, view, folder, origin })
    }

    pub fn location(&self) -> Location {
        Location { store: self.store.name.clone(), folder: self.folder.clone() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Puts the tracked, modified and untracked files into the store, with the history behind them.
    pub fn capture(&self) -> Result<WorktreeSpec, Error> {
        self.capture_with_history(HISTORY_BYTES)
    }

    /// For a copy that stands beside this worktree: its merge also takes what waits to be merged here.
    pub fn capture_for_sibling(&self) -> Result<WorktreeSpec, Error> {
        let (spec, top) = (self.capture()?, &self.view.top);
        if !Worktree::exists(top) {
            return Ok(spec);
        }
        let worktree = Worktree::open_in(&self.object_stores, &self.view.repository.git, top)?;
        let (base, _lock) = (worktree.base()?, self.store.lock()?);
        if let Some(wanted) = self.store.lacks(std::slice::from_ref(&base)) {
            let file = self.object_stores.scratch()?;
            worktree.export(&wanted, &file)?;
            self.store.import_locked(&wanted, &file)?;
        }
        self.store.keep(&base)?;
        Ok(WorktreeSpec { base: Some(base.to_string()), ..spec })
    }

    pub(crate) fn capture_with_history(&self, history_bytes: u64) -> Result<WorktreeSpec, Error> {
        let _lock = self.store.lock()?;
        // A worktree keeps the files that it was created with, even if this node's rules ignore them.
        let given = worktree::base_paths(&self.view.repository.git, &self.view.top);
        let files = self.view.files(given)?;
        let head = self.origin.as_ref().and_then(|origin| self.copy_history(origin, history_bytes));
        let commit = self.view.commit(&files)?;
        self.store.keep(&commit)?;
        let (included, left_behind) = ignored::capture(&self.view, &files)?;
        included.iter().try_for_each(|included| self.store.keep(included))?;
        Ok(WorktreeSpec {
            store: self.store.name.clone(),
            commit: commit.to_string(),
            head: head.map(|head| head.to_string()),
            base: None,
            folder: self.folder.clone(),
            source: self.view.top.to_str().map(str::to_owned),
            included: included.map(|included| included.to_string()),
            left_behind,
        })
    }

    /// What has changed since a capture, in `paths` or else anywhere. Both commits are then in the store.
    pub fn changes_since(&self, base: &ObjectId, paths: &[String]) -> Result<Changes, Error> {
        let _lock = self.store.lock()?;
        let all = Edit { from: base.clone(), to: self.view.commit_since(base)? };
        let now = diff::select(&self.view, &all, &self.folder, paths)?;
        self.store.keep(&now)?;
        Ok(Changes { base: all.from, now, folder: self.folder.clone(), spawned_in: None })
    }

    pub fn diff_since(&self, base: &ObjectId) -> Result<Diff, Error> {
        let to = self.changes_since(base, &[])?.now;
        diff::of(&self.store.repository, &[Edit { from: base.clone(), to }])
    }

    /// Writes a patch that creates all its files. Returns false if it has none.
    pub fn write_patch(&self, target: &mut File) -> Result<bool, Error> {
        let _lock = self.store.lock()?;
        let nothing = self.view.with_index("nothing").commit(&Default::default())?;
        self.view.write_patch(&nothing, &self.view.commit(&self.view.files(Vec::new())?)?, target)
    }

    /// Copies the history into the store, or else just the last commit. Returns `HEAD` if either worked.
    fn copy_history(&self, origin: &Repository, history_bytes: u64) -> Option<ObjectId> {
        let git = &origin.git;
        let head = git.run(&self.view.top, &["rev-parse", "--verify", "HEAD^{commit}"]).id().ok()?;
        let Some(wanted) = self.store.lacks(std::slice::from_ref(&head)) else { return Some(head) };
        let copy = |boundary: &[ObjectId]| {
            let file = self.object_stores.scratch()?;
            pack::write(origin, &wanted, boundary, &file)?;
            self.store.import_locked(&wanted, &file)
        };
        let fits = size_of_objects(origin).is_some_and(|bytes| bytes <= history_bytes);
        if !(fits && copy(&origin.shallow()).is_ok())
            && let Err(error) = copy(std::slice::from_ref(&head))
        {
            tracing::warn!("worktrees of {} get no history: {error}", self.view.top.display());
            return None;
        }
        Some(head)
    }

    pub(crate) fn cwd(&self) -> PathBuf {
        self.view.top.join(&self.folder)
    }

    pub(crate) fn relative_to_cwd(&self, path: &Path) -> String {
        let mut way_up = PathBuf::new();
        for folder in Path::new(&self.folder).ancestors() {
            if let Ok(below) = path.strip_prefix(folder) {
                way_up.extend(below);
                break;
            }
            way_up.push("..");
        }
        way_up.to_string_lossy().into_owned()
    }
}

/// A worktree of a worktree uses the same store as its source.
fn store_name(top: &Path, origin: Option<&Repository>, format: &str) -> String {
    worktree::store_of(top).unwrap_or_else(|| {
        let identity = origin.map_or(top, |origin| &origin.path);
        name_for(&[identity.as_os_str().as_bytes(), format.as_bytes()].concat())
    })
}

/// The top folder and the repository that track `cwd`. A repository does not count if it ignores `cwd`, or if
/// `cwd` is in the node's home and the repository is outside it.
pub(crate) fn discover(git: &Git, cwd: &Path, home: &Path) -> Result<Option<(PathBuf, Repository)>, Error> {
    let run = |arguments| git.run(cwd, arguments).env("GIT_CEILING_DIRECTORIES", home);
    let top = match run(&["rev-parse", "--show-toplevel"]).path() {
        Ok(top) => top,
        Err(Error::Git { message, .. }) if message.contains("not a git repository") => return Ok(None),
        Err(error) => return Err(error),
    };
    if top != cwd
        && worktree::store_of(&top).is_none()
        && run(&["check-ignore", "--quiet", "."]).done().is_ok()
    {
        return Ok(None);
    }
    let common = run(&["rev-parse", "--path-format=absolute", "--git-common-dir"]).path()?;
    Ok(Some((top, Repository::new(git, common))))
}

/// Counted from the files, because walking a long history takes minutes.
fn size_of_objects(repository: &Repository) -> Option<u64> {
    let counts = repository.run(&["count-objects", "-v"]).text().ok()?;
    let sizes =
        counts.lines().filter_map(|line| line.strip_prefix("size: ").or(line.strip_prefix("size-pack: ")));
    sizes.map(|kibibytes| kibibytes.parse::<u64>().ok().map(|size| size << 10)).sum()
}
