//! Finds, creates and garbage-collects a node's object stores.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use data_encoding::HEXLOWER;
use tempfile::TempPath;
use troupe_protocol::{AgentId, workspace::ObjectId};

use crate::{
    Error, Git, MergeIntent, Store,
    error::At,
    git::{Repository, lines, object_format},
    view,
};

/// The folder's name carries the version of its layout.
const FOLDER: &str = "stores/v1";
const NAME_BYTES: usize = 12;
pub(crate) const CHECKPOINTS: &str = "checkpoints";
/// A sandboxed family's stores: what each is named for, and its hash algorithm.
const RESERVED: [(&str, &str); 3] = [(CHECKPOINTS, "sha1"), ("sha1", "sha1"), ("sha256", "sha256")];
/// A folder in each store of checkpoints, with a list of commits for each agent.
const NEEDED: &str = "needed";
/// A folder in each store, with an empty file for each agent that needs the store.
const USERS: &str = "users";
/// A file in each store, whose modification time is the store's last use.
const USED: &str = "used";

#[derive(Debug, Clone)]
pub struct ObjectStores {
    pub(crate) home: PathBuf,
    folder: PathBuf,
    /// Set if these are the private stores of a sandboxed family.
    pub(crate) family: Option<AgentId>,
}

impl ObjectStores {
    pub fn new(home: &Path) -> Self {
        Self { home: home.to_owned(), folder: home.join(FOLDER), family: None }
    }

    /// Gives a sandboxed family private stores. The store that its files name cannot be trusted.
    pub fn reserved_for(&self, family: AgentId) -> Self {
        Self { family: Some(family), ..self.clone() }
    }

    /// Where the family's stores are, or will be.
    pub fn reserved_stores(&self) -> Vec<PathBuf> {
        RESERVED.iter().filter_map(|(kind, _)| Some(self.folder.join(self.reserved_name(kind)?))).collect()
    }

    /// Creates the family's stores. Returns the paths in the home that a [`crate::Project`] will write to.
    pub fn prepare_reserved(&self, git: &Git) -> Result<Vec<PathBuf>, Error> {
        for (kind, format) in RESERVED {
            self.reserved_name(kind).map(|name| self.open(git, &name, format)).transpose()?;
        }
        Ok([self.reserved_stores(), vec![self.lock_file()]].concat())
    }

    pub(crate) fn reserved_name(&self, kind: &str) -> Option<String> {
        self.family.map(|family| name_for(format!("family {family} {kind}").as_bytes()))
    }

    /// Opens or creates a store with the hash algorithm of `for_commit`.
    pub fn store(&self, git: &Git, name: &str, for_commit: &ObjectId) -> Result<Store, Error> {
        self.open(git, name, object_format(for_commit))
    }

    pub(crate) fn open(&self, git: &Git, name: &str, format: &str) -> Result<Store, Error> {
        let path = self.path(name)?;
        let _lock = self.lock()?;
        if !path.exists() {
            let partial = tempfile::tempdir_in(&self.folder).at(&self.folder)?;
            view::init_verbatim(git, partial.path(), format)?;
            for file in ["HEAD", "config", "info/attributes"] {
                File::open(partial.path().join(file)).and_then(|file| file.sync_all()).at(partial.path())?;
            }
            fs::rename(partial.path(), &path).at(&path)?;
            File::open(&self.folder).and_then(|folder| folder.sync_all()).at(&self.folder)?;
        }
        File::create(path.join(USED)).and_then(|file| file.set_modified(SystemTime::now())).at(&path)?;
        Ok(Store { name: name.to_owned(), repository: Repository::new(git, path) })
    }

    /// Keeps a store for as long as this agent exists.
    pub fn claim(&self, store: &str, agent: AgentId) -> Result<(), Error> {
        let users = self.path(store)?.join(USERS);
        let _ = fs::create_dir(&users);
        File::create(users.join(agent.to_string())).map(drop).at(&users)
    }

