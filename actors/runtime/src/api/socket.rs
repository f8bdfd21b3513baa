//! The node's end of the local socket: one actor for each connection.

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::{Mutex, Semaphore};
use troupe_net::{
    FrameError,
    local::{HomeLock, Listener, Reader, Writer},
};
use troupe_protocol::{
    RELEASE, Refusal, RefusalKind,
    client::{Hello, Reply, Request, VERSION, Welcome},
};

use super::requests::{Asker, ClientApi, Replies, Session};
use crate::support::{
    folder_watch::FolderWatch,
    shutdown::Ending,
    supervision::{self, ChildSpec, Port, SupervisorMessage},
};

/// More wait in the socket's backlog.
const CONNECTIONS: usize = 4096;
const HELLO_LIMIT: Duration = Duration::from_secs(30);
/// Accepting fails while the process is out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How often the node checks that its socket and lock are still in the home, if it cannot watch the home.
const SOCKET_CHECK: Duration = Duration::from_secs(2);
/// A watch does not tell of everything, such as the renaming of a folder above the home.
const WATCHED_SOCKET_CHECK: Duration = Duration::from_secs(600);

/// The socket, and the lock that entitles the node to it.
pub(crate) struct ClientSocket {
    pub(crate) lock: Arc<HomeLock>,
    pub(crate) listener: Mutex<Listener>,
}

pub(crate) fn spec(api: Arc<ClientApi>, socket: ClientSocket) -> ChildSpec {
    let socket = Arc::new(socket);
    ChildSpec::supervisor("clients", supervision::NODE, move |port| {
        vec![ChildSpec::routine("listener", (api.clone(), socket.clone(), port.clone()), accept)]
    })
}

/// Without its socket the node could never be stopped, and without its lock a second node could start.
fn restore_socket(api: &ClientApi, lock: &HomeLock, listener: &mut Listener) {
    let home = api.home.path();
    if !lock.is_intact(home) {
        tracing::error!("the lock in {} has been removed", home.display());
        api.shutdown.end(if api.home.node_file().exists() { Ending::Restart } else { Ending::Shutdown });
    } else if !listener.is_reachable() {
        match Listener::bind(home, lock) {
            Ok(fresh) => *listener = fresh,
            Err(error) => tracing::warn!("the socket has been removed: {error}"),
        }
    }
}

/// The moments at which to look whether the socket and the lock are still there.
fn checks(home: &Path) -> impl Stream<Item = ()> {
    stream::unfold(None::<FolderWatch>, move |mut watch| async move {
        if let Some(watch) = &mut watch {
            let _ = tokio::time::timeout(WATCHED_SOCKET_CHECK, watch.next()).await;
        }
        // Also after an event, so that a home that is being deleted is gone by then.
        tokio::time::sleep(SOCKET_CHECK).await;
        Some(((), watch.or_else(|| FolderWatch::watch(home).ok())))
    })
}

async fn accept((api, socket, supervisor): (Arc<ClientApi>, Arc<ClientSocket>, Port<SupervisorMessage>)) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    let mut listener = socket.listener.lock().await;
    let mut checks = pin!(checks(api.home.path()));
    while let Ok(place) = room.clone().acquire_owned().await {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = checks.next() => {
                restore_socket(&api, &socket.lock, &mut listener);
                continue;
            }
        };
        match accepted {
            Ok((reader, writer)) => {
                let api = api.clone();
                let connection = ChildSpec::oneshot_task("connection", async move {
                    Connection { reader, writer }.serve(&api).await;
                    drop(place);
                });
                let _ = supervisor.actor().await.cast(SupervisorMessage::Add(connection));
            }
            Err(error) => {
                tracing::warn!("cannot accept a client: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

struct Connection {
    reader: Reader,
    writer: Writer,
}

impl Connection {
    async fn serve(mut self, api: &ClientApi) {
        if let Some(refusal) = self.converse(api).await.err().and_then(|error| error.refusal()) {
            let _ = self.writer.write(&Reply::Refused { refusal }).await;
        }
    }

    async fn converse(&mut self, api: &ClientApi) -> Result<(), FrameError> {
        let Ok(hello) = tokio::time::timeout(HELLO_LIMIT, self.reader.read::<Hello>()).await else {
            return Ok(());
        };
        let Some(Hello { version, environment }) = hello? else { return Ok(()) };
        let welcome = Welcome { version: VERSION, release: RELEASE.to_owned(), pid: std::process::id() };
        // A sandboxed client is refused, and its environment is ignored.
        if self.reader.is_sandboxed() {
            self.writer.write(&welcome).await?;
            let _ = tokio::time::timeout(HELLO_LIMIT, self.reader.read::<Request>()).await;
            return self.writer.write(&Reply::Refused { refusal: sandbox_refusal() }).await;
        }
        let session = Session { config: api.settings.refresh(&environment), environment };
        self.writer.write(&welcome).await?;
        loop {
            let last = match self.reader.read::<Request>().await {
                Ok(None) => return Ok(()),
                Ok(Some(request)) if version > VERSION && !works_across_versions(&request) => {
                    Err(version_refusal(version))
                }
                Ok(Some(request)) => match self.answer(api, &session, request).await? {
                    Some(last) => last,
                    None => return Ok(()),
                },
                Err(FrameError::Corrupt(_)) if version > VERSION => Err(version_refusal(version)),
                Err(corrupt @ FrameError::Corrupt(_)) => Err(RefusalKind::Usage.because(corrupt.to_string())),
                Err(error) => return Err(error),
            };
            let written = self.writer.write(&last.unwrap_or_else(|refusal| Reply::Refused { refusal })).await;
            api.shutdown.end_if_asked();
            written?;
        }
    }

    /// None if the client disconnected, or sent another message, before the last reply.
    async fn answer(
        &mut self,
        api: &ClientApi,
        session: &Session,
        request: Request,
    ) -> Result<Option<Result<Reply, Refusal>>, FrameError> {
        let (replies, mut stream) = Replies::channel();
        let answer = async move { Ok(api.answer(Asker::Client(session), request, &replies).await) };
        let relay = async {
            while let Some(reply) = stream.recv().await {
                self.writer.write(&reply).await?;
            }
            Ok::<(), FrameError>(())
        };
        tokio::select! {
            biased;
            done = async { tokio::try_join!(answer, relay) } => Ok(Some(done?.0)),
            _ = self.reader.read::<Request>() => Ok(None),
        }
    }
}

fn works_across_versions(request: &Request) -> bool {
    matches!(request, Request::Status | Request::Shutdown { .. } | Request::Restart)
}

fn sandbox_refusal() -> Refusal {
    RefusalKind::Failed.because(
        "a sandboxed process cannot command the node. If this is none, raise its limit on file locks (`ulimit -Hx`) to the node's: a lower one is how a sandbox is marked.",
    )
}

fn version_refusal(client: u32) -> Refusal {
    RefusalKind::Version.because(format!(
        "this client speaks protocol {client}, and the running node (Troupe {RELEASE}) speaks {VERSION}. Run `troupe restart` to replace the node; all work goes on."
    ))
}
