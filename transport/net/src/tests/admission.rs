//! Who gets a link, who may join, and what the others are told.

use std::{net::UdpSocket, sync::Arc};

use futures_util::FutureExt;
use rustls::{
    SignatureScheme,
    client::ResolvesClientCert,
    sign::{CertifiedKey, SingleCertAndKey},
};
use troupe_protocol::{
    NodeId, RefusalKind,
    peer::{Json, Member, Offer, VERSIONS, Welcome},
};

use super::support::{LOOPBACK, Node, connect, eventually, greet, offer, refusal, send_raw};
use crate::{
    CloseReason, Endpoint, Identity, Invite, NetError,
    endpoint::{HANDSHAKES, limit_handshakes},
    quic, tls,
};

#[tokio::test]
async fn a_newcomer_joins_once_and_can_then_dial() {
    let (mut a, b, c) = (Node::listening(1), Node::dialling(2), Node::dialling(3));
    let invite: Invite = a.invite().to_string().parse().unwrap();
    assert_eq!(b.endpoint.join(&invite, &b.me).await.unwrap(), [a.me.clone(), b.me.clone()]);
    assert_eq!(refusal(c.endpoint.join(&invite, &c.me).await.unwrap_err()).message, "the invite is used");
    assert_eq!(refusal(a.endpoint.join(&invite, &a.me).await.unwrap_err()).kind, RefusalKind::Usage);

    let renamed = Member { name: "renamed".to_owned(), revision: 2, ..b.me.clone() };
    let dialled = b.endpoint.dial(&renamed, &a.me).await.unwrap();
    let accepted = a.accepted().await.unwrap();
    assert_eq!(dialled.peer(), &a.me);
    assert_eq!(accepted.peer(), &renamed);
    assert_eq!(*a.roll.greetings.lock(), [renamed]);
    assert_ne!(dialled.id(), accepted.id());
}

#[tokio::test]
async fn a_wrong_pin_ends_the_call_before_the_secret_is_sent() {
    let (a, b) = (Node::listening(1), Node::dialling(2));
    let fingerprint = Identity::generate().unwrap().fingerprint();
    let invite = Invite { fingerprint: fingerprint.clone(), ..a.invite() };
    let joined = b.endpoint.join(&invite, &b.me).await;
    assert!(matches!(joined, Err(NetError::WrongCertificate { .. })), "{joined:?}");
    assert_eq!(*a.roll.unused_secrets.lock(), [invite.secret]);

    a.knows(&b);
    let dialled = b.endpoint.dial(&b.me, &Member { fingerprint, ..a.me.clone() }).await;
    assert!(matches!(dialled, Err(NetError::WrongCertificate { .. })), "{dialled:?}");
}

#[tokio::test]
async fn a_stranger_is_told_how_to_join() {
    let (a, b) = (Node::listening(1), Node::dialling(2));
    let refused = refusal(b.endpoint.dial(&b.me, &a.me).await.unwrap_err());
    assert!(refused.message.contains("not a member") && refused.message.contains("troupe node invite"));
    assert!(a.roll.greetings.lock().is_empty());
}

#[tokio::test]
async fn a_record_must_match_its_certificate() {
    let (a, b, c) = (Node::listening(1), Node::dialling(2), Node::dialling(3));
    a.knows(&b);
    let other_id = Member { id: NodeId(9), ..b.me.clone() };
    let other_fingerprint = Member { fingerprint: c.me.fingerprint.clone(), ..b.me.clone() };
    let errors = [
        b.endpoint.dial(&other_id, &a.me).await.unwrap_err(),
        b.endpoint.dial(&other_fingerprint, &a.me).await.unwrap_err(),
        c.endpoint.join(&a.invite(), &b.me).await.unwrap_err(),
    ];
    for error in errors {
        assert!(refusal(error).message.contains("does not match its certificate"));
    }
    assert!(a.roll.greetings.lock().is_empty());
    assert_eq!(a.roll.unused_secrets.lock().len(), 1);

    let expected_another = b.endpoint.dial(&b.me, &Member { id: NodeId(9), ..a.me.clone() }).await;
    assert!(matches!(expected_another, Err(NetError::Protocol(_))), "{expected_another:?}");
}

