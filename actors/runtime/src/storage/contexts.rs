//! The files behind agents' `context` variables. They are too large for the journal, so each is made
//! durable before its agent is admitted, and another node fetches it before it takes the agent.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use troupe_kernel::Folder;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{ContextFile, ContextFormat},
    limits::CONTEXT_BYTES,
    text,
};

use super::{home::Home, session::OUTGOING};
use crate::support::files::{self, blocking};

/// A byte of a text file takes up to three once it is decoded.
pub(crate) const STORED_BYTES: u64 = 3 * (CONTEXT_BYTES + 1);

/// Smaller contexts are not worth comparing with the others.
const SHARED_BYTES: u64 = 256 * 1024;

pub(crate) fn path(home: &Home, agent: AgentId) -> PathBuf {
    home.contexts_dir().join(agent.to_string())
}

/// Stores the text of a user's file, so that later edits to it change nothing. Also returns any warning.
pub(crate) async fn stage_text(
    home: &Home,
    agent: AgentId,
    source: PathBuf,
) -> Result<(ContextFile, Option<String>), Refusal> {
    let shown = source.clone();
    let transcode = move |reader: &mut dyn Read, copy: &mut File| {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        let decoded = text::decode(&bytes);
        // The byte-order mark tells the kernel the encoding.
        copy.write_all("\u{feff}".as_bytes())?;
        copy.write_all(decoded.text.as_bytes()).map(|()| decoded.warning(shown.display()))
    };
    stage_with(home, agent, source, (ContextFormat::Text, CONTEXT_BYTES), open_regular, transcode).await
}

/// Copies a context that was stored before, for another agent or on another node.
pub(crate) async fn copy(
    home: &Home,
    from: PathBuf,
    to: AgentId,
    format: ContextFormat,
) -> Result<ContextFile, Refusal> {
    Ok(stage_with(home, to, from, (format, STORED_BYTES), open_regular, verbatim).await?.0)
}

fn open_regular(source: &Path) -> io::Result<File> {
    match fs::metadata(source)?.is_file() {
        true => File::open(source),
        false => Err(io::Error::other("it is not a regular file. Name a file that holds the text.")),
    }
}

fn verbatim(reader: &mut dyn Read, copy: &mut File) -> io::Result<u64> {
    io::copy(reader, copy)
}

/// Moves a value that a kernel has put into `outgoing/` in its session folder. It may be repeated after a crash.
pub(crate) async fn take_outgoing(
    home: &Home,
    agent: AgentId,
    session_dir: PathBuf,
    name: String,
) -> Result<ContextFile, Refusal> {
    let (source, format) = (session_dir.join(OUTGOING).join(&name), ContextFormat::Pickle);
    let outgoing = move || Folder::open(&session_dir)?.folder(OUTGOING);
    let (remove, open) = ((outgoing.clone(), name.clone()), move |_: &Path| outgoing()?.read(name));
    let taken = match tokio::fs::metadata(path(home, agent)).await {
        Ok(stored) => Ok(ContextFile { format, bytes: stored.len() }),
        Err(_) => stage_with(home, agent, source, (format, CONTEXT_BYTES), open, verbatim)
            .await
            .map(|staged| staged.0),
    };
    let _ = blocking(move || remove.0()?.remove(remove.1)).await;
    taken
}

async fn stage_with<T: Send + 'static>(
    home: &Home,
    agent: AgentId,
    source: PathBuf,
    (format, limit): (ContextFormat, u64),
    open: impl FnOnce(&Path) -> io::Result<File> + Send + 'static,
    write: impl FnOnce(&mut dyn Read, &mut File) -> io::Result<T> + Send + 'static,
) -> Result<(ContextFile, T), Refusal> {
    let (folder, target) = (home.contexts_dir(), path(home, agent));
    blocking(move || {
        let unreadable = |error: String| {
            RefusalKind::Usage.because(format!("cannot read the context {}: {error}", source.display()))
        };
        let reader = open(&source).map_err(|error| unreadable(error.to_string()))?;
        let size = reader.metadata().map_err(|error| unreadable(error.to_string()))?;
        if size.len() > limit {
            return Err(RefusalKind::Limit.because(format!(
                "the context is {} bytes, past the limit of {} GiB. Leave it in a file and pass the path.",
                size.len(),
                CONTEXT_BYTES >> 30
            )));
        }
        let partial = target.with_extension("partial");
        let copy = || {
            files::create_private_dir(&folder)?;
            let mut file = files::private().truncate(true).open(&partial)?;
            let written = write(&mut reader.take(limit), &mut file)?;
            let bytes = file.metadata()?.len();
            put_in_place(&partial, &target, bytes).map(|()| (ContextFile { format, bytes }, written))
        };
        copy().map_err(|error| unstorable(&partial, &error))
    })
    .await
}

/// A large context that another agent already has becomes a hard link to that one's file.
fn put_in_place(partial: &Path, target: &Path, bytes: u64) -> io::Result<()> {
    let Some(folder) = target.parent().filter(|_| bytes >= SHARED_BYTES) else {
        return files::move_durably(partial, target);
    };
    // So that children who are spawned together find each other's.
    let lock = File::open(folder)?;
    lock.lock()?;
    let is_candidate = |other: &PathBuf| {
        other.extension().is_none() && other.metadata().is_ok_and(|found| found.len() == bytes)
    };
    let twin =
        files::entries(folder).filter(is_candidate).find(|other| is_equal(other, partial).unwrap_or(false));
    if twin.is_none_or(|twin| fs::hard_link(twin, target).is_err()) {
        return files::move_durably(partial, target);
    }
    // The janitor goes by its age.
    File::open(target)?.set_modified(SystemTime::now())?;
    fs::remove_file(partial).and_then(|()| lock.sync_all())
}

/// For files of the same length.
fn is_equal(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other, mut expected) =
        (BufReader::new(File::open(one)?), File::open(other)?, Vec::new());
    while let piece @ [_, ..] = one.fill_buf()? {
        expected.resize(piece.len(), 0);
        other.read_exact(&mut expected)?;
        if piece != expected {
            return Ok(false);
        }
        one.consume(expected.len());
    }
    Ok(true)
}

pub(crate) async fn discard(home: &Home, agent: AgentId) {
    files::remove(path(home, agent)).await;
}

fn unstorable(partial: &Path, error: &io::Error) -> Refusal {
    files::discard(partial);
    RefusalKind::Failed
        .because(format!("cannot store the context in the home: {error}. Check that the disk has room."))
}
