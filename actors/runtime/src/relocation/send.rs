//! Sending a copy of an agent to another node, as its standby or for a move. Records go in pages, and of the files
//! only the chunks that the other node lacks.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use tokio::sync::mpsc;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    agent::WorktreeSpec,
    peer::{ByteBuf, Json, PeerReply, PeerRequest},
    replica::{self, ReplicaReply, ReplicaRequest},
};

use crate::{
    agents::{AgentError, hooks::Committed},
    cluster::{self, PeerError, Route},
    services::sandbox::{self, Confinement},
    storage::{
        journal::Journal,
        replicas::manifest::{self, Chunk, Place, Scan},
        session::SessionDir,
        staging,
    },
    support::files::{self, blocking},
};

/// Small enough that a commit of records never waits long behind one.
const BATCH_BYTES: usize = 1024 * 1024;

/// One agent's copy on the node at the end of `route`.
pub(super) struct Target<'a> {
    pub(super) route: &'a Route,
    /// What the copy is kept under: the family's root, or a move's own id.
    pub(super) root: AgentId,
    pub(super) agent: AgentId,
}

pub(super) async fn ask(route: &Route, request: ReplicaRequest) -> Result<ReplicaReply, PeerError> {
    match route.call(&PeerRequest::Replica(Json(request))).await? {
        PeerReply::Replica(Json(reply)) => Ok(reply),
        _ => Err(cluster::unexpected_reply()),
    }
}

/// Reads what has changed of an agent's context and session folder. See [`Scan::refresh`].
pub(super) fn scan_agent(
    scan: &mut Scan,
    context: &Path,
    session: &SessionDir,
    kept: Option<&Path>,
    skips: &dyn Fn(&Path) -> bool,
) -> io::Result<Option<PathBuf>> {
    let unreadable = scan.refresh(staging::CONTEXT.as_ref(), context, None, skips)?;
    Ok(scan.refresh(staging::SESSION.as_ref(), session.path(), kept, skips)?.or(unreadable))
}

pub(super) fn unreadable(error: io::Error) -> Refusal {
    RefusalKind::Failed.because(format!("its files cannot be read: {error}"))
}