#[derive(Debug)]
struct NoCertificate;

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

fn with_another_key(identity: &Identity) -> Arc<SingleCertAndKey> {
    let key = tls::provider().key_provider.load_private_key(Identity::generate().unwrap().key()).unwrap();
    Arc::new(CertifiedKey::new(identity.chain(), key).into())
}

#[tokio::test]
async fn a_caller_needs_a_certificate_and_its_key() {
    let (a, b) = (Node::listening(1), Node::dialling(2));
    a.knows(&b);
    let cases: [(Arc<dyn ResolvesClientCert>, _); 2] =
        [(Arc::new(NoCertificate), "no certificates"), (with_another_key(&b.identity), "BadSignature")];
    for (resolver, cause) in cases {
        let mut config = tls::client(&b.identity, &a.me.fingerprint).unwrap();
        config.client_auth_cert_resolver = resolver;
        // In TLS 1.3 a client is done before the server has judged it.
        let connection = connect(config, &a).await.unwrap();
        let error = greet(&connection, &offer(), &b.hello()).await.unwrap_err();
        assert!(
            matches!(&error, NetError::Closed(CloseReason::Broken(why)) if why.contains(cause)),
            "{error:?}"
        );
    }
    assert!(a.roll.greetings.lock().is_empty());
}

#[tokio::test]
async fn a_listener_needs_the_key_of_the_pinned_certificate() {
    let (a, b) = (Node::dialling(1), Node::dialling(2));
    let mut config = tls::server(&a.identity).unwrap();
    config.cert_resolver = with_another_key(&a.identity);
    let keyless = quinn::Endpoint::server(quic::server(config).unwrap(), LOOPBACK.parse().unwrap()).unwrap();
    let peer = Member { address: Some(keyless.local_addr().unwrap().to_string()), ..a.me.clone() };
    let (dialled, accepted) =
        tokio::join!(b.endpoint.dial(&b.me, &peer), async { keyless.accept().await.unwrap().await });
    assert!(dialled.unwrap_err().to_string().contains("BadSignature"));
    assert!(accepted.is_err());
}

#[tokio::test]
async fn the_newest_common_version_is_chosen_and_none_is_refused() {
    let (a, b) = (Node::listening(1), Node::dialling(2));
    a.knows(&b);
    let newest = *VERSIONS.end();
    let wider = Offer { newest: newest + 5, ..offer() };
    let welcome = greet(&b.connect_to(&a).await, &wider, &b.hello()).await;
    assert_eq!(welcome.unwrap(), Welcome::Linked { version: newest, member: Json(a.me.clone()) });

    for (version, remedy) in [(newest + 1, "upgrade Troupe on node n1"), (0, "upgrade Troupe on this node")] {
        let apart = Offer { oldest: version, newest: version, ..offer() };
        let welcome = greet(&b.connect_to(&a).await, &apart, &b.hello()).await.unwrap();
        let Welcome::Refused(Json(refused)) = welcome else { panic!("{welcome:?}") };
        assert_eq!(refused.kind, RefusalKind::Version);
        assert!(refused.message.ends_with(remedy), "{refused}");
    }
}

#[tokio::test]
async fn a_stranger_has_one_stream_and_a_small_hello() {
    let (a, b) = (Node::listening(1), Node::dialling(2));
    let oversized = (quic::HELLO_BYTES + 1).to_be_bytes();
    for (bytes, kind) in [(&oversized[..], RefusalKind::Limit), (&[0, 0, 0, 1, 0xff], RefusalKind::Failed)] {
        let connection = b.connect_to(&a).await;
        let welcome: Welcome = send_raw(&connection, bytes).await;
        assert!(matches!(&welcome, Welcome::Refused(Json(refused)) if refused.kind == kind), "{welcome:?}");
        assert!(connection.open_bi().now_or_never().is_none());
        assert!(connection.open_uni().now_or_never().is_none());
    }
}

