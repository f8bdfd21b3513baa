//! An agent's own copy of a project: a git repository that borrows its objects from a store.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use troupe_protocol::{
    agent::{PathList, WorktreeSpec},
    changes::Diff,
    workspace::{Changes, Edit, ObjectId, Wanted},
};

use crate::{
    Error, Git, ObjectStores, diff,
    error::At,
    git::{self, Repository, lines, object_format},
    ignored, listing, pack,
    view::{self, View},
};

/// The commit of the files as they were checked out or last merged.
const BASE: &str = "refs/troupe/base";
/// The commit of the files as they were checked out.
pub(crate) const START: &str = "refs/troupe/start";
/// A file in the side repository, with the commit of the files as they were last put on a branch.
const BRANCHED: &str = "branched";
/// A second repository over the same objects, so that the agent's own index and settings cannot affect a merge.
/// It also holds the files `store` and `folder`.
const SIDE: &str = ".git/troupe";
const ALTERNATES: &str = "objects/info/alternates";

pub struct Worktree {
    pub(crate) own: Repository,
    pub(crate) view: View,
}

impl Worktree {
    /// Creates `top` atomically. Does nothing if it exists.
    pub fn check_out(
        object_stores: &ObjectStores,
        git: &Git,
        spec: &WorktreeSpec,
        top: &Path,
    ) -> Result<(), Error> {
        if !listing::stays_inside(Path::new(&spec.folder)) {
            return Err(Error::invalid("folder of a worktree", &spec.folder));
        }
        let commit = git::id(&spec.commit)?;
        let head = spec.head.as_deref().map(git::id).transpose()?;
        let lock = top.with_extension("lock");
        let _lock = view::lock(&lock)?;
        if !top.exists() {
            let store = object_stores.store(git, &spec.store, &commit)?;
            if !store.has(&commit) {
                return Err(Error::Missing(spec.commit.clone()));
            }
            let partial = top.with_extension("partial");
            let _ = fs::remove_dir_all(&partial);
            let head = head.filter(|head| store.has(head));
            Self::at(git, &partial)
                .fill(&store.repository, spec, &commit, head.as_ref().unwrap_or(&commit))
                .and_then(|()| fs::rename(&partial, top).at(top))
                .inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
        }
        // Safe to remove: anyone who takes a new lock finds that `top` exists.
        let _ = fs::remove_file(&lock);
        Ok(())
    }

    /// The paths that a killed [`Self::check_out`] may leave behind.
    pub fn leftover_paths(top: &Path) -> [PathBuf; 3] {
        [top.to_owned(), top.with_extension("lock"), top.with_extension("partial")]
    }

    /// Whether `top` was made by [`Self::check_out`], here or on another node.
    pub fn exists(top: &Path) -> bool {
        store_of(top).is_some()
    }

    pub fn open(git: &Git, top: &Path) -> Self {
        Self::at(&git.for_folder(top), top)
    }

    /// For a sandboxed family, uses its store in place of the side repository. The agent can edit the side
    /// repository's settings, and could add a filter there that runs a program.
    pub fn open_in(object_stores: &ObjectStores, git: &Git, top: &Path) -> Result<Self, Error> {
        let mut worktree = Self::open(git, top);
        if let Some(store) = object_stores.reserved_name(object_format(&worktree.base()?)) {
            worktree.view.repository.path = object_stores.path(&store)?;
        }
        Ok(worktree)
    }

    fn at(git: &Git, top: &Path) -> Self {
        let own = Repository::new(git, top.join(".git"));
        let side =
            Repository { objects: Some(own.path.join("objects")), ..Repository::new(git, top.join(SIDE)) };
        let view =
            View { index: side.path.join("index"), repository: side, top: top.to_owned(), hidden: None };
        Self { own, view }
    }

