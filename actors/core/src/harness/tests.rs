use std::collections::BTreeMap;

use serde_json::{Value, json};
use troupe_protocol::{
    Timestamp,
    conversation::ModelReply,
    harness::{Cause, Change, ENTRIES, Fields, Kind, Origin, Policy, Scope},
};

use super::{prompts::MAX_PROMPT_BYTES, *};

fn origin(key: Option<&str>) -> Origin {
    Origin {
        cause: Cause::Call,
        author: "a".into(),
        agent: None,
        summary: String::new(),
        key: key.map(Into::into),
    }
}

fn fields(title: &str, content: &str) -> Fields {
    Fields { title: Some(title.into()), content: Some(content.into()), ..Fields::default() }
}

fn memory(title: &str, content: &str) -> Change {
    Change::Create { kind: Kind::Memory, id: None, fields: fields(title, content) }
}

fn revise(ledger: &mut Ledger, changes: &[Change]) -> Result<(), String> {
    let revised = ledger.revise(Scope::Local, origin(None), changes, Timestamp(0)).map_err(|r| r.message)?;
    revised.revision.iter().for_each(|revision| ledger.apply(revision));
    Ok(())
}

fn roll_back(ledger: &mut Ledger, key: &str, number: Option<u64>) -> Result<(), String> {
    let revised = ledger.roll_back(origin(Some(key)), number, Timestamp(0)).map_err(|r| r.message)?;
    ledger.apply(&revised.revision.unwrap());
    Ok(())
}

fn read(text: &str, truncated: bool) -> Result<Proposal, String> {
    Proposal::read(&ModelReply { text: text.into(), truncated, ..ModelReply::default() })
}

fn check_edits(ledger: &Ledger, targets: &[Kind], require_evidence: bool, edits: Value) -> Curated {
    let proposal = read(&json!({ "edits": edits }).to_string(), false).unwrap();
    let policy = Policy { allowed: true, targets: targets.into(), require_evidence };
    curate(&proposal, Scope::Local, &[ledger.snapshot(Scope::Local)], &policy, &[7].into())
}

fn proposed(title: &str, content: &str) -> Value {
    json!({"action": "create", "kind": "memory", "title": title, "content": content, "evidence": ["#7"]})
}

#[test]
fn a_rollback_is_exact_acts_once_and_spares_later_work() {
    let mut ledger = Ledger::default();
    revise(&mut ledger, &[memory("Größe 界", "one")]).unwrap();
    let first = ledger.snapshot(Scope::Local).entries;
    let id = first[0].id.clone();
    assert_eq!(id, "größe_界");
    revise(
        &mut ledger,
        &[Change::Update { kind: Kind::Memory, id, fields: fields("t", "two"), based_on: None }],
    )
    .unwrap();
    assert!(roll_back(&mut ledger, "a", Some(1)).unwrap_err().contains("revision 2 has changed"));
    for _ in 0..2 {
        roll_back(&mut ledger, "b", None).unwrap();
        assert_eq!((ledger.revision(), &ledger.snapshot(Scope::Local).entries), (3, &first));
    }
    assert!(roll_back(&mut ledger, "c", Some(2)).unwrap_err().contains("undone already"));
    revise(&mut ledger, &[memory("later", "three")]).unwrap();
    roll_back(&mut ledger, "d", Some(1)).unwrap();
    assert_eq!(ledger.entries().map(|entry| &entry.id[..]).collect::<Vec<_>>(), ["later"]);
}

