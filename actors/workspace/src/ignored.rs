//! Files that git ignores. Those named in `.worktreeinclude` are copied into a worktree; the rest are not.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use troupe_protocol::{agent::PathList, text, workspace::ObjectId};

use crate::{
    Error,
    error::At,
    git::{Repository, as_path, fields},
    listing,
    view::View,
};

const INCLUDE_FILE: &str = ".worktreeinclude";
const INCLUDE_BYTES: u64 = 64 * 1024;
const EXTRA_RULES: usize = 1_000;
/// Not worth a checkpoint, or reporting as left behind.
pub(crate) const CACHES: [&str; 5] =
    ["__pycache__", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

/// The untracked paths that `.worktreeinclude` names, ignored or not. `list` runs `git ls-files` in `top`.
pub(crate) fn named_for_inclusion(
    top: &Path,
    list: impl FnOnce(&[&str]) -> Result<Vec<u8>, Error>,
) -> Result<BTreeSet<PathBuf>, Error> {
    let file = top.join(INCLUDE_FILE);
    if !file.is_file() {
        return Ok(BTreeSet::new());
    }
    let mut bytes = Vec::new();
    File::open(&file).and_then(|file| file.take(INCLUDE_BYTES + 1).read_to_end(&mut bytes)).at(&file)?;
    let decoded = text::decode(&bytes);
    if bytes.len() as u64 > INCLUDE_BYTES {
        return Err(Error::Include(format!(
            "{} is past the limit of 64 KiB. Use wider patterns.",
            file.display()
        )));
    }
    if let Some(warning) = decoded.warning(file.display()) {
        return Err(Error::Include(warning));
    }
    let lines = decoded.with_plain_line_ends();
    let patterns = lines.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let patterns: Vec<String> = patterns.map(|pattern| format!("--exclude={pattern}")).collect();
    if patterns.is_empty() {
        return Ok(BTreeSet::new());
    }
    let arguments =
        ["ls-files", "-z", "--others", "--ignored"].into_iter().chain(patterns.iter().map(String::as_str));
    Ok(fields(&list(&arguments.collect::<Vec<_>>())?).map(|path| as_path(path).to_owned()).collect())
}

/// Returns a commit of the ignored files to carry, if there are any, and the names of the others.
pub(crate) fn capture(view: &View, taken: &BTreeSet<PathBuf>) -> Result<(Option<ObjectId>, PathList), Error> {
    let list = |arguments: &[&str]| listing::list(&view.repository, &view.top, arguments);
    let mut included = named_for_inclusion(&view.top, list)?;
    included.retain(|path| !taken.contains(path) && !view.is_hidden(path));
    let included = listing::existing_files(&view.top, included)?;

    let listed = list(listing::LIST_IGNORED)?;
    let mut left = listing::innermost(fields(&listed).map(as_path).collect());
    left.retain(|path| {
        let is_cache = CACHES.iter().any(|cache| path.ends_with(cache));
        !(is_cache || view.is_hidden(path) || taken.contains(*path) || holds_any(&included, path))
    });
    left.sort_by_key(|path| path.components().count());
    let left = left.into_iter().map(|path| path.to_string_lossy().into_owned()).collect();

    let commit = (!included.is_empty()).then(|| view.with_index("included").commit(&included)).transpose()?;
    Ok((commit, left))
}

/// Writes the included files into a new worktree. They stay ignored there, so no merge brings them back.
pub(crate) fn check_out(view: &View, own: &Repository, commit: &ObjectId) -> Result<(), Error> {
    let view = view.with_index("included");
    view.run(&["read-tree", "--reset", "-u", commit.as_str()]).done()?;
    view.remove_index();
    // The rule that ignored a file may be in `.git/info/exclude` or the global file, and those are not copied.
    let included: BTreeSet<PathBuf> = listing::of_commit(own, commit)?.into_iter().collect();
    let untracked = listing::list(own, &view.top, &["ls-files", "-z", "--others", "--exclude-standard"])?;
    // The agent may also rewrite `.gitignore`. Each rule slows git down, so only the shallowest files are safe from that.
    let mut shallowest: Vec<&Path> = included.iter().map(PathBuf::as_path).collect();
    shallowest.sort_by_key(|path| path.components().count());
    let unignored = fields(&untracked).map(as_path).filter(|path| included.contains(*path));
    let named: BTreeSet<&Path> = unignored.chain(shallowest.into_iter().take(EXTRA_RULES)).collect();
    let rules: Vec<u8> = named.into_iter().flat_map(rule_for).collect();
    let info = own.path.join("info");
    fs::create_dir_all(&info).and_then(|()| fs::write(info.join("exclude"), rules)).at(&info)
}

/// A line of an ignore file that matches this path alone.
fn rule_for(path: &Path) -> Vec<u8> {
    let escaped = path.as_os_str().as_bytes().iter().flat_map(|&byte| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'\\' | b'*' | b'?' | b'[' | b' ' => vec![b'\\', byte],
        _ => vec![byte],
    });
    [b'/'].into_iter().chain(escaped).chain([b'\n']).collect()
}

/// Whether `path` is one of `files`, or a folder above one.
pub(crate) fn holds_any(files: &BTreeSet<PathBuf>, path: &Path) -> bool {
    files.range(path.to_owned()..).next().is_some_and(|next| next.starts_with(path))
}
