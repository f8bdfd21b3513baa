//! Keeps `docs/protocol.schema.json` and `docs/protocol.md` in step with the client protocol's types.
//!
//! The types derive their schemas only under test, so the product is built without schemars.

use std::{env, fs, path::Path};

use schemars::SchemaGenerator;
use serde_json::{Value, json};

use crate::client::{Hello, Reply, Request, VERSION, Welcome};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");
const REWRITE: &str = "TROUPE_WRITE_SCHEMA=1 cargo test --workspace --lib schema::";

fn schema() -> Value {
    let mut generator = SchemaGenerator::default();
    let frames = [
        generator.subschema_for::<Hello>(),
        generator.subschema_for::<Welcome>(),
        generator.subschema_for::<Request>(),
        generator.subschema_for::<Reply>(),
    ];
    let mut schema = json!({
        "$schema": generator.settings().meta_schema,
        "title": format!("A frame of Troupe's client protocol, version {VERSION}"),
        "anyOf": frames,
        "$defs": generator.definitions(),
    });
    // The order of keys depends on which crates are built alongside.
    schema.sort_all_objects();
    schema
}

#[test]
fn the_published_schema_is_current() {
    let path = Path::new(DOCS).join("protocol.schema.json");
    if env::var_os("TROUPE_WRITE_SCHEMA").is_some() {
        fs::write(&path, format!("{:#}\n", schema())).unwrap();
    }
    let published: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(published == schema(), "docs/protocol.schema.json is stale; run `{REWRITE}`");
}

#[test]
fn the_manual_names_every_request_and_reply() {
    let (schema, manual) = (schema(), fs::read_to_string(Path::new(DOCS).join("protocol.md")).unwrap());
    for (frame, before) in [("Request", "\n| "), ("Reply", "")] {
        for variant in schema["$defs"][frame]["oneOf"].as_array().unwrap() {
            let name = variant["properties"]["type"]["const"].as_str().unwrap();
            assert!(
                manual.contains(&format!("{before}`{name}`")),
                "docs/protocol.md lacks the {frame} `{name}`"
            );
        }
    }
}
