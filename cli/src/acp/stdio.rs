//! Stdin and stdout as lines of a bounded length.

use std::io;

use agent_client_protocol::Lines;
use futures_util::{Sink, Stream, sink, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use troupe_protocol::limits::FRAME_BYTES;

pub(super) fn transport()
-> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send> {
    let outgoing = sink::unfold(tokio::io::stdout(), async |mut stdout, line: String| {
        stdout.write_all((line + "\n").as_bytes()).await?;
        stdout.flush().await.map(|()| stdout)
    });
    let incoming = stream::try_unfold(BufReader::new(tokio::io::stdin()), async |mut stdin| {
        loop {
            let mut bytes = Vec::new();
            if (&mut stdin).take(FRAME_BYTES as u64 + 1).read_until(b'\n', &mut bytes).await? == 0 {
                return Ok(None);
            }
            if bytes.len() > FRAME_BYTES {
                return Err(io::Error::other(format!("a message is larger than {} MiB", FRAME_BYTES >> 20)));
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                return Ok(Some((line.to_owned(), stdin)));
            }
        }
    });
    Lines::new(outgoing, incoming)
}
