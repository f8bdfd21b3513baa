//! MCP on a process's stdin and stdout: one JSON message a line.

use std::io;

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use troupe_protocol::mcp::McpFault;

use super::{Head, too_large, unreadable};
use crate::services::mcp::MESSAGE_BYTES;

/// Messages that wait in each direction.
const QUEUE: usize = 16;

pub(super) struct Pipes {
    outbox: mpsc::Sender<Vec<u8>>,
    inbox: mpsc::Receiver<ServerJsonRpcMessage>,
}

/// The tasks that read and write, so that a cancelled call never leaves half a line.
pub(super) struct Pumps {
    _tasks: JoinSet<()>,
    /// Why the reading was given up, if it was.
    pub(super) fault: oneshot::Receiver<McpFault>,
}

pub(super) fn open(mut stdin: ChildStdin, stdout: ChildStdout) -> (Pipes, Pumps) {
    let (outbox, mut lines) = mpsc::channel::<Vec<u8>>(QUEUE);
    let (deliver, inbox) = mpsc::channel(QUEUE);
    let (give_up, fault) = oneshot::channel();
    let (mut tasks, answers) = (JoinSet::new(), outbox.clone());
    tasks.spawn(async move {
        while let Some(line) = lines.recv().await
            && stdin.write_all(&line).await.is_ok()
        {}
    });
    tasks.spawn(async move {
        if let Err(fault) = read(stdout, &deliver, &answers).await {
            let _ = give_up.send(fault);
        }
    });
    (Pipes { outbox, inbox }, Pumps { _tasks: tasks, fault })
}

/// Servers print banners and logs here too, so a line that is no message is passed over.
async fn read(
    stdout: ChildStdout,
    deliver: &mpsc::Sender<ServerJsonRpcMessage>,
    answers: &mpsc::Sender<Vec<u8>>,
) -> Result<(), McpFault> {
    let mut stdout = BufReader::new(stdout);
    loop {
        let mut line = Vec::new();
        match (&mut stdout).take(MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) if length > MESSAGE_BYTES => return Err(too_large()),
            Ok(_) => tokio::task::coop::consume_budget().await,
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let Some(head) = Head::of_wanted(line) else { continue };
        // Replies would pile up if a server sent requests without reading its input.
        if head.method.is_some() && answers.capacity() == 0 {
            continue;
        }
        if let Some(message) = decode(line, &head)
            && deliver.send(message).await.is_err()
        {
            return Ok(());
        }
    }
}

fn decode(line: &[u8], head: &Head) -> Option<ServerJsonRpcMessage> {
    match serde_json::from_slice(line) {
        Ok(message) => Some(message),
        Err(_) if head.method.is_some() => None,
        Err(cause) => serde_json::from_value(unreadable(&head.id, cause)).ok(),
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outbox = self.outbox.clone();
        async move {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            outbox.send(line).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.inbox.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inbox.close();
        Ok(())
    }
}
