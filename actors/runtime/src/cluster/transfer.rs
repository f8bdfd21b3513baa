//! File transfer between nodes. Each file has its own stream, with lower priority than mail.

use std::{io, path::Path};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use troupe_net::Responder;
use troupe_protocol::{
    Refusal, RefusalKind,
    peer::{PeerReply, PeerRequest},
};

use super::routes::{PeerError, Route, next_reply, unexpected_reply};
use crate::support::{
    clock,
    files::{self, Scratch, blocking},
};

const CHUNK_BYTES: usize = 256 * 1024;

/// Stores the chunks that answer `request`. `target` appears whole and durable, or not at all.
pub(crate) async fn download(
    route: &Route,
    request: &PeerRequest,
    target: &Path,
    limit: u64,
) -> Result<(), PeerError> {
    let failed = |error: io::Error| {
        RefusalKind::Failed
            .because(format!("cannot store {}: {error}. Check that the disk has room.", target.display()))
    };
    // Two attempts may overlap when a link is replaced.
    let partial = Scratch(target.with_extension(format!("{:x}.partial", clock::random_id())));
    target.parent().map_or(Ok(()), files::create_private_dir).map_err(failed)?;
    let (partial, file) = partial.fill(|path| files::private().open(path)).await.map_err(failed)?;
    let mut file = tokio::fs::File::from_std(file);
    let mut replies = route.request(request).await?;
    let mut received = 0;
    loop {
        match next_reply(&mut replies).await? {
            PeerReply::Chunk(bytes) => {
                received += bytes.len() as u64;
                if received > limit {
                    return Err(RefusalKind::Limit
                        .because(format!("the transfer is past its limit of {limit} bytes"))
                        .into());
                }
                file.write_all(&bytes).await.map_err(failed)?;
            }
            PeerReply::Done => break,
            _ => return Err(unexpected_reply()),
        }
    }
    file.flush().await.map_err(failed)?;
    let target = target.to_owned();
    Ok(blocking(move || files::move_durably(&partial.0, &target)).await.map_err(failed)?)
}

/// The other side of [`download`]. Returns the last reply.
pub(crate) async fn upload(path: &Path, responder: &mut Responder) -> Result<PeerReply, Refusal> {
    let lost =
        |error: io::Error| RefusalKind::NotFound.because(format!("cannot read {}: {error}", path.display()));
    let mut file = tokio::fs::File::open(path).await.map_err(lost)?;
    responder.set_bulk();
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        if file.read_buf(&mut chunk).await.map_err(lost)? == 0 {
            return Ok(PeerReply::Done);
        }
        responder.send(&PeerReply::Chunk(chunk)).await?;
    }
}
