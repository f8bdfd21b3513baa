//! Repairs imported records, so that each call has a unique id and is directly followed by its result.

use std::collections::{HashSet, VecDeque};

use troupe_protocol::{
    Timestamp,
    conversation::{CellResult, Image},
};

use crate::{Event, initial_history::Records};

#[derive(Default)]
pub(super) struct Pairing {
    records: Records,
    /// The last reply's calls that have no result yet: the id in the file, and the one that it was given.
    open: VecDeque<(String, String)>,
    /// Letters found between a call and its result. APIs reject that, so they are moved after the result.
    held: Records,
}

impl Pairing {
    /// For anything but a call's result.
    pub(super) fn push(&mut self, at: Timestamp, mut event: Event) {
        match &mut event {
            Event::Heard { .. } if !self.open.is_empty() => return self.held.push((at, event)),
            Event::Replied { reply } => {
                self.records.append(&mut self.held);
                self.open.clear();
                let mut ids = HashSet::new();
                for (place, call) in reply.calls.iter_mut().enumerate() {
                    let written = call.id.clone();
                    while call.id.trim().is_empty() || !ids.insert(call.id.clone()) {
                        call.id = format!("call_{place}_{}", call.id.trim());
                    }
                    self.open.push_back((written, call.id.clone()));
                }
            }
            _ => {}
        }
        self.records.push((at, event));
    }

    pub(super) fn is_open(&self, id: &str) -> bool {
        self.open.iter().any(|(written, _)| written == id)
    }

    /// Drops the result if its call is unknown or already has one.
    pub(super) fn close(&mut self, at: Timestamp, id: &str, result: CellResult, images: Vec<Image>) {
        let place = self.open.iter().position(|(written, _)| written == id);
        let Some((_, call_id)) = place.and_then(|place| self.open.remove(place)) else { return };
        self.records.extend(images.into_iter().map(|image| (at, Event::Attached { image })));
        self.records.push((at, Event::CallClosed { call_id, result }));
        if self.open.is_empty() {
            self.records.append(&mut self.held);
        }
    }

    pub(super) fn finish(mut self) -> Records {
        self.records.append(&mut self.held);
        self.records
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Event, session_file};

    /// One word for each record that a Prime Agent file with these messages gives, after its task.
    fn load(messages: &[Value]) -> String {
        let task = json!({"role": "user", "content": "task"});
        let lines =
            [&task].into_iter().chain(messages).map(|message| json!({"type": "message", "message": message}));
        let file: String =
            [json!({"type": "session"})].into_iter().chain(lines).map(|line| format!("{line}\n")).collect();
        let records = session_file::read(file.as_bytes()).unwrap().records;
        let words = records[1..].iter().map(|(_, event)| match event {
            Event::Heard { letter, .. } => letter.text.clone(),
            Event::Replied { reply } => reply.calls.iter().map(|call| format!("<{}>", call.id)).collect(),
            Event::CallClosed { call_id, result } => format!("{call_id}={}", result.output),
            other => panic!("{other:?}"),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    fn calls(ids: &[&str]) -> Value {
        let blocks: Value = ids.iter().map(|id| json!({"type": "toolCall", "id": id})).collect();
        json!({"role": "assistant", "content": blocks})
    }

    fn result(id: &str, output: &str) -> Value {
        json!({"role": "toolResult", "toolCallId": id, "content": output})
    }

    #[test]
    fn blank_and_repeated_ids_are_replaced_and_keep_their_results() {
        let messages = [calls(&["a", "a", ""]), result("", "3"), result("a", "1"), result("a", "2")];
        assert_eq!(load(&messages), "<a><call_1_a><call_2_> call_2_=3 a=1 call_1_a=2");
    }

    #[test]
    fn a_second_result_is_dropped_with_its_pictures() {
        let mut second = result("a", "");
        second["content"] = json!([{"type": "image", "mimeType": "image/png", "data": "AAAA"}]);
        assert_eq!(load(&[calls(&["a", "b"]), result("a", "1"), second, result("b", "2")]), "<a><b> a=1 b=2");
    }

    #[test]
    fn a_letter_waits_for_the_results_that_it_came_before() {
        let letter = || json!({"role": "user", "content": "hurry"});
        assert_eq!(load(&[calls(&["a"]), letter(), result("a", "1")]), "<a> a=1 hurry");
        assert_eq!(load(&[calls(&["a"]), letter(), calls(&["b"]), letter()]), "<a> hurry <b> hurry");
    }
}
