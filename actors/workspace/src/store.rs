//! One project's git objects on one node. Only a store of checkpoints ever loses any.

use std::{
    cmp::Reverse,
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use troupe_protocol::workspace::{ObjectId, Wanted};

use crate::{
    Error,
    error::At,
    git::{Repository, lines},
    pack, view,
};

/// Holds a ref for each complete commit, named by its id. The file's time is the commit's last use.
const KEPT: &str = "refs/kept";
/// How many recent commits a store reports as already present when it asks for a pack.
const RECENT_COMMITS: usize = 64;
/// Rejects malformed objects, except for harmless faults that are common in real histories.
pub(crate) const STRICT: &str = "--strict=badDate=ignore,badDateOverflow=ignore,badEmail=ignore,badFilemode=ignore,\
    badName=ignore,badTimezone=ignore,missingEmail=ignore,missingNameBeforeEmail=ignore,\
    missingSpaceBeforeDate=ignore,missingSpaceBeforeEmail=ignore,multipleAuthors=ignore,\
    zeroPaddedDate=ignore,zeroPaddedFilemode=ignore,gitmodulesParse=ignore";

#[derive(Debug, Clone)]
pub struct Store {
    pub(crate) name: String,
    pub(crate) repository: Repository,
}

impl Store {
    /// What to ask another repository for, unless all of `commits` are here.
    pub fn lacks(&self, commits: &[ObjectId]) -> Option<Wanted> {
        let commits: Vec<ObjectId> = commits.iter().filter(|commit| !self.has(commit)).cloned().collect();
        (!commits.is_empty()).then(|| Wanted {
            commits,
            have: self.recent(),
            shallow: self.repository.shallow(),
        })
    }

    /// Writes the pack that another store has asked for.
    pub fn export(&self, wanted: &Wanted, target: &Path) -> Result<(), Error> {
        if let Some(missing) = wanted.commits.iter().find(|commit| !self.has(commit)) {
            return Err(Error::Missing(missing.to_string()));
        }
        pack::write(&self.repository, wanted, &self.repository.shallow(), target)
    }

    /// Checks the pack that answers `wanted`, and keeps it durably.
    pub fn import(&self, wanted: &Wanted, pack: &Path) -> Result<(), Error> {
        let _lock = self.lock()?;
        self.import_locked(wanted, pack)
    }

    pub(crate) fn import_locked(&self, wanted: &Wanted, pack: &Path) -> Result<(), Error> {
        if self.lacks(&wanted.commits).is_none() {
            return Ok(());
        }
        let (boundary, file) = pack::open(pack)?;
        self.end_history_at(boundary)?;
        self.repository.run(&["index-pack", "--stdin", STRICT]).input_file(file).done()?;
        let commits: String = wanted.commits.iter().map(|commit| format!("{commit}^{{commit}}\n")).collect();
        let whole = self.repository.run(&["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"]);
        whole.input(commits).done()?;
        wanted.commits.iter().try_for_each(|commit| self.keep(commit))
    }

    /// Also marks the commit as recently used.
    pub(crate) fn has(&self, commit: &ObjectId) -> bool {
        File::open(self.kept().join(commit.as_str()))
            .and_then(|file| file.set_modified(SystemTime::now()))
            .is_ok()
    }

    pub(crate) fn keep(&self, commit: &ObjectId) -> Result<(), Error> {
        if self.has(commit) {
            return Ok(());
        }
        self.replace(&self.kept().join(commit.as_str()), &lines([commit]))
    }

    /// Removes the commits that are not `needed` and have been unused for `idle`, with their objects.
    pub(crate) fn prune(&self, needed: &HashSet<ObjectId>, idle: Duration) -> Result<(), Error> {
        let _lock = self.lock()?;
        let is_idle = |used: SystemTime| used.elapsed().is_ok_and(|age| age >= idle);
        let unused: Vec<_> = self
            .dated()
            .into_iter()
            .filter(|(Reverse(used), commit)| is_idle(*used) && !needed.contains(commit))
            .collect();
        if unused.is_empty() || crate::MergeIntent::read(&self.repository.path).is_some() {
            return Ok(());
        }
        // An index may name objects that are about to go.
        let indexes = fs::read_dir(&self.repository.path).at(&self.repository.path)?.flatten();
        let indexes = indexes
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"index-"))
            .map(|entry| entry.path());
        for path in indexes.chain(unused.iter().map(|(_, commit)| self.kept().join(commit.as_str()))) {
            fs::remove_file(&path).at(&path)?;
        }
        self.repository.run(&["prune"]).done()
    }

    /// Held for every write to the store, and to the files of its project.
    pub(crate) fn lock(&self) -> Result<File, Error> {
        view::lock(&self.repository.path.join("lock"))
    }

    fn kept(&self) -> PathBuf {
        self.repository.path.join(KEPT)
    }

    fn recent(&self) -> Vec<ObjectId> {
        self.dated().into_iter().take(RECENT_COMMITS).map(|(_, commit)| commit).collect()
    }

    /// The kept commits, by their last use.
    fn dated(&self) -> Vec<(Reverse<SystemTime>, ObjectId)> {
        let dated = |entry: fs::DirEntry| {
            let used = entry.metadata().ok()?.modified().ok()?;
            Some((Reverse(used), ObjectId::parse(entry.file_name().to_str()?)?))
        };
        let mut kept: Vec<_> =
            fs::read_dir(self.kept()).into_iter().flatten().flatten().filter_map(dated).collect();
        kept.sort();
        kept
    }

    /// Marks these commits as shallow, except those that are already here with their history.
    fn end_history_at(&self, mut boundary: Vec<ObjectId>) -> Result<(), Error> {
        let mut shallow = self.repository.shallow();
        boundary.retain(|commit| !shallow.contains(commit));
        if boundary.is_empty() {
            return Ok(());
        }
        let held = self.repository.existing_commits(&boundary)?;
        shallow.extend(boundary.into_iter().filter(|commit| !held.contains(commit)));
        if shallow.is_empty() {
            return Ok(());
        }
        self.replace(&self.repository.path.join("shallow"), &lines(&shallow))
    }

    pub(crate) fn replace(&self, path: &Path, text: &str) -> Result<(), Error> {
        let write = || -> io::Result<()> {
            let folder = path.parent().unwrap_or(path);
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.repository.path)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(folder)?.sync_all()
        };
        write().at(path)
    }
}
