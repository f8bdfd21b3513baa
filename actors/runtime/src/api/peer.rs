//! What the node does for each request of the peer protocol.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use troupe_net::Responder;
use troupe_protocol::{
    Refusal, RefusalKind,
    client::Reply,
    peer::{Json, PeerReply, PeerRequest},
    workspace::{Question, Source, WorkspaceRequest},
};

use super::requests::{ClientApi, Replies};
use crate::{
    cluster::{PeerRequests, Route, transfer},
    relocation::{moves::Arrivals, rollback::Rollbacks},
    storage::contexts,
};

pub(crate) struct PeerApi {
    /// A peer passes on its clients' requests for this node's agents.
    pub(crate) clients: Arc<ClientApi>,

    pub(crate) arrivals: Arc<Arrivals>,
    pub(crate) rollbacks: Arc<Rollbacks>,
}

impl PeerRequests for PeerApi {
    fn answer<'a>(
        &'a self,
        from: &'a Route,
        request: PeerRequest,
        responder: &'a mut Responder,
    ) -> BoxFuture<'a, Result<PeerReply, Refusal>> {
        Box::pin(self.dispatch(from, request, responder))
    }

    fn compare_with<'a>(&'a self, peer: &'a Route) -> BoxFuture<'a, Result<bool, Refusal>> {
        Box::pin(self.rollbacks.compare_with(peer))
    }
}

impl PeerApi {
    async fn dispatch(
        &self,
        from: &Route,
        request: PeerRequest,
        responder: &mut Responder,
    ) -> Result<PeerReply, Refusal> {
        let ClientApi { home, journal, cluster, models, mail, harnesses, skills, standby, .. } =
            &*self.clients;

        Ok(match request {
            PeerRequest::Members(Json(members)) => {
                cluster.hear_members(members);
                PeerReply::Done
            }
            PeerRequest::Directory(Json(rows)) => {
                cluster.absorb(rows, Some(from.peer()));
                PeerReply::Done
            }
            PeerRequest::NodeStats(Json(stats)) => {
                cluster.hear_stats(from.peer(), stats);
                PeerReply::Done
            }
            PeerRequest::Raft(request) => cluster.answer_raft(from.peer(), &request).await?,
            PeerRequest::Via { .. } => {
                return Err(
                    RefusalKind::NotFound.because("that request comes from no member of this cluster")
                );
            }
            PeerRequest::Deliver { parcel, rows } => mail.receive(from, parcel.0, rows.0).await?,
            PeerRequest::Context(agent) => transfer::upload(&contexts::path(home, agent), responder).await?,
            PeerRequest::Complete(Json(request)) => Box::pin(models.serve(request, responder)).await?,
            PeerRequest::Terms(Json(wanted)) => {
                PeerReply::Terms(Json(Box::pin(models.terms_from(wanted, None)).await))
            }
            PeerRequest::Models { root, query } => PeerReply::Client(Json(Reply::Models {
                models: Box::pin(models.offered_here(root, &query)).await?,
            })),
            PeerRequest::Replica(Json(request)) => {
                PeerReply::Replica(Json(standby.answer(from, request).await?))
            }
            PeerRequest::ReplicaChunks { root, agent, chunks } => {
                standby.store_chunks(from, root, agent, chunks).await?
            }
            PeerRequest::Take(Json(handover)) => {
                Box::pin(self.arrivals.take(from, handover)).await?;
                PeerReply::Done
            }
            PeerRequest::Seen(Json(theirs)) => PeerReply::Seen(Json(cluster.seen_of(from.peer(), theirs))),
            PeerRequest::Digests(Json(named)) => PeerReply::Digests(Json(cluster.directory.digests(&named))),
            PeerRequest::HarnessCopy(Json(snapshot)) => {
                PeerReply::Harness(Json(harnesses.keep_copy(from.peer(), snapshot).await?))
            }
            PeerRequest::Harness(Json(request)) => PeerReply::Harness(Json(harnesses.serve(request).await?)),
            PeerRequest::Workspace(Json(request)) => {
                Box::pin(self.workspace(from, request, responder)).await?
            }
            PeerRequest::Skill { digest } => skills.serve(&digest, responder).await?,
            PeerRequest::Recent { agent, limit } => {
                PeerReply::Entries(Json(journal.recent(agent, limit as usize).await?))
            }
            PeerRequest::Client(Json(request)) => {
                let (replies, mut stream) = Replies::channel();
                let relay = async {
                    while let Some(reply) = stream.recv().await {
                        responder.send(&PeerReply::Client(Json(reply))).await?;
                    }
                    Ok(())
                };
                let answer = async move { self.clients.answer_here(request, &replies).await };
                PeerReply::Client(Json(tokio::try_join!(answer, relay)?.0))
            }
        })
    }

    async fn workspace(
        &self,
        from: &Route,
        request: WorkspaceRequest,
        responder: &mut Responder,
    ) -> Result<PeerReply, Refusal> {
        let (api, worktrees) = (&self.clients, &self.clients.worktrees);
        let profile = async |agent| Ok::<_, Refusal>(api.agents.profile(api.until_here(agent).await?).await?);
        let pack = match request {
            WorkspaceRequest::Ask { agent, question } => {
                if let Question::Sync(spec, _) = &question {
                    worktrees.fetch(from, spec).await?;
                }
                let changes_it =
                    matches!(question, Question::Merged(_) | Question::Branched | Question::Sync(..));
                let reply = worktrees.answer(&*profile(agent).await?, question).await?;
                if changes_it {
                    let synced = if let PeerReply::Merged(Json(merged)) = &reply {
                        Some(merged.clone())
                    } else {
                        None
                    };
                    crate::agents::worktree::note(&api.agents, agent, synced).await;
                }
                return Ok(reply);
            }
            WorkspaceRequest::Objects { from: Source::Store(name), wanted } => {
                worktrees.export_store(name, wanted).await?
            }
            WorkspaceRequest::Objects { from: Source::Worktree(agent), wanted } => {
                worktrees.export_worktree(&*profile(agent).await?, wanted).await?
            }
        };
        transfer::upload(&pack, responder).await
    }
}