    fn fill(
        &self,
        store: &Repository,
        spec: &WorktreeSpec,
        commit: &ObjectId,
        head: &ObjectId,
    ) -> Result<(), Error> {
        let (git, top, side) = (&self.own.git, &self.view.top, &self.view.repository.path);
        let write = |path: PathBuf, bytes: &[u8]| fs::write(&path, bytes).at(&path);
        let format = object_format(commit);
        fs::create_dir(top).at(top)?;
        git.run(top, &["init", "--quiet", "--template=", "--initial-branch=work", "--object-format", format])
            .done()?;
        write(self.own.path.join(ALTERNATES), store.path.join("objects").as_os_str().as_bytes())?;
        let shallow = store.shallow();
        if !shallow.is_empty() {
            write(self.own.path.join("shallow"), lines(&shallow).as_bytes())?;
        }
        let base = git::id(spec.base.as_ref().unwrap_or(&spec.commit))?;
        let refs = format!("update refs/heads/work {head}\nupdate {BASE} {base}\nupdate {START} {base}\n");
        self.own.run(&["update-ref", "--stdin"]).input(refs).done()?;
        self.own.run(&["read-tree", "HEAD"]).done()?;
        // Lets the agent commit on a machine with no git identity.
        if git.user_settings(top, r"^user\.email$").is_empty() {
            self.own.run(&["config", "user.name", "Troupe"]).done()?;
            self.own.run(&["config", "user.email", "troupe@localhost"]).done()?;
        }

        view::init_verbatim(git, side, format)?;
        write(side.join("store"), spec.store.as_bytes())?;
        write(side.join("folder"), spec.folder.as_bytes())?;
        self.view.run(&["read-tree", "--reset", "-u", commit.as_str()]).done()?;
        if let Some(included) = &spec.included {
            ignored::check_out(&self.view, &self.own, &git::id(included)?)?;
        }

        // The working folder is not in the tree if it has no files.
        let mut folder = top.clone();
        for name in Path::new(&spec.folder) {
            folder.push(name);
            if !listing::is_folder(&folder) {
                fs::create_dir(&folder).map_err(|_| Error::invalid("folder of a worktree", &spec.folder))?;
            }
        }
        Ok(())
    }

    /// Commits the files as they are now, regardless of what the agent has committed or staged. With `paths`, only the
    /// changes in those count.
    pub fn changes(&self, paths: &[String]) -> Result<Changes, Error> {
        let _lock = self.lock()?;
        let (base, file) = (self.base()?, self.view.top.join(SIDE).join("folder"));
        let folder = fs::read_to_string(&file).at(&file)?;
        let all = Edit { to: self.view.commit_since(&base)?, from: base };
        Ok(Changes {
            now: diff::select(&self.view, &all, &folder, paths)?,
            base: all.from,
            folder,
            spawned_in: None,
        })
    }

    /// The files that a merge would change, relative to the top. None wait if the work is all on a branch.
    pub fn changed_paths(&self) -> Result<PathList, Error> {
        let edit = self.edit()?;
        if fs::read_to_string(self.view.top.join(SIDE).join(BRANCHED))
            .is_ok_and(|commit| commit == edit.to.as_str())
        {
            return Ok(PathList::default());
        }
        let changed = diff::entries(&self.view.repository, &edit)?;
        Ok(changed.keys().map(|path| path.to_string_lossy().into_owned()).collect())
    }

    pub fn mark_branched(&self) -> Result<(), Error> {
        let file = self.view.top.join(SIDE).join(BRANCHED);
        fs::write(&file, self.edit()?.to.as_str()).at(&file)
    }

    /// Writes the whole of the changes, binary files too. Returns false if there are none.
    pub fn write_patch(&self, target: &mut File) -> Result<bool, Error> {
        let Edit { from, to } = self.edit()?;
        self.view.write_patch(&from, &to, target)
    }

    /// Writes the stashes and the commits on other branches, as `git am` takes them. Returns false if there
    /// are none.
    pub fn write_other_commits(&self, target: &mut File) -> Result<bool, Error> {
        // This fails where there is no stash.
        let stashes = self.own.run(&["rev-list", "--walk-reflogs", "refs/stash"]).bytes().unwrap_or_default();
        let form = ["--format=email", "--patch", "--binary", "--diff-merges=first-parent", "--reverse"];
        let plain = ["--no-ext-diff", "--no-textconv", "--no-color", "--no-show-signature", "--root"];
        let commits = ["--ignore-missing", "--branches", "--tags", "--stdin", "--not", "HEAD", BASE];
        let log = self.own.run(&[&["log"], &form[..], &plain, &commits].concat());
        log.input(stashes).write_to(target, u64::MAX)?.success()?;
        Ok(target.metadata().at(&self.own.path)?.len() > 0)
    }

