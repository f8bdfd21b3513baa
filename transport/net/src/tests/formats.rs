//! The bytes that other releases depend on. A change here needs a new version.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};
use troupe_protocol::{
    AgentId, NodeId, RefusalKind, Timestamp, client,
    mail::{Ack, Parcel},
    peer::{Hello, Json, Member, Offer, PeerReply, PeerRequest, Welcome},
    workspace::{Question, WorkspaceRequest},
};

use crate::{
    Identity, Invite, InviteError,
    codec::Binary,
    frame::{Codec, FrameWriter},
};

const TOKEN: &str = "troupe1_cqaaaaaklm5dumk5hi3tambqajqweatdmt56qa63jf5ma";
const MEMBER: &str = concat!(
    r#"{"id":"0000000000000001","name":"a","address":null,"labels":{},"#,
    r#""fingerprint":"f","session_dir":"/s","revision":2}"#
);

fn invite() -> Invite {
    Invite {
        address: "[::1]:7000".to_owned(),
        fingerprint: "ab".to_owned(),
        secret: "cd".to_owned(),
        expires: Timestamp(1_000),
    }
}

fn member() -> Member {
    Member {
        id: NodeId(1),
        name: "a".to_owned(),
        address: None,
        labels: BTreeMap::new(),
        fingerprint: "f".to_owned(),
        session_dir: "/s".to_owned(),
        role: Default::default(),
        revision: 2,
    }
}

