//! A command's connection to its node, which starts the node on demand and outlasts its restarts.

mod connect;
mod place;
mod requests;

use std::time::Duration;

pub(crate) use connect::{Pause, Start};
pub(crate) use place::Place;
use troupe_protocol::{
    RELEASE, RefusalKind,
    client::{Reply, Request},
};
use troupe_runtime::{Client, ClientError};

use crate::{failure::Result, node, terminal};

/// How long a kept node has to come back by itself before a waiting client starts one.
const COMEBACK: Duration = Duration::from_secs(2);

/// Takes the fields out of the one kind of reply that a request ends with, or fails the function.
macro_rules! unpack {
    ($reply:expr, $kind:ident { $($field:ident),* }) => {
        match $reply {
            troupe_protocol::client::Reply::$kind { $($field),* } => ($($field),*),
            _ => return Err($crate::failure::Failure::unexpected_reply()),
        }
    };
}
pub(crate) use unpack;

pub(crate) struct Session<'a> {
    place: &'a Place,
    /// Absent while a request is under way, so that an abandoned one takes its connection with it.
    client: Option<Client>,
    /// Whether a keeper ran the node, once there has been one.
    kept: Option<bool>,
}

impl<'a> Session<'a> {
    /// Checks the configuration, then connects, starting a node if none runs.
    pub(crate) async fn open(place: &'a Place) -> Result<Self> {
        place.check_config()?;
        Self::open_unchecked(place).await
    }

    /// For the commands that must work even with a wrong configuration.
    pub(crate) async fn open_unchecked(place: &'a Place) -> Result<Self> {
        let mut this = Self::unconnected(place);
        this.client = Some(this.reconnect().await?);
        Ok(this)
    }

    /// Connects with its first request, starting a node then if none runs.
    pub(crate) fn unconnected(place: &'a Place) -> Self {
        Self { place, client: None, kept: None }
    }

    pub(crate) fn place(&self) -> &'a Place {
        self.place
    }

    /// The last reply to a request that is safe to send again, as it is after a restart.
    pub(crate) async fn call(&mut self, request: &Request) -> Result<Reply> {
        self.stream(0, |_| request.clone(), |_| Ok(Flow::More)).await
    }

    /// Sends `request` until it ends. After a restart it is given the number of the last entry that arrived.
    pub(crate) async fn stream(
        &mut self,
        mut after: u64,
        request: impl Fn(u64) -> Request,
        mut streamed: impl FnMut(Reply) -> Result<Flow>,
    ) -> Result<Reply> {
        let mut pause = Pause::default();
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
                None => pause.take().await,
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
                Ok(Reply::Remark { text }) => terminal::remark(&text),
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
        // Whoever ran `serve` by hand will want the home's lock back.
        let start = match self.kept {
            None => Start::AtOnce,
            Some(true) => Start::After(COMEBACK),
            Some(false) => Start::Never,
        };
        let client = self.place.connect(start).await?;
        remark_on_release(&client);
        self.kept = Some(node::has_keeper(&self.place.home));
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

/// The last reply to one request on a bare connection, with its remarks shown.
pub(crate) async fn call_once(client: &mut Client, request: &Request) -> Result<Reply, ClientError> {
    client.send(request).await?;
    loop {
        match client.next().await? {
            Reply::Remark { text } => terminal::remark(&text),
            reply if reply.is_last() => return Ok(reply),
            _ => {}
        }
    }
}

pub(crate) fn remark_on_release(client: &Client) {
    let release = &client.welcome().release;
    if release != RELEASE {
        terminal::remark(&format!(
            "the node runs troupe {release} and this is {RELEASE}; `troupe restart` replaces it, and all work \
             goes on"
        ));
    }
}
