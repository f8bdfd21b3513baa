//! A user's cells: running one, and getting its output back to the client that asked.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use troupe_protocol::conversation::CellResult;

use super::{
    handle::{AgentError, AgentHandle},
    kernel::KernelMessage,
    slot::{Job, Slot},
};

pub(crate) enum ExecEvent {
    /// A streamed piece of output. The final result repeats these pieces.
    Output(String),
    /// The result, once committed.
    Finished(CellResult),
}

/// The clients that wait for cells. The output cap bounds each channel.
#[derive(Default)]
pub(super) struct Execs(Mutex<HashMap<u64, mpsc::UnboundedSender<ExecEvent>>>);

/// A user's cell. Dropping it interrupts the cell, unless that has ended.
pub(crate) struct Exec {
    slot: Arc<Slot>,
    cell: u64,
    events: mpsc::UnboundedReceiver<ExecEvent>,
}

impl Execs {
    pub(super) fn output(&self, cell: u64, text: &str) {
        if let Some(client) = self.0.lock().get(&cell) {
            let _ = client.send(ExecEvent::Output(text.to_owned()));
        }
    }

    pub(super) fn finish(&self, cell: u64, result: &CellResult) {
        if let Some(client) = self.0.lock().remove(&cell) {
            let _ = client.send(ExecEvent::Finished(result.clone()));
        }
    }

    pub(super) fn abandon_all(&self) {
        self.0.lock().clear();
    }
}

impl AgentHandle<'_> {
    pub(crate) async fn exec(self, code: String) -> Result<Exec, AgentError> {
        // A waiter keeps the agent awake, so the act below reaches this same slot.
        let (waiter, _until_return) = oneshot::channel::<()>();
        let slot = self.submit(Job::Until(Box::new(move |_| waiter.is_closed())))?;
        self.act(move |step| {
            let cell = step.exec(code)?;
            let (client, events) = mpsc::unbounded_channel();
            slot.execs.0.lock().insert(cell, client);
            Ok(Exec { slot, cell, events })
        })
        .await
    }
}

impl Exec {
    /// None if the agent can no longer report.
    pub(crate) async fn next(&mut self) -> Option<ExecEvent> {
        self.events.recv().await
    }
}

impl Drop for Exec {
    fn drop(&mut self) {
        if self.slot.execs.0.lock().remove(&self.cell).is_some() {
            self.slot.kernel.cast(KernelMessage::Interrupt(Some(self.cell)));
        }
    }
}
