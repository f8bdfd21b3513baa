//! Holds kernels and jobs, so that they go on while their node restarts.
//!
//! The [`Keeper`] runs in the node's parent process, or inside the node if that has none. The node's end of the
//! connection is the [`KeeperLink`]. Whatever a node may not have committed when it died is given to the next one again:
//! cells' results, open calls and jobs' reports.

mod jobs;
mod kernels;
mod link;
mod memory_limit;
mod memory_use;
mod protocol;
mod server;
mod templates;

use std::{
    hash::{BuildHasher, RandomState},
    io,
    os::fd::OwnedFd,
    path::PathBuf,
};

use tokio::sync::{mpsc, oneshot};

use self::server::{Message, Server};
pub use self::{
    link::{KeeperLink, KeptKernel},
    protocol::{Kept, Launch, Life, Rules, VERSION},
};
use crate::{Python, system};

/// Dropping it ends every kernel and job.
pub struct Keeper {
    inbox: mpsc::UnboundedSender<Message>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct KeeperStatus {
    /// A node has finished starting.
    pub has_served: bool,
    /// It holds no kernel, job or result.
    pub is_empty: bool,
}

impl Keeper {
    /// `state_dir` is for its own files and its kernels' locks.
    pub fn start(state_dir: PathBuf) -> Self {
        let (inbox, messages) = mpsc::unbounded_channel();
        tokio::spawn(Server::new(state_dir, inbox.clone()).run(messages));
        Self { inbox }
    }

    /// Returns the socket for the next node. The last one is cut off.
    pub fn connect(&self) -> io::Result<OwnedFd> {
        let (ours, theirs) = system::socket_pair()?;
        self.inbox.send(Message::Connect(ours)).map_err(|_| io::Error::other("the keeper has crashed"))?;
        Ok(theirs)
    }

    /// Starts this Python's template, before any node asks for it.
    pub fn prepare(&self, python: Python) {
        let _ = self.inbox.send(Message::Prepare(python));
    }

    pub async fn status(&self) -> KeeperStatus {
        self.ask(Message::Status).await
    }

    /// Before a keeper of another version takes its place: lets each running cell finish, has each kernel save and end,
    /// and leaves the results for that keeper.
    pub async fn retire(&self) {
        self.ask(Message::Retire).await
    }

    /// Ends every kernel and job with no save, and waits for that.
    pub async fn stop(&self) {
        self.ask(Message::Stop).await
    }

    /// Resolves if it has crashed, or was stopped.
    pub async fn ended(&self) {
        self.inbox.closed().await;
    }

    async fn ask<T: Default>(&self, question: fn(oneshot::Sender<T>) -> Message) -> T {
        let (reply, answer) = oneshot::channel();
        let _ = self.inbox.send(question(reply));
        answer.await.unwrap_or_default()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.inbox.send(Message::Stop(oneshot::channel().0));
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}