    /// Keeps a store of checkpoints, and in it these commits for this agent.
    pub fn retain(&self, store: &str, agent: AgentId, commits: &[ObjectId]) -> Result<(), Error> {
        self.claim(store, agent)?;
        let folder = self.path(store)?.join(NEEDED);
        let _ = fs::create_dir(&folder);
        // A rename, so that a list is never read half written.
        let draft = folder.join(format!("{agent}.partial"));
        fs::write(&draft, lines(commits))
            .and_then(|()| fs::rename(&draft, folder.join(agent.to_string())))
            .at(&folder)
    }

    /// Removes the checkpoints that no agent of this node has needed for `idle`.
    pub fn prune(&self, git: &Git, idle: Duration, is_here: impl Fn(AgentId) -> bool) -> Result<(), Error> {
        for store in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let Ok(lists) = fs::read_dir(store.path().join(NEEDED)) else { continue };
            let mut needed = HashSet::new();
            for list in lists.flatten() {
                if list.file_name().to_str().and_then(|name| name.parse().ok()).is_some_and(&is_here) {
                    needed.extend(
                        fs::read_to_string(list.path()).at(&list.path())?.lines().filter_map(ObjectId::parse),
                    );
                }
            }
            let name = store.file_name().to_string_lossy().into_owned();
            Store { name, repository: Repository::new(git, store.path()) }.prune(&needed, idle)?;
        }
        Ok(())
    }

    /// A temporary file for a pack that is being sent or received.
    pub fn scratch(&self) -> Result<TempPath, Error> {
        self.create()?;
        let folder = self.reserved_stores().pop().unwrap_or_else(|| self.folder.clone());
        Ok(tempfile::NamedTempFile::new_in(&folder).at(&folder)?.into_temp_path())
    }

    /// Removes unclaimed stores, and files left by crashes, once they have been unused for `idle`.
    pub fn sweep(&self, idle: Duration, exists: impl Fn(AgentId) -> bool) -> Result<(), Error> {
        if !self.folder.exists() {
            return Ok(());
        }
        let is_idle = |path: &Path| {
            let used =
                path.join(USED).metadata().or_else(|_| path.metadata()).and_then(|file| file.modified());
            used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age >= idle))
        };
        let is_claimed = |path: &Path| {
            let users = fs::read_dir(path.join(USERS)).into_iter().flatten().flatten();
            users.filter_map(|user| user.file_name().to_str()?.parse().ok()).any(&exists)
        };
        // Renames are atomic and quick. The slow deletion happens as `trash` drops, outside the lock.
        let trash = tempfile::tempdir_in(&self.folder).at(&self.folder)?;
        let _lock = self.lock()?;
        for entry in fs::read_dir(&self.folder).at(&self.folder)?.flatten() {
            let path = entry.path();
            if path != trash.path() && is_idle(&path) && !is_claimed(&path) {
                fs::rename(&path, trash.path().join(entry.file_name())).at(&path)?;
            }
        }
        Ok(())
    }

    /// The merges that are in progress, or that a crash interrupted.
    pub fn open_merges(&self) -> Vec<MergeIntent> {
        let stores = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        stores.filter_map(|store| MergeIntent::read(&store.path())).collect()
    }

    /// Where a store is, or would be.
    pub fn path(&self, name: &str) -> Result<PathBuf, Error> {
        match HEXLOWER.decode(name.as_bytes()) {
            Ok(bytes) if bytes.len() == NAME_BYTES => Ok(self.folder.join(name)),
            _ => Err(Error::invalid("name of a store", name)),
        }
    }

    fn create(&self) -> Result<(), Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).at(&self.folder)
    }

    fn lock(&self) -> Result<File, Error> {
        self.create()?;
        view::lock(&self.lock_file())
    }

    fn lock_file(&self) -> PathBuf {
        self.folder.with_extension("lock")
    }
}

/// A short hash, for use as a file name.
pub(crate) fn name_for(bytes: &[u8]) -> String {
    HEXLOWER.encode(&ring::digest::digest(&ring::digest::SHA256, bytes).as_ref()[..NAME_BYTES])
}
