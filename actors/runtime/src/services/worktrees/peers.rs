//! Commits on their way between nodes.

use std::path::PathBuf;

use tempfile::TempPath;
use troupe_core::Profile;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{AgentSpec, Workspace, WorktreeSpec},
    peer::{Json, PeerRequest},
    workspace::{ObjectId, Source, Wanted, WorkspaceRequest},
};
use troupe_workspace::{PACK_BYTES, Store, Worktree};

use super::{Stores, Worktrees};
use crate::{
    cluster::{PeerError, Route, transfer},
    storage::session::SessionDir,
    support::files,
};

impl Worktrees {
    /// Brings a capture into this node's store, durably. Only what the store lacks is sent.
    pub(crate) async fn fetch(&self, route: &Route, spec: &WorktreeSpec) -> Result<(), PeerError> {
        let commit = object_id(&spec.commit)?;
        let head = spec.head.as_deref().map(object_id).transpose()?;
        let queue = self.fetching.join(spec.store.clone());
        let _turn = queue.lock().await;
        let (name, sample) = (spec.store.clone(), commit.clone());
        let store = self.run(move |object_stores, git| object_stores.store(git, &name, &sample)).await?;
        let source = || Source::Store(spec.store.clone());
        // The history goes first, since it holds most of the files.
        if let Some(head) = head {
            match self.pull(route, source(), &store, vec![head]).await {
                Err(PeerError::Failed(refusal)) => tracing::warn!("a worktree gets no history: {refusal}"),
                pulled => pulled?,
            }
        }
        for other in spec.included.iter().chain(&spec.base) {
            self.pull(route, source(), &store, vec![object_id(other)?]).await?;
        }
        self.pull(route, source(), &store, vec![commit]).await
    }

    /// A spawn is resent until it is accepted. So when a retry would not help, the agent is born without its files, and
    /// is told why when its kernel starts.
    pub(crate) async fn fetch_for_birth(&self, route: &Route, agent: &AgentSpec) -> Result<(), PeerError> {
        let Workspace::Worktree(spec) = &agent.workspace else { return Ok(()) };
        match self.fetch(route, spec).await {
            Ok(()) => self.claim(agent).await,
            Err(PeerError::Failed(refusal)) => {
                tracing::warn!("cannot fetch the worktree of {}: {refusal}", agent.name);
                self.unfetched.lock().insert(spec.commit.clone(), refusal);
            }
            Err(unavailable) => return Err(unavailable),
        }
        Ok(())
    }

    pub(super) async fn pull(
        &self,
        route: &Route,
        from: Source,
        store: &Store,
        commits: Vec<ObjectId>,
    ) -> Result<(), PeerError> {
        let Some(wanted) = lacking(store, commits).await else { return Ok(()) };
        Ok(self.import(store, wanted.clone(), self.download(route, from, wanted).await?).await?)
    }

    pub(super) async fn download(
        &self,
        route: &Route,
        from: Source,
        wanted: Wanted,
    ) -> Result<TempPath, PeerError> {
        let pack = self.object_stores.scratch().map_err(Refusal::from)?;
        let request = PeerRequest::Workspace(Json(WorkspaceRequest::Objects { from, wanted }));
        transfer::download(route, &request, &pack, PACK_BYTES).await.map(|_| pack)
    }

    pub(super) async fn import(&self, store: &Store, wanted: Wanted, pack: TempPath) -> Result<(), Refusal> {
        let store = store.clone();
        self.run(move |_, _| store.import(&wanted, &pack)).await
    }

    /// Packs commits of one of this node's stores.
    pub(crate) async fn export_store(&self, name: String, wanted: Wanted) -> Result<TempPath, Refusal> {
        let (pack, sample) = (self.object_stores.scratch()?, wanted.commits.first().cloned());
        let sample = sample.ok_or_else(|| RefusalKind::Usage.because("the request names no commit"))?;
        self.run(move |stores, git| stores.store(git, &name, &sample)?.export(&wanted, &pack).map(|()| pack))
            .await
    }

    /// Packs commits of the worktree of an agent of this node.
    pub(crate) async fn export_worktree(
        &self,
        profile: &Profile,
        wanted: Wanted,
    ) -> Result<TempPath, Refusal> {
        if self.parent_left_at(profile).await.is_some() {
            let project =
                self.project(PathBuf::from(&profile.cwd), self.sandboxes.of(profile).await?).await?;
            return self.export_store(project.location().store, wanted).await;
        }
        let (pack, top) = (self.object_stores.scratch()?, SessionDir::of(profile).workspace());
        let (mut confinement, target) = (self.sandboxes.of(profile).await?, pack.to_path_buf());
        if let Some(confinement) = &mut confinement {
            confinement.sandbox.writable.push(target.clone());
        }
        let export = self.run_within(confinement, Stores::Read, move |_, git| {
            Worktree::open(git, &top).export(&wanted, &target)
        });
        export.await.map(|()| pack)
    }
}

/// None if the store has them all.
pub(super) async fn lacking(store: &Store, commits: Vec<ObjectId>) -> Option<Wanted> {
    let store = store.clone();
    files::blocking(move || store.lacks(&commits)).await
}

fn object_id(text: &str) -> Result<ObjectId, Refusal> {
    text.to_owned().try_into()
}
