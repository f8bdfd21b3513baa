//! Two nodes' cluster layers alone, linked over QUIC on loopback.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use troupe_net::{Identity, Responder};
use troupe_protocol::{
    AgentId, NodeId, Refusal,
    peer::{Member, PeerReply, PeerRequest},
};

use super::{
    Cluster,
    join::listen,
    members::Members,
    routes::{PeerError, Route},
    serve::PeerRequests,
};
use crate::storage::{home::Home, journal::Journal};

pub(super) fn member(id: u64) -> Member {
    Member {
        id: NodeId(id),
        name: format!("n{id}"),
        address: None,
        labels: BTreeMap::new(),
        fingerprint: format!("f{id}"),
        session_dir: String::new(),
        role: Default::default(),
        revision: 0,
    }
}

struct PanicsAtSkills;

impl PeerRequests for PanicsAtSkills {
    fn compare_with<'a>(&'a self, _: &'a Route) -> BoxFuture<'a, Result<bool, Refusal>> {
        Box::pin(async { Ok(false) })
    }

    fn answer<'a>(
        &'a self,
        _: &'a Route,
        request: PeerRequest,
        _: &'a mut Responder,
    ) -> BoxFuture<'a, Result<PeerReply, Refusal>> {
        Box::pin(async move {
            assert!(!matches!(request, PeerRequest::Skill { .. }), "drill");
            Ok(PeerReply::Done)
        })
    }
}

async fn node(id: u64, folder: &Path) -> Arc<Cluster> {
    let (home, identity) = (Home::new(folder.join(id.to_string())), Identity::generate().unwrap());
    home.create().unwrap();
    let listening = listen(&identity, "127.0.0.1:0").await.unwrap();
    let me =
        Member { address: Some(listening.advertised), fingerprint: identity.fingerprint(), ..member(id) };
    let journal = Journal::open(home.journal_path(), true).unwrap();
    let members = Members::load(&home, journal, me, true).await.unwrap();
    Arc::new(Cluster::new(Arc::new(members), Some(listening.endpoint), Default::default()))
}

#[tokio::test]
async fn a_panic_in_a_peers_request_is_reported_to_the_supervisor_and_ends_only_that_request() {
    let folder = tempfile::tempdir().unwrap();
    let (asking, serving) = (node(1, folder.path()).await, node(2, folder.path()).await);
    asking.hear_members(vec![serving.members.own().clone()]);
    serving.hear_members(vec![asking.members.own().clone()]);
    let (report, mut restarts) = mpsc::unbounded_channel();
    let reported = serving
        .spec(Arc::new(PanicsAtSkills))
        .on_restart(move |restart| drop(report.send(format!("{}: {}", restart.name, restart.reason))));
    let _trees = (reported.start_alone().await, asking.spec(Arc::new(PanicsAtSkills)).start_alone().await);

    let route = asking.wait_for_route(serving.id).await;
    let answer = route.call(&PeerRequest::Skill { digest: String::new() }).await;
    assert!(matches!(answer, Err(PeerError::Unavailable(_))), "{answer:?}");
    let crash = restarts.recv().await.unwrap();
    assert!(crash.starts_with("request from n1") && crash.contains("drill"), "{crash}");
    assert_eq!(route.call(&PeerRequest::Context(AgentId(1))).await, Ok(PeerReply::Done));
}