#[tokio::test]
async fn a_silent_caller_holds_up_no_one_and_is_dropped() {
    let (mut a, b) = (Node::listening(1), Node::dialling(2));
    let silent = b.connect_to(&a).await;
    b.link_to(&mut a).await;
    assert!(silent.close_reason().is_none());
    assert!(matches!(
        NetError::lost(eventually(silent.closed()).await),
        NetError::Closed(CloseReason::ClosedThere)
    ));
}

#[tokio::test]
async fn a_busy_listener_checks_addresses_and_a_full_one_refuses() {
    let (a, b) = (Node::dialling(1), Node::dialling(2));
    let config = quic::server(tls::server(&a.identity).unwrap()).unwrap();
    let listener = quinn::Endpoint::server(config, LOOPBACK.parse().unwrap()).unwrap();
    let peer = Member { address: Some(listener.local_addr().unwrap().to_string()), ..a.me.clone() };
    let (dialled, ()) = tokio::join!(b.endpoint.dial(&b.me, &peer), async {
        let checked = loop {
            if let Some(incoming) = limit_handshakes(listener.accept().await.unwrap(), HANDSHAKES - 1) {
                break incoming;
            }
        };
        assert!(checked.remote_address_validated());
        assert!(limit_handshakes(checked, HANDSHAKES).is_none());
    });
    assert!(dialled.unwrap_err().to_string().contains("refused"));
}

#[tokio::test]
async fn host_names_and_both_families_are_dialled() {
    let (a, b) = (Node::listening(1), Node::listening(2));
    a.knows(&b);
    let address = Some(format!("localhost:{}", a.endpoint.local_address().unwrap().port()));
    assert_eq!(b.endpoint.dial(&b.me, &Member { address, ..a.me.clone() }).await.unwrap().peer(), &a.me);

    let Ok(mut six) = Node::start(6, Identity::generate().unwrap(), "[::1]:0".parse().ok()) else {
        assert!(std::env::var_os("TROUPE_NO_SKIPS").is_none(), "this test needs IPv6 loopback (::1)");
        return eprintln!("skipped: this test needs IPv6 loopback (::1)");
    };
    assert_eq!(b.link_to(&mut six).await.0.peer(), &six.me);
    assert_eq!(six.link_to(&mut Node::listening(4)).await.1.peer(), &six.me);
}

#[tokio::test]
async fn an_address_that_leads_nowhere_is_named() {
    let (a, b) = (Node::listening(1), Node::dialling(2));
    let mute = UdpSocket::bind(LOOPBACK).unwrap();
    for address in [mute.local_addr().unwrap().to_string(), "127.0.0.1".to_owned()] {
        let invite = Invite { address: address.clone(), ..a.invite() };
        let peer = Member { address: Some(address.clone()), ..a.me.clone() };
        let (joined, dialled) = tokio::join!(b.endpoint.join(&invite, &b.me), b.endpoint.dial(&b.me, &peer));
        let message = joined.unwrap_err().to_string();
        assert!(message.contains("invite") && message.contains(&address), "{message}");
        assert!(matches!(dialled, Err(NetError::Unreachable { .. })), "{dialled:?}");
    }
    assert!(matches!(a.endpoint.dial(&a.me, &b.me).await, Err(NetError::NoAddress { .. })));
}

#[tokio::test]
async fn a_port_in_use_is_named_with_its_remedy() {
    let a = Node::listening(1);
    let message = Endpoint::bind(&a.identity, a.endpoint.local_address()).unwrap_err().to_string();
    assert!(message.contains(&a.me.address.unwrap()) && message.contains("another port"), "{message}");
}
