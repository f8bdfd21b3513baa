//! A scripted server that writes HTTP by hand, so that it can misbehave at any byte.

use std::{future::pending, io, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

#[derive(Clone, Copy)]
pub(crate) enum End {
    Clean,
    /// Closes the connection in the middle of the body.
    Cut,
    /// Never ends the body.
    Hold,
    /// Sends its first piece again and again.
    Repeat,
    /// Never sends the headers.
    Mute,
}

#[derive(Clone)]
pub(crate) struct Response {
    status: u16,
    headers: String,
    /// Each is one HTTP chunk, which the client sees as one read.
    pieces: Vec<Vec<u8>>,
    end: End,
}

impl Response {
    pub(crate) fn stream(pieces: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        let pieces = pieces.into_iter().map(Into::into).filter(|piece| !piece.is_empty()).collect();
        Self { status: 200, headers: String::new(), pieces, end: End::Clean }
    }

    pub(crate) fn new(status: u16, body: impl ToString) -> Self {
        Self { status, ..Self::stream([body.to_string()]) }
    }

    pub(crate) fn header(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    pub(crate) fn end(self, end: End) -> Self {
        Self { end, ..self }
    }
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) connection: usize,
    /// The request line and the headers.
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Request {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

struct Script {
    responses: Vec<Response>,
    requests: Mutex<Vec<Request>>,
}

pub(crate) struct Server {
    pub(crate) url: String,
    script: Arc<Script>,
    task: JoinHandle<()>,
}

impl Server {
    pub(crate) async fn start(responses: impl IntoIterator<Item = Response>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let script =
            Arc::new(Script { responses: responses.into_iter().collect(), requests: Mutex::default() });
        Self { url, task: tokio::spawn(accept(listener, Arc::clone(&script))), script }
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.script.requests.lock().clone()
    }

    pub(crate) async fn stop(self) {
        self.task.abort();
        self.task.await.unwrap_err();
    }
}

async fn accept(listener: TcpListener, script: Arc<Script>) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        connections.spawn(serve(socket, connections.len(), Arc::clone(&script)));
    }
}

async fn serve(socket: TcpStream, connection: usize, script: Arc<Script>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        socket.read_exact(&mut body).await?;
        let response = {
            let mut requests = script.requests.lock();
            requests.push(Request { connection, head, body: String::from_utf8(body).unwrap() });
            &script.responses[requests.len().min(script.responses.len()) - 1]
        };

        if let End::Mute = response.end {
            return pending().await;
        }
        let Response { status, headers, .. } = response;
        let head = format!("HTTP/1.1 {status} -\r\ntransfer-encoding: chunked\r\n{headers}\r\n");
        socket.write_all(head.as_bytes()).await?;
        for piece in &response.pieces {
            socket.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat()).await?;
        }
        match response.end {
            End::Clean => socket.write_all(b"0\r\n\r\n").await?,
            End::Repeat => loop {
                let piece = &response.pieces[0];
                socket
                    .write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())
                    .await?;
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            },
            End::Cut => return Ok(()),
            End::Hold | End::Mute => return pending().await,
        }
    }
}
