//! A digest that tells whether a folder has changed. Unlike a capture, it needs no git and writes nothing.

use std::{
    collections::{BTreeSet, VecDeque},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use data_encoding::HEXLOWER;
use ring::digest::{Context, SHA256};

use crate::{
    Error, Git, ObjectStores, TREE_FILES,
    error::At,
    git::{as_path, fields},
    listing,
    project::discover,
};

/// Files larger than this, and all files once `READ_BYTES` are read, are compared by size and time only.
const FILE_BYTES: u64 = 4 << 20;
const READ_BYTES: u64 = 256 << 20;

/// What a command can see of a repository besides its files: the commit, the branch, the index and new folders.
const REPOSITORY_STATE: [&[&str]; 4] = [
    &["show-ref", "--head"],
    &["symbolic-ref", "--quiet", "HEAD"],
    &["ls-files", "-z", "--stage"],
    &["ls-files", "-z", "--others", "--directory", "--exclude-standard"],
];

/// Ignored files count too, because the fix may be in `.env` or an installed package. Only this many are looked
/// at, shallowest first, and only by size and time.
const IGNORED_FILES: usize = 50_000;

/// A digest of the repository around `cwd`, or else of all that is in `cwd`. The
/// node's home and its `sessions` folder are left out, unless `cwd` is inside them.
pub fn fingerprint(
    object_stores: &ObjectStores,
    git: Option<&Git>,
    cwd: &Path,
    sessions: &Path,
) -> Result<String, Error> {
    let cwd = cwd.canonicalize().at(cwd)?;
    let home = object_stores.home.canonicalize().at(&object_stores.home)?;
    let hidden = [Some(home.clone()), sessions.canonicalize().ok()];
    let hidden: Vec<PathBuf> = hidden.into_iter().flatten().filter(|own| !cwd.starts_with(own)).collect();
    let is_shown = |path: &Path| !hidden.iter().any(|own| path.starts_with(own));

    let mut digest = Context::new(&SHA256);
    let repository = git.map(|git| discover(&git.for_folder(&cwd), &cwd, &home)).transpose()?.flatten();
    let paths = match repository {
        Some((top, origin)) => {
            for arguments in REPOSITORY_STATE {
                // The first two fail if there is no commit or no branch.
                add(&mut digest, &origin.git.run(&top, arguments).bytes().unwrap_or_default());
            }
            let ignored = origin.git.run(&top, listing::LIST_IGNORED).bytes()?;
            let ignored = fields(&ignored).map(|path| top.join(as_path(path)).components().collect());
            for (path, file) in walk(ignored.collect(), is_shown).take(IGNORED_FILES) {
                add(&mut digest, path.as_os_str().as_bytes());
                if !file.is_dir() {
                    add(&mut digest, &stamp(&file));
                }
            }
            let listed = listing::candidates(&origin, &top)?;
            listed.iter().map(|path| top.join(path)).filter(|path| is_shown(path)).collect()
        }
        None => {
            let found = walk(entries(&cwd).into(), is_shown).take(TREE_FILES + 1);
            let found: BTreeSet<PathBuf> = found.map(|(path, _)| path).collect();
            if found.len() > TREE_FILES {
                return Err(Error::TooManyFiles { top: cwd });
            }
            found
        }
    };

    let mut bytes_left = READ_BYTES;
    for path in paths {
        let Ok(file) = fs::symlink_metadata(&path) else { continue };
        add(&mut digest, path.as_os_str().as_bytes());
        add(&mut digest, &file.mode().to_le_bytes());
        if file.is_dir() {
            continue;
        }
        let is_small = file.is_file() && file.len() <= FILE_BYTES.min(bytes_left);
        let content = is_small.then(|| fs::read(&path).ok()).flatten();
        bytes_left = bytes_left.saturating_sub(content.as_ref().map_or(0, Vec::len) as u64);
        add(&mut digest, &content.unwrap_or_else(|| stamp(&file)));
    }
    Ok(HEXLOWER.encode(digest.finish().as_ref()))
}

fn add(digest: &mut Context, bytes: &[u8]) {
    digest.update(&bytes.len().to_le_bytes());
    digest.update(bytes);
}

fn stamp(file: &fs::Metadata) -> Vec<u8> {
    format!("{} {} {}", file.len(), file.ctime(), file.ctime_nsec()).into_bytes()
}

/// Walks breadth-first in a fixed order, so a limit drops the deepest files. `walkdir` only goes depth-first.
fn walk(
    mut queue: VecDeque<PathBuf>,
    is_shown: impl Fn(&Path) -> bool,
) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    std::iter::from_fn(move || {
        loop {
            let path = queue.pop_front()?;
            let Some(file) = fs::symlink_metadata(&path).ok().filter(|_| is_shown(&path)) else { continue };
            if file.is_dir() {
                queue.extend(entries(&path));
            }
            return Some((path, file));
        }
    })
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
