//! Whether the home is private, and whether it and the session folders can be written.

use std::path::{Path, PathBuf};

use troupe_config::Config;

use super::{
    Check, Finding,
    Health::{Bad, Fixed, Good, Warning},
    list,
    node::SOCKET_NAME,
    os,
};
use crate::storage::home::Home;

const PRIVACY: Check = Check("permissions");
const DISK: Check = Check("disk");
const MIB: u64 = 1 << 20;
/// The journal's write-ahead log alone may take this much.
const TOO_LITTLE: u64 = 16 * MIB;
const LITTLE: u64 = 512 * MIB;

pub(super) fn privacy(home: &Home, fix: bool) -> Finding {
    if !home.path().is_dir() {
        return PRIVACY.finds(Good, format!("there is no home at {} yet", home.path().display()));
    }
    let journal = home.journal_path();
    let paths = [
        home.path().to_owned(),
        home.path().join(SOCKET_NAME),
        home.node_file(),
        home.log_path(),
        journal.with_extension("db-wal"),
        journal.with_extension("db-shm"),
        journal,
    ];
    let open: Vec<&PathBuf> = paths.iter().filter(|path| os::is_open_to_others(path)).collect();
    let names = list(open.iter().map(|path| path.display().to_string()));
    if open.is_empty() {
        return PRIVACY.finds(Good, "the home is for its owner alone");
    }
    if !fix {
        let remedy = "`troupe doctor --fix` makes them private";
        return PRIVACY.finds(Warning, format!("other users have access to these; {remedy}:{names}"));
    }
    match open.iter().try_for_each(|path| os::make_private(path)) {
        Ok(()) => PRIVACY.finds(Fixed, format!("other users no longer have access to:{names}")),
        Err(error) => PRIVACY.finds(
            Bad,
            format!("other users have access to these, and only their owner can `chmod go=` them ({error}):{names}"),
        ),
    }
}

pub(super) fn room(home: &Home, config: Option<&Config>) -> Vec<Finding> {
    let sessions = config.map(|config| room_in(&config.runtime.session_dir, "`session_dir` in config.toml"));
    let network = os::is_on_network(home.path()).then(|| DISK.finds(Warning,
        "the home is on a network file system, where SQLite's locks may fail and damage the journal. End the node, move the home to a local disk, and set TROUPE_HOME."));
    [room_in(home.path(), "TROUPE_HOME")].into_iter().chain(sessions).chain(network).collect()
}

/// A folder that does not exist yet is judged by the one that it would be made in.
fn room_in(folder: &Path, setting: &str) -> Finding {
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let shown = folder.display();
    match os::writable_bytes(existing) {
        Err(error) => DISK.finds(
            Bad,
            format!(
                "{shown} cannot be written: {}: {error}. Fix that, or choose another folder with {setting}.",
                existing.display()
            ),
        ),
        Ok(free) if free >= LITTLE => DISK.finds(Good, format!("{} free for {shown}", size(free))),
        Ok(free) => DISK.finds(
            if free < TOO_LITTLE { Bad } else { Warning },
            format!(
                "only {} free for {shown}. Free some space; agents wait while the disk is full.",
                size(free)
            ),
        ),
    }
}

fn size(bytes: u64) -> String {
    match bytes / MIB {
        mib @ ..10_240 => format!("{mib} MiB"),
        mib => format!("{} GiB", mib / 1024),
    }
}