/// Short text on the wire: one byte of length, then the text.
fn text(text: &str) -> Vec<u8> {
    [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat()
}

#[track_caller]
fn check<T: Serialize + DeserializeOwned + PartialEq>(value: T, parts: &[&[u8]]) {
    let mut bytes = Vec::new();
    Binary::encode(&value, &mut bytes).unwrap();
    assert_eq!(bytes.escape_ascii().to_string(), parts.concat().escape_ascii().to_string());
    assert!(Binary::decode::<T>(&bytes).unwrap() == value);
}

#[tokio::test]
async fn a_frame_starts_with_its_length() {
    let mut writer = FrameWriter::<_, Binary>::new(Vec::new(), 100);
    writer.write(&PeerReply::Chunk(vec![9])).await.unwrap();
    assert_eq!(writer.stream(), &[0, 0, 0, 3, 3, 1, 9]);
}

#[test]
fn the_handshake_keeps_its_bytes() {
    check(Offer { oldest: 1, newest: 300, release: "0.1.0".to_owned() }, &[&[1, 251, 44, 1], &text("0.1.0")]);
    // A member may gain fields, so an old record must stay readable rather than be written the same.
    assert_eq!(serde_json::from_str::<Member>(MEMBER).unwrap(), member());
    let record = text(&serde_json::to_string(&member()).unwrap());
    check(Hello::Link { member: Json(member()) }, &[&[0], &record]);
    check(Hello::Join { newcomer: Json(member()), secret: "s".to_owned() }, &[&[1], &record, &text("s")]);
    let refusal = Json(RefusalKind::Version.because("no"));
    check(Welcome::Refused(refusal), &[&[0], &text(r#"{"kind":"version","message":"no"}"#)]);
    check(Welcome::Linked { version: 1, member: Json(member()) }, &[&[1, 1], &record]);
    check(Welcome::Joined { members: Json(vec![]) }, &[&[2], &text("[]")]);
}

#[test]
fn requests_keep_their_bytes() {
    let (agent, id) = (AgentId(10), text("000000000000000a"));
    check(PeerRequest::Members(Json(vec![])), &[&[0], &text("[]")]);
    check(PeerRequest::Directory(Json(vec![])), &[&[1], &text("[]")]);
    check(
        PeerRequest::Deliver {
            parcel: Json(Parcel { from: agent, to: agent, envelopes: vec![] }),
            rows: Json(vec![]),
        },
        &[&[2], &text(r#"{"from":"000000000000000a","to":"000000000000000a","envelopes":[]}"#), &text("[]")],
    );
    check(PeerRequest::Context(agent), &[&[3], &id]);
    check(PeerRequest::Client(Json(client::Request::Status)), &[&[4], &text(r#"{"type":"status"}"#)]);
    check(PeerRequest::Recent { agent, limit: 8 }, &[&[5], &id, &[8]]);
}

#[test]
fn replies_keep_their_bytes() {
    check(PeerReply::Done, &[&[0]]);
    let refusal = Json(RefusalKind::Limit.because("no"));
    check(PeerReply::Refused(refusal), &[&[1], &text(r#"{"kind":"limit","message":"no"}"#)]);
    let ack: Ack =
        serde_json::from_str(r#"{"through":1,"waiting":[],"failed":[],"run":2,"halted":false}"#).unwrap();
    let written = text(&serde_json::to_string(&ack).unwrap());
    check(PeerReply::Delivered { ack: Json(ack), receiver: Json(None) }, &[&[2], &written, &text("null")]);
    check(PeerReply::Chunk(vec![0, 255]), &[&[3, 2, 0, 255]]);
    check(PeerReply::Client(Json(client::Reply::Done)), &[&[4], &text(r#"{"type":"done"}"#)]);
    check(PeerReply::Entries(Json(vec![])), &[&[5], &text("[]")]);
}

#[test]
fn cluster_messages_keep_their_bytes() {
    fn json<T: DeserializeOwned>(written: &str) -> Json<T> {
        Json(serde_json::from_str(written).unwrap())
    }
    let (node, id) = (NodeId(10), text("000000000000000a"));
    let node_stats = r#"{"started":1,"release":"1","is_catching_up":false,"neighbours":["000000000000000a"],"cores":2,"free_memory":null}"#;
    check(PeerRequest::NodeStats(json(node_stats)), &[&[6], &text(node_stats)]);
    let inner = r#"{"Raft":[1]}"#;
    check(PeerRequest::Via { from: node, to: node, request: json(inner) }, &[&[7], &id, &id, &text(inner)]);
    check(PeerRequest::Raft(vec![1]), &[&[8, 1, 1]]);
    let completion = r#"{"agent":"000000000000000a","root":"000000000000000a","origin":"000000000000000a","model":"p/m","system":"","messages":[],"with_tool":true,"empty_reply":"fails"}"#;
    check(PeerRequest::Complete(json(completion)), &[&[9], &text(completion)]);
    let handover = r#"{"agent":"000000000000000a","epoch":1,"worktree":null}"#;
    check(PeerRequest::Take(json(handover)), &[&[10], &text(handover)]);
    let claims = r#"{"agents":[],"bucket":7}"#;
    check(PeerRequest::Seen(json(claims)), &[&[11], &text(claims)]);
    check(PeerRequest::Digests(json("[]")), &[&[20], &text("[]")]);
    check(PeerRequest::Models { root: AgentId(10), query: "q".to_owned() }, &[&[13], &id, &text("q")]);
    check(PeerRequest::Skill { digest: "ab".to_owned() }, &[&[14], &text("ab")]);
    let whole = r#"{"type":"whole","root":"000000000000000a"}"#;
    check(PeerRequest::Replica(json(whole)), &[&[16], &text(whole)]);
    let chunks = vec![vec![7].into()];
    check(
        PeerRequest::ReplicaChunks { root: AgentId(10), agent: AgentId(10), chunks },
        &[&[17], &id, &id, &[1, 1, 7]],
    );

    check(PeerReply::Raft(vec![1]), &[&[6, 1, 1]]);
    let progress = r#"{"hindrance":null}"#;
    check(PeerReply::Progress(json(progress)), &[&[7], &text(progress)]);
    let reply = r#"{"text":"hi","reasoning":"","calls":[],"truncated":false,"usage":{"input":1,"output":2}}"#;
    check(PeerReply::Completed(json(reply)), &[&[8], &text(reply)]);
}

#[test]
fn a_relayed_request_cannot_hold_another() {
    let via = |request| PeerRequest::Via { from: NodeId(1), to: NodeId(2), request: Json(Box::new(request)) };
    let mut bytes = Vec::new();
    Binary::encode(&via(via(PeerRequest::Context(AgentId(3)))), &mut bytes).unwrap();
    assert!(Binary::decode::<PeerRequest>(&bytes).unwrap_err().to_string().contains("relayed only once"));
}

#[test]
fn workspace_messages_keep_their_bytes() {
    let ask = WorkspaceRequest::Ask { agent: AgentId(10), question: Question::Diff };
    let written = text(r#"{"type":"ask","agent":"000000000000000a","question":"diff"}"#);
    check(PeerRequest::Workspace(Json(ask)), &[&[12], &written]);
    check(
        PeerReply::Diff(Json(Default::default())),
        &[&[9], &text(r#"{"files":[],"patch":"","truncated":false}"#)],
    );
    let changes = format!(r#"{{"base":"{0}","now":"{0}","folder":"src"}}"#, "a".repeat(40));
    check(PeerReply::Changes(Json(serde_json::from_str(&changes).unwrap())), &[&[10], &text(&changes)]);
}

#[test]
fn an_invite_keeps_its_text_and_survives_pasting() {
    assert_eq!(invite().to_string(), TOKEN);
    let (start, end) = TOKEN.split_at(30);
    for pasted in [
        TOKEN.to_owned(),
        format!("\u{feff} '{TOKEN}'\r\n"),
        format!("“{TOKEN}”"),
        format!("{start}\n  {end}"),
        TOKEN.to_uppercase(),
    ] {
        assert_eq!(pasted.parse(), Ok(invite()), "{pasted}");
    }
}

#[test]
fn a_bad_invite_says_what_is_wrong() {
    let cases = [
        (String::new(), InviteError::NotAnInvite),
        ("127.0.0.1:7000".to_owned(), InviteError::NotAnInvite),
        (TOKEN.replace("troupe1", "troupe2"), InviteError::NewerVersion(2)),
        (format!("{}é{}", &TOKEN[..20], &TOKEN[21..]), InviteError::Mistyped),
        (format!("{TOKEN}aaaaaaaa"), InviteError::Mistyped),
    ];
    for (token, expected) in cases {
        assert_eq!(token.parse::<Invite>(), Err(expected), "{token}");
        assert!(expected.to_string().contains("invite"));
    }
    for index in "troupe1_".len()..TOKEN.len() {
        assert_eq!(TOKEN[..index].parse::<Invite>(), Err(InviteError::CutShort));
        let mut typo = TOKEN.to_owned();
        typo.replace_range(index..=index, if &TOKEN[index..=index] == "a" { "b" } else { "a" });
        assert!(typo.parse::<Invite>().is_err(), "{typo}");
    }
}

#[test]
fn secrets_are_fresh_and_stay_out_of_debug_output() {
    let [first, second] = [(); 2].map(|()| Invite::new(String::new(), String::new(), Timestamp(0)));
    assert_ne!(first.secret, second.secret);
    assert!(!format!("{first:?}").contains(&first.secret));
    let identity = Identity::generate().unwrap();
    assert_eq!(
        format!("{identity:?}"),
        format!("Identity {{ fingerprint: {:?}, .. }}", identity.fingerprint())
    );
}

#[test]
fn a_stored_identity_loads_unless_it_is_newer_or_damaged() {
    let identity = Identity::generate().unwrap();
    let loaded: Identity = serde_json::from_str(&serde_json::to_string(&identity).unwrap()).unwrap();
    assert_eq!((loaded.fingerprint(), loaded.key()), (identity.fingerprint(), identity.key()));
    for (stored, cause) in [(r#"{"version":2}"#, "newer release"), (r#"{"version":1,"key":"?"}"#, "damaged")]
    {
        assert!(serde_json::from_str::<Identity>(stored).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn garbage_never_panics_a_decoder() {
    // Small bytes select variants, and large ones start long lengths.
    let alphabet: Vec<u8> = (0..8).chain(250..=255).chain(*b"[]{}\"a2").collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..5_000 {
        let bytes: Vec<u8> = (0..random.usize(..40)).map(|_| *random.choice(&alphabet).unwrap()).collect();
        let errors = [
            Binary::decode::<Offer>(&bytes).err(),
            Binary::decode::<Hello>(&bytes).err(),
            Binary::decode::<Welcome>(&bytes).err(),
            Binary::decode::<PeerRequest>(&bytes).err(),
            Binary::decode::<PeerReply>(&bytes).err(),
        ];
        refused += usize::from(errors.iter().all(Option::is_some));
        let token =
            format!("{}{}", &TOKEN[..random.usize(..TOKEN.len() - 8)], String::from_utf8_lossy(&bytes));
        assert!(token.parse::<Invite>().is_err(), "{token}");
    }
    assert!(refused > 4_500, "{refused}");
}
