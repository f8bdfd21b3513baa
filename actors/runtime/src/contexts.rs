//! The files behind agents' `context` variables. They are too large for the journal, so each is made
//! durable before its agent is admitted, and another node fetches it before it takes the agent.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use troupe_kernel::Folder;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{ContextFile, ContextFormat},
    limits::CONTEXT_BYTES,
    peer::PeerRequest,
};

use crate::{
    Home,
    cluster::Route,
    files::{self, blocking},
    transfer,
};

const OUTGOING: &str = "outgoing";

pub(crate) fn path(home: &Home, agent: AgentId) -> PathBuf {
    home.contexts_dir().join(agent.to_string())
}

/// Copies `source`, so that later edits to it change nothing.
pub(crate) async fn stage(
    home: &Home,
    agent: AgentId,
    source: PathBuf,
    format: ContextFormat,
) -> Result<ContextFile, Refusal> {
    let open = |source: &Path| match fs::metadata(source)?.is_file() {
        true => File::open(source),
        false => Err(io::Error::other("it is not a regular file. Name a file that holds the text.")),
    };
    stage_with(home, agent, source, format, open).await
}

/// Moves a value that a kernel has put into `outgoing/` in its session folder.
pub(crate) async fn take_outgoing(
    home: &Home,
    agent: AgentId,
    session_dir: PathBuf,
    name: String,
) -> Result<ContextFile, Refusal> {
    let source = session_dir.join(OUTGOING).join(&name);
    let open = move |_: &Path| {
        let folder = Folder::open(&session_dir)?.folder(OUTGOING)?;
        let file = folder.read(&name);
        let _ = folder.remove(&name);
        file
    };
    stage_with(home, agent, source, ContextFormat::Pickle, open).await
}

async fn stage_with(
    home: &Home,
    agent: AgentId,
    source: PathBuf,
    format: ContextFormat,
    open: impl FnOnce(&Path) -> io::Result<File> + Send + 'static,
) -> Result<ContextFile, Refusal> {
    let (folder, target) = (home.contexts_dir(), path(home, agent));
    blocking(move || {
        let unreadable = |error: String| {
            RefusalKind::Usage.because(format!("cannot read the context {}: {error}", source.display()))
        };
        let reader = open(&source).map_err(|error| unreadable(error.to_string()))?;
        let size = reader.metadata().map_err(|error| unreadable(error.to_string()))?;
        if size.len() > CONTEXT_BYTES {
            return Err(RefusalKind::Limit.because(format!(
                "the context is {} bytes, past the limit of {} GiB. Leave it in a file and pass the path.",
                size.len(),
                CONTEXT_BYTES >> 30
            )));
        }
        let partial = target.with_extension("partial");
        let copy = || {
            files::create_private_dir(&folder)?;
            let bytes = io::copy(
                &mut reader.take(CONTEXT_BYTES),
                &mut files::private().truncate(true).open(&partial)?,
            )?;
            files::move_durably(&partial, &target).map(|()| ContextFile { format, bytes })
        };
        copy().map_err(|error| unstorable(&partial, &error))
    })
    .await
}

pub(crate) async fn discard(home: &Home, agent: AgentId) {
    let path = path(home, agent);
    blocking(move || files::discard(&path)).await;
}

/// Fetches the context from the node that staged it, unless an earlier attempt has.
pub(crate) async fn fetch(
    home: &Home,
    route: &Route,
    agent: AgentId,
    context: ContextFile,
) -> Result<(), Refusal> {
    let target = path(home, agent);
    if tokio::fs::try_exists(&target).await.unwrap_or(false) {
        return Ok(());
    }
    transfer::download(route, &PeerRequest::Context(agent), &target, context.bytes.min(CONTEXT_BYTES)).await
}

fn unstorable(partial: &Path, error: &io::Error) -> Refusal {
    files::discard(partial);
    RefusalKind::Failed
        .because(format!("cannot store the context in the home: {error}. Check that the disk has room."))
}
