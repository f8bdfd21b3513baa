//! The folder that an agent works in: capturing its files, and merging a worktree's changes into them.

use std::{
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId,
    agent::WorktreeSpec,
    workspace::{Changes, ObjectId},
};

use crate::{
    Error, Git, HISTORY_BYTES, ObjectStores, Store,
    apply::Plan,
    error::At,
    git::{self, Repository, fields},
    ignored,
    object_stores::name_for,
    pack,
    view::View,
    worktree,
};

const MERGE_OUTPUT_BYTES: u64 = 64 << 20;
/// At most one for each store, because a merge holds the store's lock.
const INTENT_FILE: &str = "merge.json";

/// A record of a merge in progress, so that the merge can be finished after a crash.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MergeIntent {
    /// The agent that asked for the merge. Its sandbox also applies when the merge is finished after a crash.
    pub agent: AgentId,
    pub cwd: PathBuf,
    from: ObjectId,
    to: ObjectId,
}

impl MergeIntent {
    pub(crate) fn read(store: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(store.join(INTENT_FILE)).ok()?).ok()
    }
}

/// The git repository that contains a folder, or just the folder if there is none.
pub struct Project {
    object_stores: ObjectStores,
    store: Store,
    view: View,
    folder: String,
    /// The user's repository. It is only read.
    origin: Option<Repository>,
}

impl Project {
    pub fn around(object_stores: &ObjectStores, git: &Git, cwd: &Path) -> Result<Self, Error> {
        let cwd = cwd.canonicalize().at(cwd)?;
        let home = object_stores.home.canonicalize().at(&object_stores.home)?;
        let git = git.for_folder(&cwd);
        let (top, origin) = match discover(&git, &cwd, &home)? {
            Some((top, origin)) => (top, Some(origin)),
            None => (cwd.clone(), None),
        };
        let format = match &origin {
            Some(origin) => origin.run(&["rev-parse", "--show-object-format"]).text()?,
            None => "sha1".to_owned(),
        };
        // A worktree of a worktree uses the same store as its source.
        let name =
            object_stores.reserved_name(&format).or_else(|| worktree::store_of(&top)).unwrap_or_else(|| {
                let identity = origin.as_ref().map_or(&top, |origin| &origin.path);
                name_for(&[identity.as_os_str().as_bytes(), format.as_bytes()].concat())
            });
        let store = object_stores.open(&git, &name, &format)?;
        let folder = cwd.strip_prefix(&top).ok().and_then(Path::to_str);
        let folder =
            folder.ok_or_else(|| Error::invalid("working folder", cwd.to_string_lossy()))?.to_owned();
        let view = View {
            repository: store.repository.clone(),
            index: store.repository.path.join(format!("index-{}", name_for(top.as_os_str().as_bytes()))),
            // Never capture the home: it holds keys, and the stores themselves.
            hidden: home.strip_prefix(&top).ok().map(Path::to_owned),
            top,
        };
        Ok(Self { object_stores: object_stores.clone(), store, view, folder, origin })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Puts the tracked, modified and untracked files into the store, with the history behind them.
    pub fn capture(&self) -> Result<WorktreeSpec, Error> {
        self.capture_with_history(HISTORY_BYTES)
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
            folder: self.folder.clone(),
            source: self.view.top.to_str().map(str::to_owned),
            included: included.map(|included| included.to_string()),
            left_behind,
        })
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

    /// Merges changes whose two commits are in the store. Returns the paths that it changed, relative to
    /// the working folder. `agent` is the one that asks.
    pub fn merge(&self, changes: &Changes, agent: AgentId) -> Result<Vec<String>, Error> {
        if changes.folder != self.folder {
            return Err(Error::Misaligned { then: changes.folder.clone(), now: self.folder.clone() });
        }
        let _lock = self.store.lock()?;
        let repository = &self.store.repository;
        let ours = self.view.commit_since(&changes.base)?;
        // Before 2.40, git finds the merge base only through ancestry, so give both sides that parent.
        let on_base = |side: &ObjectId| repository.commit(&format!("{side}^{{tree}}"), Some(&changes.base));
        let (left, right) = (on_base(&ours)?, on_base(&changes.now)?);
        let options = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"];
        let mut output = Vec::new();
        let exit = repository
            .run(&[&options[..], &[left.as_str(), right.as_str()]].concat())
            .write_to(&mut output, MERGE_OUTPUT_BYTES)?;
        let mut items = fields(&output).map(String::from_utf8_lossy);
        let tree = items.next();
        if exit.code == Some(1) && tree.is_some() {
            // Where a file conflicts with a folder, git renames it to `NAME~COMMIT`. Report the real name.
            let sides = [format!("~{left}"), format!("~{right}")];
            let real = |path: &str| sides.iter().fold(path.to_owned(), |path, side| path.replace(side, ""));
            let mut paths: Vec<String> =
                items.map(|path| self.relative_to_cwd(Path::new(&real(&path)))).collect();
            paths.dedup();
            return Err(Error::Conflict(paths));
        }
        exit.success()?;
        let merged = git::id(&tree.unwrap_or_default())?;

        let plan = Plan::between(&self.view, &ours, &merged)?;
        let obstacles = plan.obstacles();
        if !obstacles.is_empty() {
            return Err(Error::Conflict(obstacles.iter().map(|path| self.relative_to_cwd(path)).collect()));
        }
        let intent = MergeIntent { agent, cwd: self.cwd(), from: ours, to: merged.clone() };
        let record = serde_json::to_string(&intent).map_err(std::io::Error::other).at(&intent.cwd)?;
        self.store.replace(&self.intent_file(), &record)?;
        let written = plan.apply(&intent.cwd);
        // If the undo fails too, the record stays, and the next start of the node finishes the merge.
        if written.is_ok() || self.apply_unless_edited(&intent.to, &intent.from).is_ok() {
            fs::remove_file(self.intent_file()).at(&self.intent_file())?;
        }
        written.map(|()| plan.paths().map(|path| self.relative_to_cwd(path)).collect())
    }

    /// Finishes a merge that a crash interrupted. A file that was edited since is left for the next merge.
    pub fn finish_merge(&self) -> Result<(), Error> {
        let _lock = self.store.lock()?;
        let intent = MergeIntent::read(&self.store.repository.path).filter(|intent| intent.cwd == self.cwd());
        let Some(MergeIntent { from, to, .. }) = intent else { return Ok(()) };
        // Only one attempt: a retry days later would change the user's files unexpectedly.
        let finished = self.apply_unless_edited(&from, &to);
        fs::remove_file(self.intent_file()).at(&self.intent_file()).and(finished)
    }

    /// Applies the difference between two trees, skipping files that no longer match `from`.
    fn apply_unless_edited(&self, from: &ObjectId, to: &ObjectId) -> Result<(), Error> {
        let mut plan = Plan::between(&self.view, from, to)?;
        plan.remove_temp_files();
        let now = self.view.commit_since(from)?;
        plan.exclude(&Plan::between(&self.view, from, &now)?);
        plan.apply(&self.cwd()).inspect_err(|_| plan.remove_temp_files())
    }

    fn cwd(&self) -> PathBuf {
        self.view.top.join(&self.folder)
    }

    fn intent_file(&self) -> PathBuf {
        self.store.repository.path.join(INTENT_FILE)
    }

    fn relative_to_cwd(&self, path: &Path) -> String {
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
