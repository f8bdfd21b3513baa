//! The Python sources, embedded in the binary and unpacked into the cache.

use std::{
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use data_encoding::HEXLOWER;
use include_dir::{Dir, File, include_dir};
use ring::digest::{Context, SHA256};

use crate::system;

static PACKAGE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../python/troupe_kernel");

/// Named for the content, so that two releases never share a folder.
static FOLDER_NAME: LazyLock<String> = LazyLock::new(|| {
    let mut digest = Context::new(&SHA256);
    for file in sources(&PACKAGE) {
        digest.update(file.path().as_os_str().as_encoded_bytes());
        digest.update(file.contents());
    }
    format!("driver-{}", HEXLOWER.encode(&digest.finish().as_ref()[..8]))
});

/// Returns the folder for `sys.path`, in which Python also caches its bytecode.
///
/// Writes each file that is missing or differs. Files appear whole, so several nodes may do this at once.
pub(super) fn unpack(cache: &Path) -> io::Result<PathBuf> {
    let folder = cache.join(&*FOLDER_NAME);
    for file in sources(&PACKAGE) {
        let path = folder.join("troupe_kernel").join(file.path());
        if !fs::read(&path).is_ok_and(|contents| contents == file.contents()) {
            system::replace_file(&path, file.contents())?;
        }
    }
    Ok(folder)
}

fn sources(folder: &'static Dir<'static>) -> Vec<&'static File<'static>> {
    let is_source = |extension: &OsStr| extension == "py" || extension == "md";
    let own = folder.files().filter(|file| file.path().extension().is_some_and(is_source));
    own.chain(folder.dirs().flat_map(sources)).collect()
}
