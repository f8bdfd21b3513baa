//! Session files. An imported root must be settled, equal the replay of its records, and have a conversation that any
//! API accepts: each call has a unique id and one result. Its transcript has no other results, and can be imported
//! again.

use std::sync::Arc;

use troupe_core::{
    Agent, Event,
    initial_history::{self, Past, Records},
    session_file, transcript,
};
use troupe_protocol::{Timestamp, conversation::Message};

use crate::{Target, assert_showable, golden, seeds_in};

pub const SESSION_FILES: Target = Target { check, seeds, memory: 1 << 20 };

const RECORDS: &str = include_str!("../../tests/simulator/scenarios/records.jsonl");
const NOW: Timestamp = Timestamp(1_900_000_000_000);

fn seeds() -> Vec<Vec<u8>> {
    seeds_in("session_files").into_iter().chain([golden::file("export.jsonl")]).collect()
}

fn check(input: &[u8]) -> bool {
    let Ok(loaded) = session_file::read(input).inspect_err(|fault| assert_showable(fault)) else {
        return false;
    };
    let (agent, records) = found(loaded.records);
    assert!(!agent.is_busy());
    let calls = count_paired_calls(agent.messages());
    assert_eq!(records.iter().filter(|(_, event)| matches!(event, Event::CallClosed { .. })).count(), calls);

    let (mut replayed, mut log) = (Agent::new(agent.id()), String::new());
    for (seq, (at, event)) in (1..).zip(&records) {
        replayed.apply(&serde_json::from_str(&serde_json::to_string(event).unwrap()).unwrap(), *at);
        log.extend(
            transcript::entry(seq, *at, event).map(|entry| serde_json::to_string(&entry).unwrap() + "\n"),
        );
    }
    assert_eq!(replayed, agent);

    let again = session_file::read(log.as_bytes()).unwrap();
    assert_eq!(again.warning, None);
    // Each load adds its note.
    assert_eq!(found(again.records).0.messages().len(), agent.messages().len() + 1);
    true
}

fn found(records: Records) -> (Agent, Records) {
    let Ok(Event::Born { profile, .. }) = serde_json::from_str(RECORDS.lines().next().unwrap()) else {
        panic!("the first record is not a birth");
    };
    initial_history::found(Arc::unwrap_or_clone(profile), Past::File(records), NOW)
}

fn count_paired_calls(messages: &[Arc<Message>]) -> usize {
    let (mut open, mut calls) = (Vec::new(), 0);
    for message in messages {
        if let Message::Tool { call_id, .. } = &**message {
            open.remove(open.iter().position(|id| *id == call_id).expect("a result has a call"));
            continue;
        }
        assert!(open.is_empty(), "no result for {open:?}");
        if let Message::Assistant(reply) = &**message {
            for call in &reply.calls {
                assert!(!call.id.trim().is_empty() && !open.contains(&&call.id), "the id {:?}", call.id);
                open.push(&call.id);
                calls += 1;
            }
        }
    }
    assert!(open.is_empty(), "no result for {open:?}");
    calls
}
