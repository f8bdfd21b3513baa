//! Commits a folder's files byte for byte, through a private index, so the user's index is untouched.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use troupe_protocol::workspace::ObjectId;

use crate::{
    Error, Git,
    error::At,
    git::{GitCommand, Repository, as_path, fields, joined},
    listing,
};

/// `info/attributes` outranks every `.gitattributes`.
const VERBATIM: &str = "* -text -eol -crlf -filter -ident -working-tree-encoding !merge !diff\n";

/// Makes a bare repository with no line-ending conversion and no filters.
pub(crate) fn init_verbatim(git: &Git, path: &Path, format: &str) -> Result<(), Error> {
    let info = path.join("info");
    fs::create_dir_all(&info).at(&info)?;
    git.run(path, &["init", "--quiet", "--bare", "--template=", "--object-format", format]).done()?;
    fs::write(info.join("attributes"), VERBATIM).at(&info)
}

/// Excludes other threads and processes until the file is dropped.
pub(crate) fn lock(path: &Path) -> Result<File, Error> {
    let file = File::create(path).at(path)?;
    file.lock().at(path).map(|()| file)
}

/// A folder, with the repository and index that it is committed through. The index is kept between commits, so
/// unchanged files are not read again. The caller must hold a lock.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) repository: Repository,
    pub(crate) top: PathBuf,
    pub(crate) index: PathBuf,
    /// A subfolder that is never captured.
    pub(crate) hidden: Option<PathBuf>,
}

impl View {
    pub(crate) fn run(&self, arguments: &[&str]) -> GitCommand {
        let run = self.repository.run(arguments).within(&self.top);
        run.env("GIT_WORK_TREE", &self.top).env("GIT_INDEX_FILE", &self.index)
    }

    /// The same folder with a separate index, for committing another set of its files.
    pub(crate) fn with_index(&self, purpose: &str) -> Self {
        let mut index = self.index.clone().into_os_string();
        index.push(format!("-{purpose}"));
        Self { index: index.into(), ..self.clone() }
    }

    /// The files to capture. The `known` paths are included even if a rule now ignores them.
    pub(crate) fn files(&self, known: Vec<PathBuf>) -> Result<BTreeSet<PathBuf>, Error> {
        let mut paths = listing::candidates(&self.repository, &self.top)?;
        paths.extend(known);
        paths.retain(|path| !self.is_hidden(path));
        listing::existing_files(&self.top, paths)
    }

    pub(crate) fn is_hidden(&self, path: &Path) -> bool {
        self.hidden.as_ref().is_some_and(|hidden| path.starts_with(hidden))
    }

    /// Commits the folder as it is now. The files of `base` are included even if a rule now ignores them.
    pub(crate) fn commit_since(&self, base: &ObjectId) -> Result<ObjectId, Error> {
        self.commit(&self.files(listing::of_commit(&self.repository, base)?)?)
    }

    pub(crate) fn commit(&self, files: &BTreeSet<PathBuf>) -> Result<ObjectId, Error> {
        self.repository.commit(self.tree(files)?.as_str(), None)
    }

    pub(crate) fn tree(&self, files: &BTreeSet<PathBuf>) -> Result<ObjectId, Error> {
        let write_tree = || {
            let indexed = self.run(&["ls-files", "-z"]).bytes()?;
            self.update(
                fields(&indexed).map(as_path).filter(|path| !files.contains(*path)),
                files.iter().map(PathBuf::as_path),
            )
        };
        // Retry with a new index: a crash may have left it locked or corrupt, or a file changed as it was read.
        write_tree().or_else(|_| {
            self.remove_index();
            write_tree()
        })
    }

    /// Brings these paths of the index up to date, and returns its tree.
    pub(crate) fn update<'a>(
        &self,
        gone: impl IntoIterator<Item = &'a Path>,
        changed: impl IntoIterator<Item = &'a Path>,
    ) -> Result<ObjectId, Error> {
        for (options, paths) in
            [(&["--force-remove"][..], joined(gone)), (&["--add", "--remove", "--replace"], joined(changed))]
        {
            if !paths.is_empty() {
                self.run(&[&["update-index"], options, &["-z", "--stdin"]].concat()).input(paths).done()?;
            }
        }
        self.run(&["write-tree"]).id()
    }

    /// A commit like `base`, with each path set to its `MODE ID`. A mode of zero removes the path.
    pub(crate) fn amend(
        &self,
        base: &ObjectId,
        entries: BTreeMap<PathBuf, String>,
    ) -> Result<ObjectId, Error> {
        let view = self.with_index("amend");
        let line = |(path, entry): (&PathBuf, &String)| {
            [entry.as_bytes(), b"\t", path.as_os_str().as_bytes(), b"\0"].concat()
        };
        view.remove_index();
        view.run(&["read-tree", base.as_str()]).done()?;
        view.run(&["update-index", "--add", "--replace", "-z", "--index-info"])
            .input(entries.iter().flat_map(line).collect::<Vec<_>>())
            .done()?;
        let tree = view.run(&["write-tree"]).id()?;
        view.remove_index();
        self.repository.commit(tree.as_str(), None)
    }

    /// Writes all that differs between two commits, for `git apply`. Returns false if nothing does.
    pub(crate) fn write_patch(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        target: &mut File,
    ) -> Result<bool, Error> {
        let diff = self.repository.run(&["diff-tree", "-p", "--binary", from.as_str(), to.as_str()]);
        diff.write_to(target, u64::MAX)?.success().map(|()| from != to)
    }

    pub(crate) fn remove_index(&self) {
        for file in [self.index.clone(), self.index.with_extension("lock")] {
            let _ = fs::remove_file(file);
        }
    }
}
