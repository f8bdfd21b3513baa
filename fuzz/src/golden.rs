//! The stored frames of format version 1, which are also the seeds of the frames' targets.

use std::{fs, path::Path};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use troupe_net::wire::{Codec, JsonText};

use crate::frames::{read_kernel_frames, read_net_frames};

/// A file in `tests/formats/v1`.
pub fn file(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats/v1").join(name)).unwrap()
}

/// The bodies of the frames in a stream.
pub fn bodies(name: &str) -> Vec<Vec<u8>> {
    let stream = file(&format!("frames/{name}.bin"));
    let (mut rest, mut bodies) = (&stream[..], Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let (body, next) = after.split_at(u32::from_be_bytes(*length) as usize);
        bodies.push(body.to_vec());
        rest = next;
    }
    bodies
}

/// What a node or a client reads from a stream.
pub fn client_frames<T: DeserializeOwned>(name: &str) -> Vec<T> {
    net_frames::<JsonText, T>(name)
}

/// What a node reads from the stream of a kernel or a template.
pub fn kernel_frames<T: DeserializeOwned>(name: &str) -> Vec<T> {
    read_kernel_frames(&file(&format!("frames/{name}.bin"))[..]).into_iter().map(Result::unwrap).collect()
}

fn net_frames<C: Codec, T: DeserializeOwned>(name: &str) -> Vec<T> {
    let stream = file(&format!("frames/{name}.bin"));
    read_net_frames::<C, T>(&stream[..]).into_iter().map(Result::unwrap).collect()
}

/// Whether `found` contains all of `known`. It may have extra fields, or hold a part as JSON text.
pub fn covers(found: &Value, known: &Value) -> bool {
    match (found, known) {
        _ if found == known => true,
        (Value::Object(found), Value::Object(known)) => {
            known.iter().all(|(key, known)| covers(found.get(key).unwrap_or(&Value::Null), known))
        }
        (Value::Array(found), Value::Array(known)) => {
            found.len() == known.len() && found.iter().zip(known).all(|(found, known)| covers(found, known))
        }
        // Reading a float may cost its last digit.
        (Value::Number(found), Value::Number(known)) if found.is_f64() || known.is_f64() => {
            let [found, known] = [found, known].map(|number| number.as_f64().unwrap());
            (found - known).abs() <= known.abs() * 1e-12 + f64::MIN_POSITIVE
        }
        (Value::String(text), _) => serde_json::from_str(text).is_ok_and(|found| {
            let inner = known.as_str().and_then(|text| serde_json::from_str(text).ok());
            covers(&found, inner.as_ref().unwrap_or(known))
        }),
        _ => false,
    }
}

#[track_caller]
pub fn assert_covers(found: &impl Serialize, known: &Value) {
    let found = serde_json::to_value(found).unwrap();
    assert!(covers(&found, known), "found {found}\nknown {known}");
}
