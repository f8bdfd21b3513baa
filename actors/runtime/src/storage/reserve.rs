//! Disk space that the node holds back, so that it can record an interrupt, a stop or a deletion on a full disk.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::FallocateFlags;
use tokio::{sync::oneshot, time::Instant};

use super::home::Home;
use crate::support::{
    files,
    supervision::{ChildSpec, Context, Handler, Port},
};

const BYTES: u64 = 4 << 20;
/// Enough for one order and the records that follow from it.
const PORTION_BYTES: u64 = 512 << 10;
const REFILL_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(crate) struct Reserve(Port<Message>);

enum Message {
    Fill,
    Release(oneshot::Sender<bool>),
}

struct ReserveFile {
    context: Context<Message>,
    path: PathBuf,
}

impl Reserve {
    pub(crate) fn spec(&self, home: &Home) -> ChildSpec {
        let path = home.path().join("reserve");
        ChildSpec::handler("reserve", &self.0, move |mut context| {
            context.set_alarm(Instant::now(), Message::Fill);
            ReserveFile { context, path: path.clone() }
        })
    }

    /// Gives a portion back to the disk. Returns false if none is left.
    pub(crate) async fn release(&self) -> bool {
        self.0.ask(Message::Release).await
    }
}

impl Handler for ReserveFile {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        let path = self.path.clone();
        match message {
            Message::Fill => match files::blocking(move || fill(&path)).await {
                Ok(()) => return,
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
                Err(error) => return tracing::debug!("no disk space is held in reserve: {error}"),
            },
            Message::Release(reply) => {
                let released = files::blocking(move || shorten(&path)).await;
                let released = released
                    .inspect_err(|error| tracing::warn!("cannot release the reserve of disk space: {error}"));
                let _ = reply.send(released.unwrap_or(false));
            }
        }
        self.context.set_alarm(Instant::now() + REFILL_AFTER, Message::Fill);
    }
}

fn shorten(path: &Path) -> io::Result<bool> {
    let file = files::private().open(path)?;
    let held = file.metadata()?.len();
    file.set_len(held.saturating_sub(PORTION_BYTES)).map(|()| held > 0)
}

fn fill(path: &Path) -> io::Result<()> {
    let file = files::private().open(path)?;
    let disk = rustix::fs::fstatvfs(&file)?;
    // Refilling the reserve must not fill the disk.
    if file.metadata()?.len() < BYTES && disk.f_bavail.saturating_mul(disk.f_frsize) < 2 * BYTES {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, BYTES)?)
}
