//! Which files of a folder belong in a worktree, and whether they fit.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Component, Path, PathBuf},
};

use troupe_protocol::workspace::ObjectId;

use crate::{
    Error, TREE_BYTES, TREE_FILES, Worktree,
    git::{Repository, as_path, fields},
};

const LIST: [&str; 7] = ["ls-files", "-z", "-t", "--stage", "--cached", "--others", "--exclude-standard"];
/// A folder that is wholly ignored stands for all that is in it.
pub(crate) const LIST_IGNORED: &[&str] =
    &["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"];

/// The tracked and untracked paths under `top`, some of which may not exist. Submodules and nested
/// repositories give their own in the same way. `stand_in` lists a folder that has no repository.
pub(crate) fn candidates(stand_in: &Repository, top: &Path) -> Result<BTreeSet<PathBuf>, Error> {
    let mut found = BTreeSet::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fields(&list(stand_in, &top.join(&folder), &LIST)?) {
            // `? PATH`, or `TAG MODE ID STAGE<tab>PATH`.
            let (path, is_repository) = match entry.strip_prefix(b"? ") {
                Some(path) => (path, path.ends_with(b"/")),
                None => {
                    let path = entry.splitn(2, |&byte| byte == b'\t').nth(1).unwrap_or_default();
                    (path, entry[1..].starts_with(b" 160000"))
                }
            };
            let path = folder.join(as_path(path));
            if is_repository && is_folder(&top.join(&path)) {
                // Sessions may be kept inside the project, and each worktree would then hold all before it.
                folders.extend(Some(path).filter(|path| !Worktree::exists(&top.join(path))));
            } else {
                found.insert(path);
            }
        }
    }
    Ok(found)
}

/// Runs `git ls-files` on a folder, in its own repository if it has one.
pub(crate) fn list(stand_in: &Repository, folder: &Path, arguments: &[&str]) -> Result<Vec<u8>, Error> {
    let own = folder.join(".git");
    let git = |arguments: &[&str]| {
        stand_in.git.run(folder, arguments).env("GIT_DIR", &own).env("GIT_WORK_TREE", folder)
    };
    if own.exists() {
        match git(arguments).bytes() {
            // Only a `.git` that is no repository at all is passed over.
            Err(_) if git(&["rev-parse", "--git-dir"]).done().is_err() => {}
            listed => return listed,
        }
    }
    let run = stand_in.run(arguments).within(folder).env("GIT_WORK_TREE", folder);
    run.env("GIT_INDEX_FILE", stand_in.path.join("no-index")).bytes()
}

pub(crate) fn of_commit(repository: &Repository, commit: &ObjectId) -> Result<Vec<PathBuf>, Error> {
    let listed =
        repository.run(&["ls-tree", "-r", "-z", "--full-tree", "--name-only", commit.as_str()]).bytes()?;
    Ok(fields(&listed).map(as_path).filter(|path| stays_inside(path)).map(Path::to_owned).collect())
}

/// Keeps the files and links that are really there, and not behind a link. Refuses a set past the limits.
pub(crate) fn present(top: &Path, mut paths: BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>, Error> {
    let mut folders: HashMap<PathBuf, bool> = HashMap::new();
    let (mut bytes, mut largest) = (0u64, (0, PathBuf::new()));
    paths.retain(|path| {
        let is_reachable = parents(path).all(|parent| match folders.get(parent) {
            Some(&known) => known,
            None => *folders.entry(parent.to_owned()).or_insert(is_folder(&top.join(parent))),
        });
        let file = fs::symlink_metadata(top.join(path)).ok();
        let Some(file) = file.filter(|file| is_reachable && (file.is_file() || file.is_symlink())) else {
            return false;
        };
        bytes = bytes.saturating_add(file.len());
        if file.len() > largest.0 {
            largest = (file.len(), path.clone());
        }
        true
    });
    if paths.len() > TREE_FILES {
        return Err(Error::TooManyFiles { top: top.to_owned() });
    }
    if bytes > TREE_BYTES {
        return Err(Error::TooLarge { top: top.to_owned(), bytes, largest: largest.1 });
    }
    Ok(paths)
}

/// The folders that a relative path passes through, innermost first.
pub(crate) fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty())
}

/// A link to a folder is not one.
pub(crate) fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}

/// Whether a relative path stays below its top, and out of every repository there.
pub(crate) fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")))
}
