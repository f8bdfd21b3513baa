//! Clears out old snapshots. Kernels write and read them; see `python/troupe_kernel/snapshot/store.py`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

/// Removes the snapshots older than `ttl`, but never the newest good one. It blocks on the disk.
pub fn expire_snapshots(session_dir: &Path, ttl: Duration) {
    let Ok(entries) = fs::read_dir(session_dir.join("snapshots")) else { return };
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| !has_extension(file, "lock"));
    // Generations are numbered with leading zeros, so this puts the newest first.
    files.sort_by(|a, b| b.cmp(a));
    let generations = || files.iter().filter(|file| has_extension(file, "snapshot"));
    let newest = generations().next();
    let expired: Vec<_> = files.iter().filter(|&file| Some(file) != newest && is_older(file, ttl)).collect();
    if expired.is_empty() {
        return;
    }
    // One that cannot be read right now may well be good, and so may the next.
    let newest_good = generations().find(|file| is_intact(file).unwrap_or(false));
    for file in expired {
        let may_be_needed = has_extension(file, "snapshot") && newest_good.is_none_or(|good| file >= good);
        if !may_be_needed && let Err(error) = fs::remove_file(file) {
            tracing::warn!("cannot remove the expired snapshot {}: {error}", file.display());
        }
    }
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|own| own == extension)
}

fn is_older(file: &Path, ttl: Duration) -> bool {
    let modified = fs::metadata(file).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|moment| moment.elapsed().is_ok_and(|age| age >= ttl))
}

/// A snapshot ends with the SHA-256 of all that comes before.
fn is_intact(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let mut body = (&file).take(file.metadata()?.len().saturating_sub(SHA256_OUTPUT_LEN as u64));
    let (mut digest, mut chunk) = (Context::new(&SHA256), vec![0; 256 * 1024]);
    while let count @ 1.. = body.read(&mut chunk)? {
        digest.update(&chunk[..count]);
    }
    let mut stored = [0; SHA256_OUTPUT_LEN];
    (&file).read_exact(&mut stored)?;
    Ok(digest.finish().as_ref() == stored)
}
