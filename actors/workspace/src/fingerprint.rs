//! Telling whether a folder has changed. It writes nothing.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use data_encoding::HEXLOWER;
use ring::digest::{Context, SHA256};

use crate::{Depot, Error, Git, TREE_FILES, error::At, listing, project::discover};

/// A larger file, and any past the total, is known by its size and time.
const FILE_BYTES: u64 = 4 << 20;
const READ_BYTES: u64 = 256 << 20;

/// What a command may see of a repository besides its files: the commit, the branch, what is staged, and
/// new folders, which may be empty.
const REPOSITORY_STATE: [&[&str]; 4] = [
    &["show-ref", "--head"],
    &["symbolic-ref", "--quiet", "HEAD"],
    &["ls-files", "-z", "--stage"],
    &["ls-files", "-z", "--others", "--directory", "--exclude-standard"],
];

/// A digest of the repository around `cwd`, less its ignored files, or else of all that is in `cwd`. The
/// node's home and its `sessions` folder are left out, unless `cwd` is inside them.
pub fn fingerprint(depot: &Depot, git: Option<&Git>, cwd: &Path, sessions: &Path) -> Result<String, Error> {
    let cwd = cwd.canonicalize().at(cwd)?;
    let home = depot.home.canonicalize().at(&depot.home)?;
    let hidden = [Some(home.clone()), sessions.canonicalize().ok()];
    let hidden: Vec<PathBuf> = hidden.into_iter().flatten().filter(|own| !cwd.starts_with(own)).collect();
    let is_shown = |path: &Path| !hidden.iter().any(|own| path.starts_with(own));

    let mut digest = Context::new(&SHA256);
    let repository = git.map(|git| discover(&git.for_folder(&cwd), &cwd, &home)).transpose()?.flatten();
    let paths = match repository {
        Some((top, origin)) => {
            for arguments in REPOSITORY_STATE {
                // The first two fail with no commit, and with no branch.
                add(&mut digest, &origin.git.run(&top, arguments).bytes().unwrap_or_default());
            }
            let listed = listing::candidates(&origin, &top)?;
            listed.iter().map(|path| top.join(path)).filter(|path| is_shown(path)).collect()
        }
        None => walk(&cwd, is_shown)?,
    };

    let mut allowance = READ_BYTES;
    for path in paths {
        let Ok(file) = fs::symlink_metadata(&path) else { continue };
        add(&mut digest, path.as_os_str().as_bytes());
        add(&mut digest, &file.mode().to_le_bytes());
        if file.is_dir() {
            continue;
        }
        let is_small = file.is_file() && file.len() <= FILE_BYTES.min(allowance);
        let content = is_small.then(|| fs::read(&path).ok()).flatten();
        allowance = allowance.saturating_sub(content.as_ref().map_or(0, Vec::len) as u64);
        let stamp = || format!("{} {} {}", file.len(), file.ctime(), file.ctime_nsec()).into_bytes();
        add(&mut digest, &content.unwrap_or_else(stamp));
    }
    Ok(HEXLOWER.encode(digest.finish().as_ref()))
}

fn add(digest: &mut Context, bytes: &[u8]) {
    digest.update(&bytes.len().to_le_bytes());
    digest.update(bytes);
}

fn walk(top: &Path, is_shown: impl Fn(&Path) -> bool) -> Result<BTreeSet<PathBuf>, Error> {
    let (mut found, mut folders) = (BTreeSet::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for path in entries.map(|entry| entry.path()).filter(|path| is_shown(path)) {
            if listing::is_folder(&path) {
                folders.push(path.clone());
            }
            found.insert(path);
            if found.len() > TREE_FILES {
                return Err(Error::TooManyFiles { top: top.to_owned() });
            }
        }
    }
    Ok(found)
}
