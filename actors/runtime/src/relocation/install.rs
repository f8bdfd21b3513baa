//! Installing an agent on this node from a copy of its records and files. Moves and takeovers both end here.

use std::{fs, io, path::Path, sync::Arc};

use troupe_core::{Agent, Context, Event, Step, moved_folder};
use troupe_protocol::{AgentId, Refusal, RefusalKind, Timestamp, agent::ContextFormat};

use crate::{
    cluster::Cluster,
    services::worktrees::Worktrees,
    storage::{
        contexts,
        home::Home,
        journal::{Journal, Record},
        staging,
    },
    support::{
        clock,
        files::{self, Scratch, blocking},
        settings::{self, Settings},
        system,
    },
};

pub(crate) struct Installer {
    pub(crate) home: Home,
    pub(crate) settings: Settings,
    pub(crate) journal: Journal,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) worktrees: Arc<Worktrees>,
}

/// An agent's records, and the state that they give.
pub(super) struct History {
    records: Vec<(Timestamp, Event)>,
    pub(super) agent: Agent,
}

impl History {
    /// Slow for a long history, so it must not run on the async threads.
    pub(super) fn replay(id: AgentId, records: Vec<(Timestamp, Event)>) -> Self {
        let mut agent = Agent::new(id);
        records.iter().for_each(|(at, event)| agent.apply(event, *at));
        Self { records, agent }
    }
}

impl Installer {
    /// How the names of this node's staging folders start.
    pub(super) fn staging_prefix(&self) -> String {
        format!(".arriving-at-{}", self.cluster.id)
    }

    /// A folder to unpack an agent's files in. It is beside the session folders, so that installing is a rename.
    pub(super) fn staging(&self, id: AgentId) -> Scratch {
        Scratch(self.settings.session_root().join(format!(
            "{}-{id}-{:x}",
            self.staging_prefix(),
            clock::random_id()
        )))
    }

    /// `folder` holds its files, and `arrive` is its first step here.
    pub(super) async fn install(
        &self,
        History { records, mut agent }: History,
        epoch: u64,
        folder: &Path,
        arrive: impl FnOnce(Step<'_>) -> Vec<Event>,
    ) -> Result<(), Refusal> {
        let context_file = folder.join(staging::CONTEXT);
        if context_file.is_file() {
            // The bytes are copied as they are, and the records say what they hold.
            contexts::copy(&self.home, context_file, agent.id(), ContextFormat::Pickle).await?;
        }
        let session_root = folder.parent().unwrap_or(folder);
        let (unpacked, session) =
            (folder.join(staging::SESSION), session_root.join(moved_folder(agent.id(), epoch)));
        // The unpacked folder is already gone if a crash came after this rename.
        if fs::symlink_metadata(&unpacked).is_ok() {
            blocking(move || files::move_durably(&unpacked, &session)).await.map_err(unstorable)?;
        }
        let now = clock::now();
        let arrival = arrive(agent.step(Context {
            now,
            today: clock::date(now),
            node_name: &self.cluster.name,
            system: system::description(),
            is_shutting_down: false,
            session_root: &session_root.to_string_lossy(),
            kernel_live: false,
            mcp_servers: &[],
            limits: settings::limits(&self.settings.current().config, None),
        }));
        let records = blocking(move || {
            Record::all(records.into_iter().chain(arrival.into_iter().map(|event| (now, event))))
        })
        .await;
        if let Some(profile) = agent.profile() {
            self.worktrees.claim(&profile.spec).await;
        }
        Ok(self.journal.import(&agent, records).await?)
    }
}

pub(super) fn unstorable(error: io::Error) -> Refusal {
    RefusalKind::Failed
        .because(format!("the other node cannot store it: {error}. Check that its disk has room."))
}
