//! The stored frames go through the readers that real connections use, and lose nothing.

use serde::{Serialize, de::DeserializeOwned};
use troupe_fuzz::golden::{self, assert_covers, client_frames, kernel_frames};
use troupe_net::{
    Invite,
    wire::{Binary, Codec},
};
use troupe_protocol::{
    Timestamp, client,
    host::HostCall,
    kernel::{FromKernel, FromTemplate, ToKernel, ToTemplate},
    peer,
};

use crate::support::*;

#[track_caller]
fn check<T: Serialize>(found: &[T], known: &[Value], count: usize) {
    assert_eq!((found.len(), known.len()), (count, count));
    found.iter().zip(known).for_each(|(found, known)| assert_covers(found, known));
}

/// A frame of JSON states its own value.
#[track_caller]
fn check_json<T: Serialize>(read: fn(&str) -> Vec<T>, name: &str, count: usize) {
    let known: Vec<_> =
        golden::bodies(name).iter().map(|body| serde_json::from_slice(body).unwrap()).collect();
    check(&read(name), &known, count);
}

#[track_caller]
fn check_binary<T: Serialize + DeserializeOwned>(name: &str, count: usize) {
    let known = String::from_utf8(golden::file(&format!("frames/{name}.jsonl"))).unwrap();
    // Version 3 has changed these, and links to no node that sends the old ones.
    let is_kept = |known: &Value| {
        ["Vitals", "Luggage", "Patch"].iter().all(|kind| known.get(kind).is_none())
            && known["Workspace"]["question"] != "changes"
    };
    let kept = golden::bodies(name).into_iter().zip(json_lines(&known)).filter(|(_, known)| is_kept(known));
    let (found, known): (Vec<T>, Vec<_>) =
        kept.map(|(body, known)| (Binary::decode(&body).unwrap(), known)).unzip();
    check(&found, &known, count);
}

#[test]
fn client_frames_keep_their_meaning() {
    check_json(client_frames::<client::Hello>, "client-hello", 1);
    check_json(client_frames::<client::Welcome>, "client-welcome", 1);
    check_json(client_frames::<client::Request>, "client-requests", 47);
    check_json(client_frames::<client::Reply>, "client-replies", 114);
}

#[test]
fn kernel_frames_keep_their_meaning() {
    check_json(kernel_frames::<ToTemplate>, "template-orders", 1);
    check_json(kernel_frames::<FromTemplate>, "template-reports", 4);
    check_json(kernel_frames::<ToKernel>, "kernel-orders", 9);
    check_json(kernel_frames::<FromKernel>, "kernel-reports", 53);
    for frame in kernel_frames("kernel-reports") {
        if let FromKernel::Call { call, .. } = frame {
            assert_covers(&serde_json::from_value::<HostCall>(call.clone()).unwrap(), &call);
        }
    }
}

#[test]
fn peer_frames_keep_their_meaning() {
    check_binary::<peer::Offer>("peer-offer", 1);
    check_binary::<peer::Hello>("peer-hellos", 2);
    check_binary::<peer::Welcome>("peer-welcomes", 3);
    check_binary::<peer::PeerRequest>("peer-requests", 26);
    check_binary::<peer::PeerReply>("peer-replies", 22);
}

#[test]
fn an_invite_keeps_its_meaning() {
    let invite = Invite {
        address: "oak.example:7000".to_owned(),
        fingerprint: "ab".repeat(32),
        secret: "cd".repeat(16),
        expires: Timestamp(1_700_003_600_000),
    };
    assert_eq!(String::from_utf8(golden::file("frames/invite.txt")).unwrap().parse(), Ok(invite));
}

#[test]
fn a_node_serves_the_stored_hello() {
    let stage = Stage::new();
    let _node = stage.serve(&[]);
    let mut socket = Socket::connect(&stage);
    socket.write_bytes(&golden::file("frames/client-hello.bin"));
    assert_eq!(socket.read()["pid"], stage.node_pid());
    assert_eq!(socket.call(&json!({"type": "list", "all": true})), json!({"type": "agents", "agents": []}));
}
