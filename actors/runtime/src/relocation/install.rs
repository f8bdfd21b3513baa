//! Installing an agent on this node from a copy of its records and files. Moves and takeovers both end here.

use std::{fs, io, path::Path, sync::Arc};

use troupe_core::{Agent, Context, Event, Step, moved_folder};
use troupe_protocol::{AgentId, Refusal, RefusalKind, agent::ContextFormat};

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

/// The state that the records in a staging folder give.
pub(super) async fn replay(id: AgentId, folder: &Path) -> Result<Agent, Refusal> {
    let (file, mut agent) = (folder.join(staging::RECORDS), Agent::new(id));
    let replay = blocking(move || {
        for record in staging::records(&file)? {
            let (at, event) = record?;
            agent.apply(&event, at);
        }
        Ok(agent)
    });
    replay.await.map_err(unstorable)
}

impl Installer {
    /// How the names of this node's staging folders start.
    pub(super) fn staging_prefix(&self) -> String {
        format!(".arriving-at-{}", self.cluster.id)
    }

    /// How the names start of those made since the node started.
    pub(super) fn current_staging_prefix(&self) -> String {
        format!("{}-{}", self.staging_prefix(), self.cluster.started.0)
    }

    /// A folder to unpack an agent's files in. It is beside the session folders, so that installing is a rename.
    pub(super) fn staging(&self, id: AgentId) -> Scratch {
        Scratch(self.settings.session_root().join(format!(
            "{}-{id}-{:x}",
            self.current_staging_prefix(),
            clock::random_id()
        )))
    }

    /// `folder` holds its records and files, and `arrive` is its first step here.
    pub(super) async fn install(
        &self,
        mut agent: Agent,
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
        let (now, first_seq) = (clock::now(), agent.version() + 1);
        let arrival = arrive(agent.step(Context {
            now,
            today: clock::date(now),
            node_name: &self.cluster.name,
            system: system::description(),
            is_clustered: true,
            sibling_in_need: None,
            is_shutting_down: false,
            session_root: &session_root.to_string_lossy(),
            kernel_live: false,
            mcp_servers: &[],
            limits: settings::limits(&self.settings.current().config, None),
        }));
        let records = (first_seq..).zip(&arrival).map(|(seq, event)| Record::new(seq, now, event)).collect();
        if let Some(profile) = agent.profile() {
            self.worktrees.claim(&profile.spec).await;
        }
        Ok(self.journal.import(&agent, Some(folder.join(staging::RECORDS)), records).await?)
    }
}

pub(super) fn unstorable(error: io::Error) -> Refusal {
    RefusalKind::Failed
        .because(format!("the other node cannot store it: {error}. Check that its disk has room."))
}
