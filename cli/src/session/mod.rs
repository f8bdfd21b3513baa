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

use crate::{
    failure::{Failure, Result},
    node, terminal,
};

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
        let client = place.connect(Start::AtOnce).await?;
        remark_on_release(&client);
        Ok(Self { place, client: Some(client), kept: Some(node::has_keeper(&place.home)) })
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
        let mut pause = Pause::default();
        loop {
            match self.attempt(request, |_| Ok(Flow::More)).await? {
                Attempt::Ended(reply) => return Ok(*reply),
                Attempt::Lost => pause.take().await,
            }
        }
    }

    /// Sends a request once, and hands each streamed reply to `streamed`.
    pub(crate) async fn attempt(
        &mut self,
        request: &Request,
        mut streamed: impl FnMut(Reply) -> Result<Flow>,
    ) -> Result<Attempt> {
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
                    return Ok(Attempt::Ended(Box::new(reply)));
                }
                Ok(reply) => {
                    if streamed(reply)? == Flow::Enough {
                        return Ok(Attempt::Ended(Box::new(Reply::Done)));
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

pub(crate) enum Attempt {
    Ended(Box<Reply>),
    /// The node went away or is restarting. It may or may not have acted.
    Lost,
}

fn lost(error: ClientError) -> Result<Attempt> {
    if is_passing(&error) { Ok(Attempt::Lost) } else { Err(Failure::from(error)) }
}

/// Whether the same request may work once the node is back.
pub(crate) fn is_passing(error: &ClientError) -> bool {
    match error {
        ClientError::NoNode | ClientError::Disconnected(_) => true,
        ClientError::Refused(refusal) => refusal.kind == RefusalKind::Restarting,
        ClientError::Protocol(_) => false,
    }
}

/// The last reply to one request on a bare connection, with its remarks shown.
pub(crate) async fn call_once(
    client: &mut Client,
    request: &Request,
) -> std::result::Result<Reply, ClientError> {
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