impl Target<'_> {
    /// Sends `latest`, the last records, and then whatever else is lacking. Returns how many records the copy holds, and
    /// whether it has files.
    pub(super) async fn send_records(
        &self,
        journal: &Journal,
        Committed { epoch, arrived, version, .. }: Committed<'_>,
        latest: Vec<replica::Record>,
    ) -> Result<(u64, bool), PeerError> {
        let Self { route, root, agent } = *self;
        let (mut after, mut records) = (version - latest.len() as u64, latest);
        loop {
            let append =
                ReplicaRequest::Append { root, agent, epoch, arrived, total: version, after, records };
            let ReplicaReply::Holds { records: held, files } = ask(route, append).await? else {
                return Err(cluster::unexpected_reply());
            };
            if held >= version {
                return Ok((held, files));
            }
            (after, records) = (held, journal.copies(agent, held).await?);
            if records.is_empty() {
                return Err(PeerError::Unavailable(AgentError::Moved.into()));
            }
        }
    }

    /// Makes the scanned files the copy's, as of the time `at`. Only chunks that were hashed inside the confinement are
    /// sent, so a link cannot expose files outside it.
    pub(super) async fn send_files(
        &self,
        scan: &mut Scan,
        worktree: Option<&WorktreeSpec>,
        at: Timestamp,
        confinement: Option<Confinement>,
    ) -> Result<(), PeerError> {
        let Self { route, root, agent } = *self;
        loop {
            let text = serde_json::to_vec(&scan.manifest(worktree.cloned()))
                .map_err(|error| unreadable(error.into()))?;
            let mut parts = Vec::new();
            manifest::chunks(text.as_slice(), |id, bytes| parts.push((id.to_owned(), bytes)))
                .map_err(unreadable)?;
            let manifest = parts.iter().map(|(id, _)| id.clone()).collect();
            let mut lacking: HashSet<String> =
                match ask(route, ReplicaRequest::Files { root, agent, manifest, at }).await? {
                    ReplicaReply::Lacks(lacking) if lacking.is_empty() => return Ok(()),
                    ReplicaReply::Lacks(lacking) => lacking.into_iter().collect(),
                    _ => return Err(cluster::unexpected_reply()),
                };
            for (_, bytes) in parts.into_iter().filter(|(id, _)| lacking.remove(id)) {
                self.send_chunks(vec![ByteBuf::from(bytes)]).await?;
            }
            for (name, source) in self.send_unchanged(scan, &mut lacking).await? {
                let held = scan
                    .chunks_of(&name)
                    .iter()
                    .map(|chunk| chunk.id.clone())
                    .filter(|id| !lacking.contains(id));
                let content = self.send_while_reading(source, held.collect(), confinement.clone()).await?;
                scan.replace(&name, content);
            }
        }
    }

    /// Takes what it sends out of `lacking`. Returns the name and the path of each file that has changed since the scan.
    async fn send_unchanged(
        &self,
        scan: &Scan,
        lacking: &mut HashSet<String>,
    ) -> Result<BTreeMap<PathBuf, PathBuf>, PeerError> {
        let (mut wanted, mut changed) = (lacking.clone(), BTreeMap::new());
        let places: Vec<Place<'_>> = scan.places().filter(|place| wanted.remove(&place.chunk.id)).collect();
        let mut places = places.into_iter().peekable();
        while places.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(place) = places.next_if(|place| bytes + place.chunk.bytes <= BATCH_BYTES) {
                bytes += place.chunk.bytes;
                batch.push(place);
            }
            let reads: Vec<_> = batch
                .iter()
                .map(|place| (place.chunk.clone(), place.source.to_owned(), place.offset))
                .collect();
            let read = blocking(move || {
                reads.iter().map(|(chunk, path, offset)| read(chunk, path, *offset)).collect::<Vec<_>>()
            });
            let mut chunks = Vec::new();
            for (place, bytes) in batch.iter().zip(read.await) {
                match bytes {
                    Some(bytes) => chunks.extend(lacking.remove(&place.chunk.id).then_some(bytes)),
                    None => drop(changed.insert(place.name.to_owned(), place.source.to_owned())),
                }
            }
            self.send_chunks(chunks).await?;
        }
        Ok(changed)
    }

    /// Hashes and sends a file in one pass, which no writer can defeat. Returns its chunks, or None if it is gone.
    async fn send_while_reading(
        &self,
        source: PathBuf,
        held: HashSet<String>,
        confinement: Option<Confinement>,
    ) -> Result<Option<Vec<Chunk>>, PeerError> {
        let (sender, mut read) = mpsc::channel(4);
        let reading = sandbox::within(confinement, move || {
            let file = match files::open_untrusted(&source) {
                Ok(file) if file.metadata()?.is_file() => file,
                Err(error) if source.is_file() && !source.is_symlink() => return Err(error),
                _ => return Ok(None),
            };
            let length = file.metadata()?.len();
            let pass_on = |id: &str, bytes| {
                drop((!held.contains(id)).then(|| sender.blocking_send(ByteBuf::from(bytes))))
            };
            manifest::chunks(file.take(length), pass_on).map(Some)
        });
        let sending = async move {
            while let Some(chunk) = read.recv().await {
                self.send_chunks(vec![chunk]).await?;
            }
            Ok::<_, PeerError>(())
        };
        let (content, sent) = tokio::join!(reading, sending);
        sent?;
        Ok(content?.map_err(unreadable)?)
    }

    async fn send_chunks(&self, chunks: Vec<ByteBuf>) -> Result<(), PeerError> {
        self.route
            .call(&PeerRequest::ReplicaChunks { root: self.root, agent: self.agent, chunks })
            .await
            .map(drop)
    }
}

/// None if the file no longer has the chunk there.
fn read(chunk: &Chunk, path: &Path, offset: u64) -> Option<ByteBuf> {
    let mut bytes = vec![0; chunk.bytes];
    files::open_untrusted(path).ok()?.read_exact_at(&mut bytes, offset).ok()?;
    (manifest::chunk_id(&bytes) == chunk.id).then(|| ByteBuf::from(bytes))
}
