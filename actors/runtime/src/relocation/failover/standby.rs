//! A standby's answers to the node whose agents it keeps copies of.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    sync::Arc,
};

use dashmap::DashMap;
use tokio::time::Instant;
use troupe_core::{Event, failover::Group};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    agent::Summary,
    peer::{ByteBuf, PeerReply},
    replica::{ReplicaReply, ReplicaRequest},
};

use crate::{
    cluster::{Cluster, Route},
    relocation::install,
    services::{skills::Skills, worktrees::Worktrees},
    storage::{
        replicas::{Copies, ReplicaStore, StoreError, manifest::Manifest, unless_damaged},
        staging,
    },
    support::{
        clock,
        files::{self, Scratch},
        settings::Settings,
    },
};

/// The owner asks again when it has sent these.
const CHUNKS_ASKED_FOR: usize = 8192;

pub(crate) struct Standby {
    pub(super) cluster: Arc<Cluster>,
    settings: Settings,
    skills: Arc<Skills>,
    worktrees: Arc<Worktrees>,
    pub(in crate::relocation) store: ReplicaStore,
    /// The groups that this node has proposed to take over, each with its owner's last lease renewal. A proposal may be
    /// applied after its actor has crashed, so this outlives the actor.
    pub(super) claimed: DashMap<Group, u64>,
    /// When each group's owner last sent something.
    pub(super) written: DashMap<Group, Instant>,
}