#[test]
fn a_full_harness_refuses_more_and_is_shown_ranked_within_the_bound() {
    let mut ledger = Ledger::default();
    revise(&mut ledger, &[memory("oldest", "the database listens on 5433")]).unwrap();
    let filler: Vec<_> = (1..ENTRIES).map(|n| memory(&format!("note {n}"), &"界".repeat(200))).collect();
    revise(&mut ledger, &filler).unwrap();
    assert!(revise(&mut ledger, &[memory("more", "x")]).unwrap_err().contains("limit of 500"));
    let now = ledger.snapshot(Scope::Local);
    let text = prompts::news(&now, &BTreeMap::new(), "Migrate the Database", MAX_PROMPT_BYTES).unwrap();
    assert!(text.len() <= MAX_PROMPT_BYTES && text.lines().nth(1).unwrap().contains("5433"), "{text}");
    assert!(text.contains(&format!("{} more are left out", ENTRIES - text.matches("\n- [").count())));
    assert_eq!(search(now.entries, "NOTE 499")[0].id, "note_499");
}

#[test]
fn only_a_whole_proposal_is_read() {
    let whole = json!({"edits": [proposed("t", "run ```make``` {now}")]}).to_string();
    for text in [
        whole.clone(),
        format!("So {{this}}:\r\n```json\r\n{whole}\r\n```\r\nDone."),
        format!("Here: {whole}"),
    ] {
        assert_eq!(read(&text, false).unwrap().citations(), [7].into());
    }
    assert!(read(&whole, true).is_err());
    for text in [&whole[..whole.len() - 1], &whole[..whole.len() - 2], "", "no", "{}", r#"{"edits": [1]}"#] {
        assert!(read(text, false).is_err(), "{text}");
    }
}

#[test]
fn each_bad_edit_is_refused_with_its_reason() {
    let ledger = Ledger::default();
    for (key, value, reason) in [
        ("evidence", json!([7, 8]), "#8, is not in the transcript"),
        ("evidence", json!([]), "message numbers"),
        ("evidence", json!(["I saw it"]), "message numbers"),
        ("kind", json!("base_prompt"), "base prompt cannot be changed"),
        ("kind", json!("skill_description"), "refine_targets"),
        ("content", json!("x".repeat(REFINE_BYTES + 1)), "past the limit"),
        ("content", json!(" "), "needs a title and content"),
        ("action", json!("delete"), "no such entry"),
    ] {
        let mut edit = proposed("t", "c");
        edit[key] = value;
        let curated = check_edits(&ledger, &[Kind::Memory], true, json!([edit]));
        assert!(curated.changes.is_empty() && curated.refused[0].contains(reason), "{curated:?}");
    }
    let many: Value = (0..7).map(|n| proposed(&format!("t{n}"), &format!("c{n}"))).collect();
    let curated = check_edits(&ledger, &[Kind::Memory], true, many);
    assert_eq!((curated.changes.len(), curated.refused.len()), (REFINE_EDITS, 2));
    let bare = json!([{"action": "create", "kind": "memory", "title": "t", "content": "c"}]);
    assert_eq!(check_edits(&ledger, &[Kind::Memory], false, bare).changes.len(), 1);
}

#[test]
fn duplicates_merge_and_a_change_made_meanwhile_is_kept() {
    let mut ledger = Ledger::default();
    revise(&mut ledger, &[memory("Build", "Use make.")]).unwrap();
    let edits = json!([
        proposed("other", "use  MAKE"),
        proposed("build", "Pass -j2."),
        proposed("again", "pass -j2")
    ]);
    let curated = check_edits(&ledger, &[Kind::Memory], true, edits);
    assert_eq!(curated.merged.len(), 3);
    let mut raced = ledger.clone();
    revise(&mut ledger, &curated.changes).unwrap();
    assert_eq!(
        ledger.entries().map(|entry| &entry.content[..]).collect::<Vec<_>>(),
        ["Use make.\n\nPass -j2."]
    );

    let update = Change::Update {
        kind: Kind::Memory,
        id: "build".into(),
        fields: fields("Build", "new"),
        based_on: None,
    };
    revise(&mut raced, &[update]).unwrap();
    assert!(revise(&mut raced, &curated.changes).unwrap_err().contains("changed meanwhile"));
}
