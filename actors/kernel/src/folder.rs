//! Safe access to a session folder. A cell can replace any file there with a symlink or a pipe, so this follows
//! no link and never waits on a pipe. Every call blocks on the disk.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, Dir, Mode, OFlags},
    io::Errno,
};

const SAFE_FLAGS: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const PRIVATE_FILE: Mode = Mode::RUSR.union(Mode::WUSR);

/// An open folder. The names passed to its methods must not contain `/`.
#[derive(Debug)]
pub struct Folder(OwnedFd);

impl Folder {
    /// Only the last part of `path` is checked, so kernels must not be able to change the folders above it.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, SAFE_FLAGS | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub fn folder(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        Ok(Self(fs::openat(&self.0, name.as_ref(), SAFE_FLAGS | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// Opens a subfolder, and creates it if it is missing.
    pub fn make_folder(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        match fs::mkdirat(&self.0, name.as_ref(), Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => self.folder(name),
            Err(error) => Err(error.into()),
        }
    }

    pub fn read(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        self.regular_file(name.as_ref(), OFlags::RDONLY)
    }

    /// Creates an empty file, replacing whatever had that name.
    pub fn create(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        let _ = self.remove(&name);
        self.regular_file(name.as_ref(), OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL)
    }

    /// Opens a file for reading and appending, and creates it if it is missing.
    pub fn append(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        self.regular_file(name.as_ref(), OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)
    }

    pub fn remove(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name.as_ref(), AtFlags::empty())?)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub(crate) fn link(&self, from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::linkat(&self.0, from.as_ref(), &self.0, to.as_ref(), AtFlags::empty())?)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        Ok(fs::fsync(&self.0)?)
    }

    pub(crate) fn names(&self) -> Vec<OsString> {
        let entries = Dir::read_from(&self.0).into_iter().flatten().map_while(Result::ok);
        let names = entries.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        names.filter(|name| name != "." && name != "..").collect()
    }

    fn regular_file(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        let file = File::from(fs::openat(&self.0, name, SAFE_FLAGS | flags, PRIVATE_FILE)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }
}
