//! A home as one tar file, made while its node runs.
//!
//! Each database is copied as of one commit, and the files after that. So a cell that runs meanwhile may be half in the
//! backup, as after a crash, and its agent is told so at the restore.

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use tar::EntryType;
use troupe_net::local::HomeLock;
use troupe_protocol::{Refusal, RefusalKind, environment::Environment};

use super::{home::Home, sqlite};
use crate::support::{
    clock,
    files::{self, Scratch},
    settings,
};

/// The names of the first and the last entry. The first also gives the format, and the last shows that nothing is cut.
const FIRST: &str = "troupe-backup-1";
const LAST: &str = "troupe-backup-end";
const SESSIONS: &str = "sessions";
const DATABASES: [&str; 3] = ["journal.db", "cluster.db", "replicas.db"];
/// What belongs to a running node, or is of no use elsewhere. Each stands for every name that starts with it.
const LEFT_OUT: [&str; 19] = [
    "journal.db",
    "cluster.db",
    "replicas.",
    "node.lock",
    "node.log",
    "node.pid",
    "node.running",
    "node.sock",
    "proxy.sock",
    "keeper.",
    "serve.lock",
    "next-binary",
    "kernels",
    "logs",
    "reserve",
    "restored",
    "shut-down",
    // A restore must not bring back a revoked device.
    "web",
    SESSIONS,
];
const SAVE_POLL: Duration = Duration::from_millis(25);
/// A kernel that saves again and again must not hold the backup up. Its last whole snapshot is taken then.
const SAVE_WAIT: Duration = Duration::from_secs(60);

type Archive = tar::Builder<BufWriter<File>>;

/// Writes `file` whole or not at all, for its owner alone. It replaces an earlier backup, and no other file. It blocks.
pub fn back_up(home: &Home, environment: &Environment, file: &Path) -> Result<(), Refusal> {
    if !home.node_file().exists() {
        return Err(RefusalKind::NotFound
            .because(format!("no node has run in {}. Check TROUPE_HOME.", home.path().display())));
    }
    if file.exists() && !is_backup(file) {
        return Err(RefusalKind::Usage
            .because(format!("{} exists and is no backup. Choose another name.", file.display())));
    }
    let sessions = settings::load(home.path(), environment)?.runtime.session_dir;
    write(home, &sessions, file).map_err(|error| {
        RefusalKind::Failed
            .because(format!("cannot write {}: {error}. Check the path and the free space.", file.display()))
    })
}

fn write(home: &Home, sessions: &Path, file: &Path) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let scratch = tempfile::Builder::new()
        .prefix(".troupe-backup")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(file.parent().unwrap_or(&file))?;
    let partial = scratch.path().join("backup");
    let mut archive = tar::Builder::new(BufWriter::new(files::private().open(&partial)?));
    let own = [scratch.path().canonicalize()?, file.canonicalize().unwrap_or_default()];
    archive.append_data(&mut header(EntryType::Regular, 0o600, 0), FIRST, io::empty())?;
    for name in DATABASES.into_iter().filter(|name| home.path().join(name).exists()) {
        let copy = scratch.path().join(name);
        sqlite::copy(&home.path().join(name), &copy)
            .map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        fs::set_permissions(&copy, Permissions::from_mode(0o600))?;
        append_tree(&mut archive, &copy, Path::new(name), &[])?;
        fs::remove_file(copy)?;
    }
    // Sessions come before the stores of git objects, which only grow, so that a worktree finds all that it borrows.
    let (deadline, sessions) = (std::time::Instant::now() + SAVE_WAIT, files::resolved(sessions));
    // An agent keeps its folder when `session_dir` is changed.
    let roots = BTreeSet::from([files::resolved(&home.path().join(SESSIONS)), sessions.clone()]);
    let mut folders = Vec::new();
    for root in roots.iter().filter(|root| root.exists()) {
        fs::read_dir(root)?.try_for_each(|entry| entry.map(|entry| folders.push(entry.path())))?;
    }
    for session in folders {
        while troupe_kernel::is_saving(&session) && std::time::Instant::now() < deadline {
            std::thread::sleep(SAVE_POLL);
        }
        let _paused = troupe_kernel::pause_saves(&session);
        append_tree(
            &mut archive,
            &session,
            &Path::new(SESSIONS).join(session.file_name().unwrap_or_default()),
            &own,
        )?;
    }
    for entry in fs::read_dir(home.path())? {
        let name = entry?.file_name();
        // A link here is the user's own, as to a configuration that is kept elsewhere.
        let path = files::resolved(&home.path().join(&name));
        if path != sessions && !LEFT_OUT.iter().any(|left_out| name.to_string_lossy().starts_with(left_out)) {
            append_tree(&mut archive, &path, Path::new(&name), &own)?;
        }
    }
    archive.append_data(&mut header(EntryType::Regular, 0o600, 0), LAST, io::empty())?;
    archive.into_inner()?.flush()?;
    files::move_durably(&partial, &file)
}

