//! The client's end of the local socket.

use std::io::ErrorKind;

use troupe_net::{
    FrameError,
    local::{self, Reader, Writer},
};
use troupe_protocol::{
    CommandId, Refusal, RefusalKind,
    client::{Hello, Reply, Request, VERSION, Welcome},
    environment::Environment,
};

use crate::{storage::home::Home, support::clock};

/// One connection to a node, which serves one request at a time. It neither starts a node nor reconnects.
pub struct Client {
    reader: Reader,
    writer: Writer,
    welcome: Welcome,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    #[error("no node is running")]
    NoNode,
    /// The request may or may not have been carried out. One with a [`CommandId`] is safe to send again.
    #[error("the connection to the node was lost: {0}")]
    Disconnected(String),
    #[error(transparent)]
    Refused(Refusal),
    #[error("the node's answer makes no sense ({0}). If Troupe was upgraded, run `troupe restart`.")]
    Protocol(String),
}

/// A fresh id for one command. Keep it for every attempt at that command.
pub fn new_command() -> CommandId {
    CommandId(clock::random_id())
}

impl Client {
    /// `environment` brings keys to the node, and becomes that of the roots this client starts.
    pub async fn connect(home: &Home, environment: &Environment) -> Result<Self, ClientError> {
        let (mut reader, mut writer) =
            local::connect(home.path()).await.map_err(|error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => ClientError::NoNode,
                ErrorKind::PermissionDenied | ErrorKind::NotADirectory => {
                    ClientError::Refused(RefusalKind::Config.because(format!(
                        "cannot use the home {}: {error}. Set TROUPE_HOME to a folder of your own.",
                        home.path().display()
                    )))
                }
                _ => ClientError::Disconnected(error.to_string()),
            })?;
        writer.write(&Hello { version: VERSION, environment: environment.clone() }).await?;
        let welcome = reader.read().await?.ok_or_else(closed)?;
        Ok(Self { reader, writer, welcome })
    }

    pub fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    pub async fn send(&mut self, request: &Request) -> Result<(), ClientError> {
        Ok(self.writer.write(request).await?)
    }

    /// The next reply to the request in progress. Cancel-safe.
    pub async fn next(&mut self) -> Result<Reply, ClientError> {
        match self.reader.read().await?.ok_or_else(closed)? {
            Reply::Refused { refusal } => Err(ClientError::Refused(refusal)),
            reply => Ok(reply),
        }
    }

    /// Sends a request and returns its last reply, skipping any that stream before it.
    pub async fn call(&mut self, request: &Request) -> Result<Reply, ClientError> {
        self.send(request).await?;
        loop {
            let reply = self.next().await?;
            if reply.is_last() {
                return Ok(reply);
            }
        }
    }
}

fn closed() -> ClientError {
    ClientError::Disconnected("the node closed it".to_owned())
}

impl From<FrameError> for ClientError {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::TooLarge { .. } => Self::Refused(RefusalKind::Limit.because(error.to_string())),
            FrameError::Corrupt(..) => Self::Protocol(error.to_string()),
            _ => Self::Disconnected(error.to_string()),
        }
    }
}
