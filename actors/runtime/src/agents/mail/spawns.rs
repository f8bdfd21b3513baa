//! What a spawn needs beside its parcel: the child's files, context and skills, on the child's node.

use std::sync::Arc;

use troupe_core::Profile;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{AgentSpec, Workspace},
    mail::{Body, Parcel},
    peer::PeerRequest,
};

use super::Mail;
use crate::{
    cluster::{PeerError, Route, transfer},
    storage::contexts,
};

impl Mail {
    /// On the parent's node, before the spawn is sent.
    pub(super) async fn ready_for_birth(&self, child: &mut AgentSpec, parent: Option<&Profile>) {
        if let Some(parent) = parent.filter(|_| child.parent.is_some())
            && let Err(refusal) = self.worktrees.recapture_for_birth(child, parent).await
        {
            tracing::warn!("cannot capture the files of {} again: {refusal}", child.name);
        }
        self.worktrees.claim(child).await;
    }

    /// On the child's node, before the spawn is delivered.
    pub(super) async fn fetch_for_birth(&self, route: &Route, child: &AgentSpec) -> Result<(), PeerError> {
        self.settings.reload();
        if self.cluster.directory.get(child.id).is_some_and(|row| row.is_born()) {
            return Ok(());
        }
        let file = contexts::path(&self.home, child.id);
        if let Some(context) = child.context.filter(|_| !file.exists()) {
            let limit = context.bytes.min(contexts::STORED_BYTES);
            match transfer::download(route, &PeerRequest::Context(child.id), &file, limit).await {
                // The parent was taken over, and the file stayed on its old node.
                Err(PeerError::Failed(Refusal { kind: RefusalKind::NotFound, .. })) if child.replicated => {}
                fetched => fetched?,
            }
        }
        self.worktrees.fetch_for_birth(route, child).await?;
        self.skills.fetch_ahead(route, child).await
    }

    /// Adapts the spawn of a replicated child to this node, if its intended node has since been lost.
    pub(super) fn rehome(&self, parcel: &mut Arc<Parcel>) -> Result<(), Refusal> {
        let Some(Body::Spawn { spec, .. }) = parcel.envelopes.first().map(|envelope| &envelope.body) else {
            return Ok(());
        };
        let lacks_context = || spec.context.is_some() && !contexts::path(&self.home, spec.id).exists();
        if !spec.replicated || (spec.node == self.cluster.id && !lacks_context()) {
            return Ok(());
        }
        let is_born = self
            .cluster
            .directory
            .get(spec.id)
            .is_some_and(|row| row.is_born() && row.node == self.cluster.id);
        if !is_born && self.cluster.members.owner(spec.id).is_some() {
            return Err(RefusalKind::Restarting.because("the agent is being taken over"));
        }
        let lacks_context = lacks_context();
        if let Body::Spawn { spec, task, .. } = &mut Arc::make_mut(parcel).envelopes[0].body {
            if spec.node != self.cluster.id && matches!(spec.workspace, Workspace::Folder(_)) {
                let parent = spec.parent.as_ref().and_then(|parent| self.cluster.directory.get(parent.id));
                let folder =
                    parent.filter(|parent| parent.node == self.cluster.id).map(|parent| parent.cwd.clone());
                spec.workspace = folder.map_or(Workspace::Empty, Workspace::Folder);
            }
            spec.origin = spec.origin.or(Some(spec.node)).filter(|&origin| origin != self.cluster.id);
            spec.node = self.cluster.id;
            if lacks_context {
                spec.context = None;
                task.text.push_str(
                "\n\n[The variable `context` for this task was lost with a node. Ask your parent for it.]",
            );
            }
        }
        Ok(())
    }
}
