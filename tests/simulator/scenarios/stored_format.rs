//! Journals outlive releases, so a line in `records.jsonl` is never changed: lines are only added.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use troupe_core::Event;
use troupe_protocol::mail::Body;

fn records() -> impl Iterator<Item = Value> {
    include_str!("records.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

/// serde lists an enum's variants when it meets an unknown one.
fn variants<T: DeserializeOwned + std::fmt::Debug>(tag: &str) -> BTreeSet<String> {
    let error = serde_json::from_value::<T>(json!({tag: "?"})).unwrap_err().to_string();
    error.split('`').skip(3).step_by(2).map(str::to_owned).collect()
}

#[test]
fn every_pinned_record_is_read_and_written_as_it_was() {
    for record in records() {
        let event: Event = serde_json::from_value(record.clone()).unwrap();
        assert_eq!(serde_json::to_value(event).unwrap(), record);
    }
}

#[test]
fn every_kind_of_record_and_of_envelope_is_pinned() {
    let pinned = |pointer| -> BTreeSet<String> {
        records().filter_map(|record| Some(record.pointer(pointer)?.as_str()?.to_owned())).collect()
    };
    assert_eq!(pinned("/type"), variants::<Event>("type"));
    assert_eq!(pinned("/envelope/body/kind"), variants::<Body>("kind"));
}
