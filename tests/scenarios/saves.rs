//! A save costs what has changed.

use std::{collections::HashSet, fs, os::unix::fs::MetadataExt, path::PathBuf};

use crate::support::*;

const MEGABYTE: u64 = 1 << 20;

fn with_variables(code: &str) -> Stage {
    let stage = Stage::new();
    stage.model.script("lead", [cell(code), say("ready")]);
    stage.ask("lead");
    stage
}

/// Every file once, however many names it has.
fn size(files: impl IntoIterator<Item = PathBuf>) -> u64 {
    let (mut seen, found) = (HashSet::new(), files.into_iter().filter_map(|file| file.metadata().ok()));
    found.filter(|file| seen.insert(file.ino())).map(|file| file.len()).sum()
}

/// `/fork` waits for a save, even one that was put off, and leaves the kernel as it is.
fn saved_files(stage: &Stage) -> HashSet<PathBuf> {
    stage.ok(&["command", "lead", "/fork copy"]);
    stage.ok(&["delete", "copy"]);
    files_under(stage.session_dir("lead").join("snapshots")).into_iter().collect()
}

#[test]
fn a_small_change_writes_little_wherever_it_is() {
    let stage = with_variables(
        "
import os, random
small = 'a'
rows = [{'id': n, 'name': f'user {n}', 'text': random.randbytes(200).hex()} for n in range(40_000)]
blobs = {n: os.urandom(3_000) for n in range(5_000)}
raw = bytearray(os.urandom(20_000_000))",
    );
    let mut before = saved_files(&stage);
    assert!(size(before.clone()) > 45 * MEGABYTE);
    for change in [
        "small = ['longer', 'and more objects']",
        "rows[9]['name'] = 'a longer name'",
        "blobs[7] = b'short'",
        "raw[5:5] = b'new'",
    ] {
        stage.exec("lead", change);
        let after = saved_files(&stage);
        let written = size(after.difference(&before).cloned());
        assert!((1..2 * MEGABYTE).contains(&written), "{change} wrote {written} bytes");
        before = after;
    }
    let digest = "import hashlib; hashlib.sha256(repr((small, rows, blobs, raw)).encode()).hexdigest(), [n for n in dir() if n in ('small', 'raw')]";
    let expected = stage.exec("lead", digest);
    stage.ok(&["command", "lead", "/fork twin"]);
    assert_eq!(stage.exec("twin", digest), expected);

    stage.exec("lead", "del rows, blobs, raw");
    saved_files(&stage);
    stage.exec("lead", "small = 1");
    until("the chunks are gone", || size(saved_files(&stage)) < MEGABYTE);
}

#[test]
fn a_damaged_chunk_is_reported_and_written_again_by_the_next_save() {
    let stage = with_variables("import random; kept = 41");
    saved_files(&stage);
    let make = "data = random.Random(1).randbytes(3_000_000)";
    stage.exec("lead", make);
    stage.ok(&["stop", "lead"]);
    let chunk = files_under(stage.session_dir("lead").join("snapshots/chunks")).remove(0);
    write(&chunk, vec![0; fs::read(&chunk).unwrap().len()]);
    assert_eq!(stage.exec("lead", &format!("print(kept, 'data' in dir()); {make}")), "41 False");
    stage.ok(&["stop", "lead"]);
    assert_eq!(stage.exec("lead", "data == random.Random(1).randbytes(3_000_000)"), "True");
    stage.send("lead", "go on");
    stage.wait("lead");
    stage.model.last("lead").heard().has("is missing or has changed");
}

#[test]
fn a_context_is_stored_once_however_many_agents_hold_it() {
    let stage = Stage::new();
    let mut random = fastrand::Rng::with_seed(1);
    write(stage.work.join("input"), (0..20 * MEGABYTE).map(|_| random.alphanumeric()).collect::<String>());
    let spawn =
        "for n in range(3): await (await rlm('kid', name=f'kid{n}', context=context.split('a'))).result()";
    stage.model.script("lead", [cell(spawn), say("done")]);
    stage.model.script("kid", [cell("size = len(context)"), say("done")]);
    stage.ok(&["-p", "--name", "lead", "--context", "input", "lead"]);
    let length = stage.exec("lead", "len(context.split('a'))");
    stage.ok(&["stop", "lead"]);
    // The text, and the list that the children share.
    let stored =
        size(["contexts", "sessions"].iter().flat_map(|folder| files_under(stage.path.join(folder))));
    assert!((40 * MEGABYTE..48 * MEGABYTE).contains(&stored), "{stored}");
    stage.ok(&["delete", "kid0"]);
    assert_eq!(stage.exec("kid1", "len(context)"), length);
    assert_eq!(stage.exec("lead", "context == open('input').read()"), "True");
}

#[test]
fn a_costly_save_is_put_off_but_not_past_a_stop() {
    let code = "
import time
class Costly:
    def __reduce__(self):
        open('saves', 'a').write('.')
        end = time.process_time() + 2
        while time.process_time() < end: pass
        return Costly, ()
costly = Costly()";
    let stage = with_variables(code);
    saved_files(&stage);
    until("the kernel has the report", || {
        stage.exec("lead", "import gc; max(each.estimate for each in gc.get_objects() if type(each).__name__ == 'Allowance') > 2") == "True"
    });
    (0..5).for_each(|number| drop(stage.exec("lead", &format!("last = {number}"))));
    stage.ok(&["stop", "lead"]);
    assert!(read(stage.work.join("saves")).len() <= 3, "{}", read(stage.work.join("saves")));
    assert_eq!(stage.exec("lead", "last"), "4");
}