impl Standby {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        settings: Settings,
        skills: Arc<Skills>,
        worktrees: Arc<Worktrees>,
        store: ReplicaStore,
    ) -> Self {
        Self { cluster, settings, skills, worktrees, store, claimed: DashMap::new(), written: DashMap::new() }
    }

    /// This node has proposed to take the agent over.
    pub(crate) fn has_claimed(&self, row: &Summary) -> bool {
        self.claimed.contains_key(&Group { owner: row.node, root: row.root })
    }

    pub(crate) async fn answer(
        &self,
        route: &Route,
        request: ReplicaRequest,
    ) -> Result<ReplicaReply, Refusal> {
        let group = |root| Group { owner: route.peer(), root };
        let listed = |copies: &Copies<'_>, group| {
            Ok(ReplicaReply::Agents(copies.agents(group)?.into_iter().map(|(agent, ..)| agent).collect()))
        };
        match request {
            ReplicaRequest::Serves { model } => {
                self.settings.reload();
                let current = self.settings.current();
                let providers = current.providers_for(current.vault.own());
                Ok(ReplicaReply::Serves(providers.and_then(|providers| providers.usable(&model)).is_ok()))
            }
            ReplicaRequest::Append { root, agent, epoch, arrived, total, after, records } => {
                let group = group(root);
                let append = self.write(group, move |copies| {
                    copies.of_stay(group, agent, arrived, &records)?.append((epoch, total), after, &records)
                });
                append.await.map(|(records, files)| ReplicaReply::Holds { records, files })
            }
            ReplicaRequest::Files { root, agent, manifest, at } => {
                self.take_files(route, group(root), agent, manifest, at).await.map(ReplicaReply::Lacks)
            }
            ReplicaRequest::Whole { root } => {
                let group = group(root);
                self.write(group, move |copies| {
                    copies.mark_whole(group).and_then(|()| listed(&copies, group))
                })
                .await
            }
            ReplicaRequest::Forget { root, agent } => {
                let group = group(root);
                let left = self
                    .write(group, move |copies| {
                        copies.of(group, agent)?.remove().and_then(|()| listed(&copies, group))
                    })
                    .await?;
                self.store.shrink().await.map(|()| left)
            }
        }
    }

    pub(crate) async fn store_chunks(
        &self,
        route: &Route,
        root: AgentId,
        agent: AgentId,
        chunks: Vec<ByteBuf>,
    ) -> Result<PeerReply, Refusal> {
        let group = Group { owner: route.peer(), root };
        let store = self.write(group, move |copies| {
            let copy = copies.of(group, agent)?;
            chunks.iter().try_for_each(|bytes| copy.add_chunk(bytes))
        });
        store.await.map(|()| PeerReply::Done)
    }

    /// Writes a copy's records into `folder`, and returns how many are damaged. If they are out of order, it writes none.
    pub(in crate::relocation) async fn stage_records(
        &self,
        group: Group,
        agent: AgentId,
        folder: PathBuf,
    ) -> Result<usize, Refusal> {
        let stage = self.store.read(move |copies| {
            files::create_private_dir(&folder)?;
            let (path, mut damaged) = (folder.join(staging::RECORDS), 0);
            let mut file = BufWriter::new(files::private().open(&path)?);
            let read = copies.of(group, agent)?.records(u32::MAX, |record| {
                damaged += usize::from(record.is_none());
                serde_json::to_writer(&mut file, &record.unwrap_or_else(|| (clock::now(), Event::Lost)))?;
                writeln!(file)
            });
            file.flush()?;
            if unless_damaged(read)?.is_none() {
                file.get_ref().set_len(0)?;
            }
            Ok(damaged)
        });
        stage.await
    }

    /// Writes a copy's files into `staging`, and also returns the names of those that are damaged.
    pub(in crate::relocation) async fn stage_files(
        self: &Arc<Self>,
        group: Group,
        agent: AgentId,
        manifest: Manifest,
        staging: Scratch,
    ) -> Result<(Scratch, Vec<String>), Refusal> {
        let standby = self.clone();
        // One chunk at a time, so that other families' commits need not wait.
        let read = move |chunk: &str| {
            standby.written.insert(group, Instant::now());
            standby
                .store
                .read_blocking(|copies| unless_damaged(copies.of(group, agent)?.chunk(chunk)))
                .map_err(io::Error::other)
        };
        staging.fill(move |folder| manifest.unpack(folder, read)).await.map_err(install::unstorable)
    }

    /// Returns the chunks that the standby lacks: first those of the manifest, and then those of the files.
    async fn take_files(
        &self,
        route: &Route,
        group: Group,
        agent: AgentId,
        parts: Vec<String>,
        at: Timestamp,
    ) -> Result<Vec<String>, Refusal> {
        let (wanted, same) = (parts.clone(), parts.clone());
        if self.write(group, move |copies| copies.of(group, agent)?.confirm(&same, at)).await? {
            return Ok(Vec::new());
        }
        let check = self.write(group, move |copies| {
            let copy = copies.of(group, agent)?;
            let mut held = copy.chunk_ids()?;
            let mut lacks = |ids: &mut dyn Iterator<Item = &String>| -> Vec<String> {
                ids.filter(|&id| held.insert(id.clone())).take(CHUNKS_ASKED_FOR).cloned().collect()
            };
            match lacks(&mut wanted.iter()) {
                lacking if !lacking.is_empty() => Ok((lacking, None)),
                _ => {
                    let manifest = copy.manifest(&wanted)?;
                    let lacking = lacks(&mut manifest.chunk_ids());
                    Ok((lacking, manifest.worktree))
                }
            }
        });
        let (lacking, worktree) = check.await?;
        if lacking.is_empty() {
            if let Some(profile) = self.store.with(move |copies| copies.of(group, agent)?.birth()).await? {
                self.skills.fetch_ahead(route, &profile.spec).await?;
            }
            if let Some(spec) = worktree {
                self.worktrees.fetch(route, &spec).await?;
                self.worktrees.claim_store(spec.store, agent).await;
            }
            self.write(group, move |copies| copies.of(group, agent)?.adopt(&parts, at)).await?;
        }
        Ok(lacking)
    }

    /// Refuses writes from an owner that this node has proposed to replace. It checks again after the write, so every
    /// confirmed write is in the copy that it takes over, regardless of clocks.
    async fn write<T: Send + 'static>(
        &self,
        group: Group,
        work: impl FnOnce(Copies<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Refusal> {
        let check = || match self.is_taking_over(group) {
            true => Err(RefusalKind::Unreachable
                .because(format!("node {} is taking over from this one", self.cluster.name))),
            false => Ok(()),
        };
        // A takeover now would mistake the old copy of an agent for the copy that this node was just given.
        if self.cluster.assignment(Group { owner: self.cluster.id, ..group }).is_some_and(|own| own.taken) {
            let message = format!("node {} has yet to give up its own copy of the family", self.cluster.name);
            return Err(RefusalKind::Unreachable.because(message));
        }
        check()?;
        self.written.insert(group, Instant::now());
        let value = self.store.with(work).await?;
        check().map(|()| value)
    }

    /// A claim is void once the owner has renewed its lease again.
    fn is_taking_over(&self, group: Group) -> bool {
        let renewals = self
            .cluster
            .members
            .assignments(|assignments| assignments.lease(group.owner))
            .map(|lease| lease.renewals);
        let is_claimed = self.claimed.get(&group).is_some_and(|claimed| Some(*claimed) == renewals);
        is_claimed || self.cluster.assignment(group).is_some_and(|assignment| assignment.taken)
    }
}
