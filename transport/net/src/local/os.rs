//! All of this crate that depends on the operating system.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
            net::SocketAddr,
        },
    },
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixSocket, UnixStream};

const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_FOLDER: u32 = 0o700;
/// Clients that wait to be accepted. The system may allow fewer.
const BACKLOG: u32 = 4_096;

pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(path)
}

pub(super) fn open_private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(PRIVATE_FILE).open(path)
}

pub(super) fn inode(path: &Path) -> io::Result<u64> {
    Ok(fs::symlink_metadata(path)?.ino())
}

/// Sets the permissions before `listen`, so no other user can ever connect.
pub(super) fn listen(path: &Path) -> io::Result<UnixListener> {
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(PRIVATE_FILE))?;
    socket.listen(BACKLOG)
}

pub(super) fn check_same_user(stream: &UnixStream) -> io::Result<()> {
    let (theirs, ours) = (stream.peer_cred()?.uid(), rustix::process::geteuid().as_raw());
    if theirs == ours {
        return Ok(());
    }
    let cause =
        format!("the other end runs as user {theirs}, not {ours}; each user needs a home of their own");
    Err(io::Error::new(io::ErrorKind::PermissionDenied, cause))
}

/// A path to a socket that fits the limit of about 100 bytes, however long the folder's path is. It is valid
/// until it is dropped. The socket itself is always in the folder.
pub(super) struct SocketPath {
    path: PathBuf,
    /// The open folder or temporary link that `path` leads through.
    _alias: Option<Box<dyn Send + Sync>>,
}

impl SocketPath {
    pub(super) fn new(folder: &Path, name: &str) -> io::Result<Self> {
        let direct = folder.join(name);
        if SocketAddr::from_pathname(&direct).is_ok() {
            return Ok(Self { path: direct, _alias: None });
        }
        let opened = File::open(folder)?;
        let alias = PathBuf::from(format!("/proc/self/fd/{}", opened.as_raw_fd()));
        if alias.is_dir() {
            return Ok(Self { path: alias.join(name), _alias: Some(Box::new(opened)) });
        }
        Self::linked(folder, name)
    }

    /// For systems without `/proc`.
    fn linked(folder: &Path, name: &str) -> io::Result<Self> {
        // `TMPDIR` may itself be too long.
        let holder = tempfile::Builder::new()
            .prefix("troupe-")
            .permissions(Permissions::from_mode(PRIVATE_FOLDER))
            .tempdir_in("/tmp")?;
        let alias = holder.path().join("home");
        symlink(std::path::absolute(folder)?, &alias)?;
        Ok(Self { path: alias.join(name), _alias: Some(Box::new(holder)) })
    }

    pub(super) fn as_path(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_link_reaches_a_deep_socket_and_leaves_nothing_behind() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("deep".repeat(50));
        create_private_folder(&folder).unwrap();
        let _listener = listen(SocketPath::linked(&folder, "s").unwrap().as_path()).unwrap();

        let path = SocketPath::linked(&folder, "s").unwrap();
        UnixStream::connect(path.as_path()).await.unwrap();
        let holder = path.as_path().ancestors().nth(2).unwrap().to_owned();
        drop(path);
        assert!(!holder.exists());
        assert!(folder.join("s").exists());
    }
}
