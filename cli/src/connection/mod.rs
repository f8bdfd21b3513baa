//! A command's connection to its node. It starts the node on demand, and reconnects after a restart.

mod connect;
mod requests;

use std::time::Duration;

pub(crate) use connect::{Backoff, LocalHome, Start};
use troupe_protocol::{
    RELEASE, RefusalKind,
    client::{Reply, Request},
};
use troupe_runtime::{Client, ClientError};

use crate::{failure::Result, node, terminal};

/// How long a keeper gets to restart its node before a waiting client starts one.
const RESTART_GRACE: Duration = Duration::from_secs(2);

/// Extracts the fields of the expected kind of reply, or returns an error from the enclosing function.
macro_rules! unpack {
    ($reply:expr, $kind:ident { $($field:ident),* }) => {
        match $reply {
            troupe_protocol::client::Reply::$kind { $($field,)* .. } => ($($field),*),
            _ => return Err($crate::failure::Failure::unexpected_reply()),
        }
    };
}
pub(crate) use unpack;

pub(crate) struct Connection<'a> {
    local: &'a LocalHome,
    /// Taken out during a request, so that cancelling the request closes the connection.
    client: Option<Client>,
    /// Whether its keeper runs in the background. `None` before the first connection.
    kept: Option<bool>,
}

impl<'a> Connection<'a> {
    /// Checks the configuration, then connects, starting a node if none runs.
    pub(crate) async fn open(local: &'a LocalHome) -> Result<Self> {
        local.check_config()?;
        Self::open_unchecked(local).await
    }

    /// For the commands that must work even with a wrong configuration.
    pub(crate) async fn open_unchecked(local: &'a LocalHome) -> Result<Self> {
        let mut this = Self::unconnected(local);
        this.client = Some(this.reconnect().await?);
        Ok(this)
    }

    /// Connects with its first request, starting a node then if none runs.
    pub(crate) fn unconnected(local: &'a LocalHome) -> Self {
        Self { local, client: None, kept: None }
    }

    pub(crate) fn local(&self) -> &'a LocalHome {
        self.local
    }

    /// Returns the last reply. The request must be idempotent, since it is sent again after a restart.
    pub(crate) async fn call(&mut self, request: &Request) -> Result<Reply> {
        self.stream(0, |_| request.clone(), |_| Ok(Flow::More)).await
    }

    /// Like `call`, for a stream. After a restart, `request` is given the number of the last entry that arrived.
    pub(crate) async fn stream(
        &mut self,
        mut after: u64,
        request: impl Fn(u64) -> Request,
        mut streamed: impl FnMut(Reply) -> Result<Flow>,
    ) -> Result<Reply> {
        let backoff = Backoff::default();
        loop {
            let request = request(after);
            let attempt = self.attempt(&request, |reply| {
                if let Reply::Entry { entry } = &reply {
                    after = entry.seq;
                }
                streamed(reply)
            });
            match attempt.await? {
                Some(last) => return Ok(last),
                None => backoff.wait().await,
            }
        }
    }

    /// Sends a request once, and returns its last reply. `None` if the node went away, whether or not it had acted.
    pub(crate) async fn attempt(
        &mut self,
        request: &Request,
        mut streamed: impl FnMut(Reply) -> Result<Flow>,
    ) -> Result<Option<Reply>> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => self.reconnect().await?,
        };
        if let Err(error) = client.send(request).await {
            return lost(error);
        }
        loop {
            match client.next().await {
                Ok(Reply::Remark { text }) => terminal::note_once(&text),
                Ok(reply) if reply.is_last() => {
                    self.client = Some(client);
                    return Ok(Some(reply));
                }
                Ok(reply) => {
                    if streamed(reply)? == Flow::Enough {
                        return Ok(Some(Reply::Done));
                    }
                }
                Err(error) => return lost(error),
            }
        }
    }

    async fn reconnect(&mut self) -> Result<Client> {
        // Never start a node in place of a foreground `serve`: its user needs the home's lock to run it again.
        let start = match self.kept {
            None => Start::AtOnce,
            Some(true) => Start::After(RESTART_GRACE),
            Some(false) => Start::Never,
        };
        let client = self.local.connect(start).await?;
        note_release_mismatch(&client);
        self.kept = Some(node::has_background_keeper(&self.local.home));
        Ok(client)
    }
}

/// Whether a command wants the rest of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    More,
    Enough,
}

/// Turns an error into `None` if the same request may work once the node is back.
pub(crate) fn lost<T>(error: ClientError) -> Result<Option<T>> {
    match error {
        ClientError::NoNode | ClientError::Disconnected(_) => Ok(None),
        ClientError::Refused(refusal) if refusal.kind == RefusalKind::Restarting => Ok(None),
        ClientError::Refused(_) | ClientError::Protocol(_) => Err(error.into()),
    }
}

/// Sends one request with no retry, prints the node's remarks, and returns the last reply.
pub(crate) async fn call_once(client: &mut Client, request: &Request) -> Result<Reply, ClientError> {
    client.send(request).await?;
    loop {
        match client.next().await? {
            Reply::Remark { text } => terminal::note_once(&text),
            reply if reply.is_last() => return Ok(reply),
            _ => {}
        }
    }
}

pub(crate) fn note_release_mismatch(client: &Client) {
    let release = &client.welcome().release;
    if release != RELEASE {
        terminal::note_once(&format!(
            "the node runs troupe {release} and this is {RELEASE}; `troupe restart` replaces it, and all work \
             goes on"
        ));
    }
}