fn append_tree(archive: &mut Archive, top: &Path, name: &Path, skipped: &[PathBuf]) -> io::Result<()> {
    for entry in files::walk(top) {
        let path = entry?.into_path();
        let name: PathBuf = name.iter().chain(path.strip_prefix(top).map_err(io::Error::other)?).collect();
        if skipped.iter().any(|skipped| path.starts_with(skipped) && skipped.has_root()) {
            continue;
        }
        match append(archive, &path, &name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            appended => appended.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?,
        }
    }
    Ok(())
}

fn append(archive: &mut Archive, path: &Path, name: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    let header = |kind| header(kind, found.mode() & 0o777, found.mtime().try_into().unwrap_or(0));
    if found.is_dir() {
        archive.append_data(&mut header(EntryType::Directory), name, io::empty())
    } else if found.is_symlink() {
        archive.append_link(&mut header(EntryType::Symlink), name, fs::read_link(path)?)
    } else {
        // The size is written afterwards, since the file may change meanwhile.
        let (mut file, mut header) =
            (files::open_untrusted(path)?.take(found.len()), header(EntryType::Regular));
        let mut entry = archive.append_writer(&mut header, name)?;
        io::copy(&mut file, &mut entry)?;
        entry.finish()
    }
}

fn header(kind: EntryType, mode: u32, modified: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_mtime(modified);
    header.set_size(0);
    header
}

fn is_backup(file: &Path) -> bool {
    let first = || {
        Some(
            *tar::Archive::new(File::open(file).ok()?).entries().ok()?.next()?.ok()?.path_bytes()
                == *FIRST.as_bytes(),
        )
    };
    first() == Some(true)
}

/// Fills an empty home. A backup that is cut short or damaged leaves it empty. It blocks.
pub fn restore(home: &Home, environment: &Environment, file: &Path) -> Result<(), Refusal> {
    let failed =
        |error: io::Error| RefusalKind::Failed.because(format!("cannot restore {}: {error}", file.display()));
    File::open(file).map_err(failed)?;
    if !is_backup(file) {
        return Err(RefusalKind::Usage.because(format!(
            "{} was not made by `troupe backup` of this release or an earlier one.",
            file.display()
        )));
    }
    let occupied = |folder: &Path| {
        RefusalKind::Usage.because(format!(
            "{} is not empty. Move it away first, or set TROUPE_HOME to a new folder.",
            folder.display()
        ))
    };
    if has_content(home.path()) {
        return Err(occupied(home.path()));
    }
    home.create().map_err(failed)?;
    let _lock = HomeLock::try_acquire(home.path()).map_err(failed)?.ok_or_else(|| occupied(home.path()))?;
    let unpacked = Scratch(home.path().join(".restoring"));
    unpack(file, &unpacked.0).map_err(failed)?;
    let (sessions, wanted) =
        (unpacked.0.join(SESSIONS), settings::load(&unpacked.0, environment)?.runtime.session_dir);
    if wanted != sessions && sessions.exists() {
        if has_content(&wanted) {
            return Err(RefusalKind::Usage.because(format!(
                "the backup's `session_dir`, {}, is not empty. Move it away first.",
                wanted.display()
            )));
        }
        files::create_private_dir(&wanted)
            .and_then(|()| files::copy_folder(&sessions, &wanted))
            .map_err(failed)?;
        files::make_durable(&wanted).map_err(failed)?;
        files::discard(&sessions);
    }
    move_in(&unpacked.0, home).map_err(failed)
}

/// A lock, or what a killed restore has left, does not count.
fn has_content(folder: &Path) -> bool {
    files::entries(folder)
        .any(|path| path.extension() != Some("lock".as_ref()) && !path.ends_with(".restoring"))
}

fn unpack(file: &Path, folder: &Path) -> io::Result<()> {
    files::discard(folder);
    files::create_private_dir(folder)?;
    tar::Archive::new(BufReader::new(File::open(file)?)).unpack(folder)?;
    fs::remove_file(folder.join(LAST))
        .map_err(|_| io::Error::other("it is cut short. Use another backup."))?;
    fs::remove_file(folder.join(FIRST))?;
    files::write_durably(&Home::new(folder).restore_mark(), clock::now().0.to_string().as_bytes())?;
    files::make_durable(folder)
}

/// The journal goes first and the node's identity last, because a node refuses to start with only the one.
fn move_in(unpacked: &Path, home: &Home) -> io::Result<()> {
    let mut entries: Vec<PathBuf> = files::entries(unpacked).collect();
    entries.sort_by_key(|path| (path.ends_with("node.json"), !path.ends_with("journal.db")));
    entries
        .iter()
        .try_for_each(|path| fs::rename(path, home.path().join(path.file_name().unwrap_or_default())))?;
    File::open(home.path())?.sync_all()
}
