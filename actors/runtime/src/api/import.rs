//! Creating roots with existing history. It is too large for mail, so their records go straight to the journal.

use std::{fs::File, io::Read, path::Path};

use troupe_core::{
    Profile,
    initial_history::{self, Past},
    session_file::{self, Loaded},
};
use troupe_protocol::{AgentId, CommandId, Refusal, RefusalKind, agent::AgentSpec, limits::HISTORY_BYTES};

use super::requests::ClientApi;
use crate::{
    agents::AgentError,
    cluster::directory::Row,
    storage::journal::Record,
    support::{clock, files::blocking, shutdown::Stopping},
};

/// Derived from the command id, so that a retried command finds the root that it already made.
pub(crate) fn id_for(command: CommandId) -> AgentId {
    AgentId(command.0)
}

/// The root, if an earlier attempt has made it.
pub(crate) async fn earlier(api: &ClientApi, id: AgentId) -> Result<Option<Row>, Refusal> {
    if api.directory.get(id).is_none() && api.journal.load(id).await?.version() == 0 {
        return Ok(None);
    }
    Ok(Some(listed(api, id).await?))
}

pub(crate) async fn profile(api: &ClientApi, spec: AgentSpec) -> Result<Profile, AgentError> {
    api.agents.user_outbox().act(move |user_outbox| Ok(user_outbox.profile_for(spec))).await
}

/// All of the records are committed, or none.
pub(crate) async fn create(api: &ClientApi, profile: Profile, past: Past) -> Result<Row, AgentError> {
    let id = profile.spec.id;
    api.worktrees.claim(&profile.spec).await;
    let (agent, records) = blocking(move || {
        let (agent, records) = initial_history::found(profile, past, clock::now());
        (agent, Record::all(records))
    })
    .await;
    if records.iter().map(|record| record.bytes() as u64).sum::<u64>() > HISTORY_BYTES {
        return Err(RefusalKind::Limit.because(format!(
            "the history is past the limit of {} MiB for a copy. Start a new root, and point it to the transcript.",
            HISTORY_BYTES >> 20)).into());
    }
    // A client that leaves now must not leave a root that is stored and not listed.
    let (journal, agents) = (api.journal.clone(), api.agents.clone());
    let stored =
        tokio::spawn(
            async move { journal.import(&agent, None, records).await.inspect(|()| agents.wake(id)) },
        );
    stored.await.map_err(|_| Stopping)??;
    listed(api, id).await
}

async fn listed(api: &ClientApi, id: AgentId) -> Result<Row, AgentError> {
    if api.directory.get(id).is_none() {
        api.agents.get(id).read(|_| ()).await?;
    }
    Ok(api.directory.until(|| api.directory.get(id)).await)
}

/// It blocks on the disk.
pub(crate) fn read_session_file(path: &Path) -> Result<Loaded, Refusal> {
    let read = || {
        let found = path.metadata().map_err(|error| error.to_string())?;
        if !found.is_file() {
            return Err("it is not a regular file".to_owned());
        }
        if found.len() > HISTORY_BYTES {
            return Err(format!("it is past the limit of {} MiB", HISTORY_BYTES >> 20));
        }
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(HISTORY_BYTES).read_to_end(&mut bytes))
            .map_err(|error| error.to_string())?;
        session_file::read(&bytes)
    };
    read().map_err(|fault| RefusalKind::Usage.because(format!("cannot resume {}: {fault}.", path.display())))
}
