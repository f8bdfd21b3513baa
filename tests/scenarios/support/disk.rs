//! A disk that can be made full: a small tmpfs, or failing that a limit on the size of the node's files.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{BINARY, Home, Process};

pub(crate) enum Disk {
    Mounted(PathBuf),
    Limited,
}

impl Disk {
    /// None if this machine allows neither way.
    pub(crate) fn at(folder: &Path) -> Option<Self> {
        fs::create_dir(folder).unwrap();
        if succeeds(
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs"]).arg(folder),
        ) {
            return Some(Self::Mounted(folder.to_owned()));
        }
        succeeds(Command::new("prlimit").arg("--version")).then_some(Self::Limited)
    }

    /// The node ignores SIGXFSZ, so that a write past the limit fails as it would on a full disk.
    pub(crate) fn serve(&self, home: &Home) -> Process {
        let node =
            Process::start(home.program("sh").args(["-c", r#"trap '' XFSZ; exec "$0" serve"#, BINARY]));
        assert_eq!(home.node_pid(), node.node_pid());
        node
    }

    pub(crate) fn fill(&self, node: &Process) {
        match self {
            Self::Mounted(folder) => {
                let error = io::copy(&mut io::repeat(0), &mut File::create(folder.join("filler")).unwrap());
                assert_eq!(error.unwrap_err().kind(), io::ErrorKind::StorageFull);
            }
            Self::Limited => limit_files(node, "1"),
        }
    }

    pub(crate) fn make_room(&self, node: &Process) {
        match self {
            Self::Mounted(folder) => fs::remove_file(folder.join("filler")).unwrap(),
            Self::Limited => limit_files(node, "unlimited"),
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Self::Mounted(folder) = self {
            // Lazily, since a dying kernel may still have a file open there.
            succeeds(Command::new("umount").arg("-l").arg(folder));
        }
    }
}

fn limit_files(node: &Process, bytes: &str) {
    assert!(succeeds(
        Command::new("prlimit").args([format!("--pid={}", node.node_pid()), format!("--fsize={bytes}:")])
    ));
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}
