//! Files in the session folder that are derived from the journal. Failing to write one stops nothing.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use troupe_kernel::Folder;
use troupe_protocol::{AgentId, transcript::Entry};

use crate::{
    storage::{journal::Journal, session::TRANSCRIPT},
    support::files::{self, blocking},
};

pub(super) fn write_result(path: &str, answer: &str) {
    let path = Path::new(path);
    let write = || {
        let parts = || Some((path.parent()?.parent()?, path.parent()?.file_name()?, path.file_name()?));
        let (session, results, name) = parts().ok_or(io::ErrorKind::InvalidInput)?;
        files::create_private_dir(session)?;
        let (folder, mut written) = (Folder::open(session)?.make_folder(results)?, Vec::new());
        let read =
            folder.read(name).and_then(|file| file.take(answer.len() as u64 + 1).read_to_end(&mut written));
        if read.is_ok() && written == answer.as_bytes() {
            return Ok(());
        }
        folder.create(name)?.write_all(answer.as_bytes())
    };
    if let Err(error) = write() {
        tracing::warn!("cannot write {}: {error}", path.display());
    }
}

/// Appends the entries that the file lacks. `covered` is the last record known to be in the file. Returns the new value
/// of `covered`.
pub(super) async fn extend_transcript(
    journal: &Journal,
    agent: AgentId,
    folder: PathBuf,
    mut covered: Option<u64>,
) -> Option<u64> {
    let journal = journal.clone();
    blocking(move || {
        let mut extend = || -> io::Result<u64> {
            files::create_private_dir(&folder)?;
            let mut file = Folder::open(&folder)?.append(TRANSCRIPT)?;
            let is_empty = file.metadata()?.len() == 0;
            let mut after =
                covered.take().filter(|_| !is_empty).map_or_else(|| last_whole_entry(&file), Ok)?;
            loop {
                let page = journal.page_blocking(agent, after, u64::MAX).map_err(io::Error::other)?;
                if page.through == after {
                    return Ok(after);
                }
                let mut lines = Vec::new();
                for entry in &page.entries {
                    serde_json::to_writer(&mut lines, entry)?;
                    lines.push(b'\n');
                }
                file.write_all(&lines)?;
                after = page.through;
            }
        };
        extend().inspect_err(|error| tracing::warn!("cannot write the transcript of {agent}: {error}")).ok()
    })
    .await
}

/// The `seq` of the file's last line. A file that does not end in a whole entry is emptied, to be written anew.
fn last_whole_entry(file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut window = 4096;
    loop {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let lines = tail.strip_suffix(b"\n").unwrap_or_default();
        let last = lines.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        if start == 0 || last.len() + 1 < tail.len() {
            return match serde_json::from_slice::<Entry>(last) {
                Ok(entry) => Ok(entry.seq),
                Err(_) => file.set_len(0).map(|()| 0),
            };
        }
        window *= 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(content: &str) -> (u64, u64) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content.as_bytes()).unwrap();
        (last_whole_entry(&file).unwrap(), file.metadata().unwrap().len())
    }

    #[test]
    fn the_cursor_is_the_last_line_and_a_torn_file_starts_over() {
        let line = |seq: u64, code: &str| {
            format!("{{\"seq\":{seq},\"at\":1,\"type\":\"exec\",\"code\":\"{code}\"}}\n")
        };
        let whole = line(3, "a") + &line(9, &"b".repeat(50_000));
        assert_eq!(check(&whole), (9, whole.len() as u64));
        assert_eq!(check(&whole[..whole.len() - 5]), (0, 0));
        assert_eq!(check(""), (0, 0));
    }
}