    pub fn diff(&self) -> Result<Diff, Error> {
        diff::of(&self.view.repository, &[self.edit()?])
    }

    /// Writes the pack that a store has asked for, to get the commits of [`Self::changes`].
    pub fn export(&self, wanted: &Wanted, target: &Path) -> Result<(), Error> {
        pack::write(&self.own, wanted, &[], target)
    }

    /// Takes in a store's pack, so that a commit from it can become the base.
    pub fn import(&self, pack: &Path) -> Result<(), Error> {
        self.own.run(&["index-pack", "--stdin"]).input_file(pack::open(pack)?.1).done()
    }

    /// Makes these changes the base of the next merge, unless another merge has already moved the base.
    pub fn mark_merged(&self, changes: &Changes) -> Result<(), Error> {
        let _lock = self.lock()?;
        if self.base()? != changes.base {
            return Ok(());
        }
        // Only Troupe writes this ref, so a lock file here was left by a crash.
        let _ = fs::remove_file(self.own.path.join(BASE).with_extension("lock"));
        self.own.run(&["update-ref", BASE, changes.now.as_str()]).done()
    }

    /// Copies in what it borrows from the store, so that the folder works wherever it is taken.
    pub fn detach(&self) -> Result<(), Error> {
        let _lock = self.lock()?;
        let alternates = self.own.path.join(ALTERNATES);
        if alternates.exists() {
            self.own.run(&["repack", "-a", "-d", "-q"]).done()?;
            self.view.remove_index();
            fs::remove_file(&alternates).at(&alternates)?;
        }
        Ok(())
    }

    /// Points `top` at its store in this home, after the home has moved. It follows no link, since the agent may
    /// have laid one.
    pub fn relink(object_stores: &ObjectStores, top: &Path) -> Result<(), Error> {
        let alternates = top.join(".git").join(ALTERNATES);
        let resolved = top.parent().and_then(|session| session.canonicalize().ok()).zip(top.file_name());
        let is_plain = resolved
            .map(|(session, name)| session.join(name).join(".git").join(ALTERNATES))
            .is_some_and(|expected| alternates.canonicalize().is_ok_and(|found| found == expected));
        if !(is_plain && Self::exists(top)) {
            return Ok(());
        }

        let old = PathBuf::from(fs::read_to_string(&alternates).at(&alternates)?);
        let name = old.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap_or_default();
        fs::write(&alternates, object_stores.path(name)?.join("objects").as_os_str().as_bytes())
            .at(&alternates)
    }

    /// The ignored paths that a copy can leave out. A wholly ignored folder is listed in place of its files.
    pub fn ignored(&self) -> Result<HashSet<PathBuf>, Error> {
        let top = &self.view.top;
        let list = |arguments: &[&str]| self.own.run(arguments).within(top).env("GIT_WORK_TREE", top).bytes();
        let mut needed: BTreeSet<PathBuf> = ignored::named_for_inclusion(top, list)?;
        needed.extend(listing::of_commit(&self.own, &self.base()?)?);
        let listed = list(listing::LIST_IGNORED)?;
        let paths = git::fields(&listed).map(git::as_path).filter(|path| !ignored::holds_any(&needed, path));
        Ok(paths.map(Path::to_owned).collect())
    }

    fn edit(&self) -> Result<Edit, Error> {
        self.changes(&[]).map(|changes| Edit { from: changes.base, to: changes.now })
    }

    pub fn base(&self) -> Result<ObjectId, Error> {
        self.own.run(&["rev-parse", "--verify", BASE]).id()
    }

    pub(crate) fn lock(&self) -> Result<File, Error> {
        view::lock(&self.view.top.join(SIDE).join("lock"))
    }
}

/// The store that `top` was checked out from, if it is a worktree.
pub(crate) fn store_of(top: &Path) -> Option<String> {
    fs::read_to_string(top.join(SIDE).join("store")).ok()
}

/// The files of the base commit, if `top` is a worktree.
pub(crate) fn base_paths(git: &Git, top: &Path) -> Vec<PathBuf> {
    let worktree = Worktree::exists(top).then(|| Worktree::at(git, top));
    let given = worktree.and_then(|worktree| listing::of_commit(&worktree.own, &worktree.base().ok()?).ok());
    given.unwrap_or_default()
}
