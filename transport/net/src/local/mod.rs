//! The socket between a node and its clients, and the lock that gives a home one node.
//!
//! Frames are JSON, of at most [`FRAME_BYTES`]. Both ends check that the other runs as the same user.

mod lock;
mod os;
mod sandboxed;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::net::{
    UnixListener, UnixStream,
    unix::{OwnedReadHalf, OwnedWriteHalf},
};
use troupe_protocol::limits::FRAME_BYTES;

pub use self::lock::HomeLock;
use crate::{
    FrameError,
    frame::{Codec, FrameReader, FrameWriter},
};

const SOCKET_NAME: &str = "node.sock";
/// How long a client waits before it tries a full backlog again.
const BACKLOG_PAUSE: Duration = Duration::from_millis(10);

/// The node's end. It removes the socket when it is dropped.
#[derive(Debug)]
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Listener {
    /// Holding the lock proves that an existing socket file is stale. Must be called inside a Tokio runtime.
    pub fn bind(home: &Path, _lock: &HomeLock) -> io::Result<Self> {
        let path = std::path::absolute(home.join(SOCKET_NAME))?;
        let bind = || {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            let socket = os::listen(os::SocketPath::new(home, SOCKET_NAME)?.as_path())?;
            Ok(Self { socket, inode: os::inode(&path)?, path: path.clone() })
        };
        bind().map_err(|error| failed("listen on", &path, &error))
    }

    /// False once the socket's file has been removed or replaced, so that no client can reach this.
    pub fn is_reachable(&self) -> bool {
        os::inode(&self.path).is_ok_and(|inode| inode == self.inode)
    }

    /// The next client of this user; others are dropped. Cancel-safe.
    pub async fn accept(&self) -> io::Result<(Reader, Writer)> {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => match os::check_same_user(&stream) {
                    Ok(()) => {
                        let is_sandboxed = sandboxed::is_sandboxed(&stream);
                        return Ok(split(stream, is_sandboxed));
                    }
                    Err(error) => tracing::warn!(%error, "turned a client away"),
                },
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // If the lock was released first, the socket file may already be the next node's.
        if self.is_reachable() {
            // If this fails, the next node replaces the file.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Fails with `NotFound` or `ConnectionRefused` when no node listens, and waits for one that is only slow.
pub async fn connect(home: &Path) -> io::Result<(Reader, Writer)> {
    let connect = async {
        let path = os::SocketPath::new(home, SOCKET_NAME)?;
        let stream = loop {
            match UnixStream::connect(path.as_path()).await {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(BACKLOG_PAUSE).await
                }
                connected => break connected?,
            }
        };
        // Check before sending anything, because a client's hello carries its keys.
        os::check_same_user(&stream)?;
        Ok(split(stream, false))
    };
    connect.await.map_err(|error| failed("connect to", &home.join(SOCKET_NAME), &error))
}

#[derive(Debug)]
pub struct Reader {
    frames: FrameReader<OwnedReadHalf, JsonText>,
    is_sandboxed: bool,
}

impl Reader {
    /// `None` at a clean end. Cancel-safe.
    pub async fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>, FrameError> {
        self.frames.read().await
    }

    /// Whether the client is sandboxed. True if that cannot be determined.
    pub fn is_sandboxed(&self) -> bool {
        self.is_sandboxed
    }
}

/// Dropping it ends the stream for the other side.
pub type Writer = FrameWriter<OwnedWriteHalf, JsonText>;

fn split(stream: UnixStream, is_sandboxed: bool) -> (Reader, Writer) {
    let (read, write) = stream.into_split();
    (Reader { frames: FrameReader::new(read, FRAME_BYTES), is_sandboxed }, Writer::new(write, FRAME_BYTES))
}

/// Adds the path to the message, and keeps the error kind, which callers match on.
fn failed(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

#[derive(Debug)]
pub struct JsonText;

impl Codec for JsonText {
    fn encode<T: Serialize>(value: &T, output: &mut Vec<u8>) -> Result<(), FrameError> {
        serde_json::to_writer(output, value).map_err(|error| FrameError::Unencodable(error.to_string()))
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FrameError> {
        serde_json::from_slice(bytes).map_err(|error| FrameError::Corrupt(error.to_string()))
    }
}
