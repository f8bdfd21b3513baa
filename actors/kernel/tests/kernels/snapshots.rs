//! What survives a kernel's death.

use std::{fs, path::Path, time::Duration};

use ring::digest::{SHA256, digest};
use troupe_kernel::{Command, KernelEvent, SnapshotOptions, expire_snapshots};
use troupe_protocol::conversation::Restored;

use crate::stage::*;

fn missing(restored: &Restored) -> Vec<&str> {
    let mut names: Vec<_> = restored.missing.iter().map(|missing| missing.name.as_str()).collect();
    names.sort_unstable();
    names
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).rposition(|window| window == part)
}

/// Overwrites the last `old` with `new`, and mends the checksum.
fn forge(file: &Path, old: &[u8], new: &[u8]) {
    let mut bytes = fs::read(file).unwrap();
    bytes.truncate(bytes.len() - 32);
    let place = find(&bytes, old).unwrap();
    bytes[place..place + new.len()].copy_from_slice(new);
    let checksum = digest(&SHA256, &bytes);
    fs::write(file, [&bytes, checksum.as_ref()].concat()).unwrap();
}

/// Leaves two generations, in which `x` is 1 and 2.
async fn two_generations(stage: &Stage) {
    for code in ["x = 1", "x = 2"] {
        let kernel = stage.kernel().await;
        stage.ok(&kernel, code).await;
        close(kernel).await;
    }
}

#[tokio::test]
async fn values_come_back_as_they_were() {
    let stage = Stage::new().await;
    fs::create_dir_all(stage.work("sub/lib")).unwrap();
    fs::write(stage.work("sub/lib/mine.py"), "class Mine: pass").unwrap();
    let kernel = stage.kernel().await;
    let code = "
%cd -q sub
import dataclasses, enum, functools, inspect, re, sys, typing, xml.dom.minidom
sys.path.insert(0, 'lib')
import mine
@dataclasses.dataclass
class Shape:
    sides: int
    def grown(self): return self.sides * step
    @functools.cached_property
    def name(self): return 'shape'
class Square(Shape):
    def __init__(self): super().__init__(4)
class Colour(enum.Enum): RED = 1
class Pair(typing.NamedTuple): a: int; b: int = 2
class Problem(Exception):
    def __init__(self, code, text): super().__init__(text); self.code = code
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def counter():
    n = 0
    def up():
        nonlocal n; n += step
    return up, lambda: n
up, count = counter()
step, items, square, thing, problem = 1, [], Square(), mine.Mine(), Problem(7, 'bad')
nested, red, found = {'items': items}, Colour.RED, re.search('b(.)', 'abc')
large = bytearray(b'x') * 5_000_000
up()";
    stage.ok(&kernel, code).await;
    let (kernel, restored) = stage.crash(kernel).await;
    assert_eq!(restored, Restored { through_cell: 1, ..Restored::default() });
    for (code, expected) in [
        ("step = 10; up(); square.grown(), count()", "(40, 11)"),
        ("nested['items'] is items, isinstance(Square(), Shape), red is Colour.RED", "(True, True, True)"),
        ("dataclasses.asdict(square), square.name, Pair(1)", "({'sides': 4}, 'shape', Pair(a=1, b=2))"),
        (
            "fib(80), problem.code, str(problem), found[1], len(large)",
            "(23416728348467685, 7, 'bad', 'c', 5000000)",
        ),
        ("type(thing) is mine.Mine, xml.dom.minidom.__name__", "(True, 'xml.dom.minidom')"),
        ("inspect.getsource(counter).splitlines()[0]", "'def counter():'"),
        ("!basename $PWD", "sub"),
    ] {
        assert_eq!(stage.ok(&kernel, code).await, expected);
    }
    close(kernel).await;
    fs::remove_dir_all(stage.work("sub")).unwrap();
    let (_, restored) = stage.fork().await;
    assert_eq!(missing(&restored), ["mine", "thing"]);
    assert_has(&restored.remarks[0], "/sub is gone");
}

#[tokio::test]
async fn file_objects_are_refused_at_any_depth_and_files_are_untouched() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    let code = "
with open('report', 'w') as closed: closed.write('precious')
reading, deep, kept = open('report'), {'a': [closed]}, 1
buffered = open('log', 'w'); buffered.write('never flushed')
def uses_a_file(): return reading";
    stage.ok(&kernel, code).await;
    let (kernel, restored) = stage.crash(kernel).await;
    assert_eq!(missing(&restored), ["buffered", "deep", "reading"]);
    assert_eq!(stage.ok(&kernel, "reading = kept; uses_a_file()").await, "1");
    assert_eq!((read(stage.work("report")), read(stage.work("log"))), ("precious".into(), String::new()));
}

#[tokio::test]
async fn the_environment_stays_off_the_disk() {
    let mut stage = Stage::new().await;
    stage.set("FORGE_TOKEN", "first-secret-value");
    stage.set("PLAIN", "plain-value-here");
    stage.options.secret_names = vec!["FORGE_TOKEN".into()];
    let kernel = stage.kernel().await;
    let code = "from os import environ\nheaders = [{'auth': 'Bearer ' + environ['FORGE_TOKEN']}]\nenviron['MINE'] = 'x'";
    stage.ok(&kernel, code).await;
    let (kernel, restored) = stage.crash(kernel).await;
    let bytes = fs::read(&stage.snapshots("snapshot")[0]).unwrap();
    assert_eq!((find(&bytes, b"first-secret"), find(&bytes, b"plain-value")), (None, None));
    assert_has(&restored.remarks[0], "MINE");
    let code = "headers[0]['auth'], environ is __import__('os').environ";
    assert_eq!(stage.ok(&kernel, code).await, "('Bearer first-secret-value', True)");
    stage.set("FORGE_TOKEN", "other-secret-value");
    assert_has(&stage.crash(kernel).await.1.remarks[0], "FORGE_TOKEN has changed");
}

#[tokio::test]
async fn a_secret_is_blanked_whole_whatever_its_name() {
    let mut stage = Stage::new().await;
    let url = "postgres://owner:long-password@host/db";
    stage.set("A", "long-password");
    stage.set("DB_URL", url);
    stage.options.secret_names = vec!["A".into(), "DB_URL".into()];
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "import os; copy = dict(os.environ)").await;
    let (kernel, _) = stage.crash(kernel).await;
    let bytes = fs::read(&stage.snapshots("snapshot")[0]).unwrap();
    assert_eq!((find(&bytes, b"long-password"), find(&bytes, b"//owner")), (None, None));
    assert_eq!(stage.ok(&kernel, "print(copy['DB_URL'])").await, url);
}

#[tokio::test]
async fn folders_follow_a_project_that_has_moved() {
    let mut stage = Stage::new().await;
    let (old, new) = (stage.options.cwd.clone(), stage.options.cwd.with_file_name("moved"));
    fs::create_dir_all(old.join("lib")).unwrap();
    fs::write(old.join("lib/shapes.py"), "class Square: pass").unwrap();
    let kernel = stage.kernel().await;
    let code = "
import os, sys
sys.path.insert(0, os.path.abspath('lib')); sys.path.append(os.getcwd() + '-beside')
import shapes; square = shapes.Square(); os.chdir('lib')";
    stage.ok(&kernel, code).await;
    close(kernel).await;
    fs::rename(&old, &new).unwrap();
    stage.options.cwd = new.clone();
    let (kernel, restored) = stage.fork().await;
    assert_eq!((restored.missing.len(), restored.remarks.len()), (0, 0), "{restored:?}");
    let places = stage.ok(&kernel, "print(os.getcwd(), sys.path[0], sys.path[-1])").await;
    assert_eq!(places, format!("{0}/lib {0}/lib {1}-beside", new.display(), old.display()));
}

#[tokio::test]
async fn a_value_that_will_not_save_costs_only_its_own_names() {
    let mut stage = Stage::new().await;
    stage.set("TROUPE_SNAPSHOT_STALL_SECONDS", "2");
    let kernel = stage.kernel().await;
    let code = "
import concurrent.futures, os, time
class Bad:
    def __init__(self, act): self.act = act
    def __reduce__(self): self.act()
shared = [1]
raises, crashes, hangs = [shared, Bad(lambda: 1 / 0)], Bad(lambda: os._exit(3)), Bad(lambda: time.sleep(600))
failed = concurrent.futures.Future(); failed.set_exception(KeyboardInterrupt())
alias = shared";
    stage.ok(&kernel, code).await;
    let (kernel, restored) = stage.crash(kernel).await;
    assert_eq!(missing(&restored), ["crashes", "failed", "hangs", "raises"]);
    assert_eq!(stage.ok(&kernel, "alias is shared, Bad.__name__").await, "(True, 'Bad')");
}

#[tokio::test]
async fn a_value_that_will_not_load_costs_only_its_own_names_and_never_the_snapshot() {
    let mut stage = Stage::new().await;
    stage.set("TROUPE_SNAPSHOT_STALL_SECONDS", "2");
    let kernel = stage.kernel().await;
    let code = "
import os, time
class Bad:
    def __init__(self, *call): self.call = call
    def __reduce__(self): return self.call
class Moody:
    def __setstate__(self, state): raise ValueError('no')
shared, moody = [1], Moody()
raises = {'deep': (Bad(int, ('x',)), shared)}
cycle = []; moody.cycle = cycle; cycle.append(moody)
crashes, hangs = [Bad(os._exit, (3,)) for _ in range(50)], Bad(time.sleep, (600,))
alias = shared";
    stage.ok(&kernel, code).await;
    let (mut kernel, restored) = stage.crash(kernel).await;
    assert_eq!(missing(&restored), ["crashes", "cycle", "hangs", "moody", "raises"]);
    let original = fs::read(&stage.snapshots("snapshot")[0]).unwrap();
    for _ in 0..3 {
        assert_eq!(stage.ok(&kernel, "alias is shared, Moody.__name__").await, "(True, 'Moody')");
        kernel = stage.crash(kernel).await.0;
    }
    assert_eq!(stage.snapshots("snapshot").len(), 2);
    assert_eq!(fs::read(&stage.snapshots("kept")[0]).unwrap(), original);
}

#[tokio::test]
async fn a_damaged_or_newer_snapshot_falls_back_to_the_one_before() {
    let mut stage = Stage::new().await;
    let cut: fn(&Path) = |file| fs::write(file, "").unwrap();
    let flip: fn(&Path) = |file| {
        let mut bytes = fs::read(file).unwrap();
        bytes[20] ^= 1;
        fs::write(file, bytes).unwrap();
    };
    let newer: fn(&Path) = |file| forge(file, b"VARS\0\0\0\x02", b"VARS\0\0\0\x03");
    for (spoil, remark, kept_as) in
        [(cut, "damaged", "damaged"), (flip, "damaged", "damaged"), (newer, "newer", "kept")]
    {
        stage.options.session_dir.push("next");
        two_generations(&stage).await;
        spoil(&stage.snapshots("snapshot")[1]);
        let (kernel, restored) = stage.fork().await;
        assert_has(&restored.remarks[0], remark);
        assert_eq!(stage.ok(&kernel, "x").await, "1");
        assert_eq!(stage.snapshots(kept_as).len(), 1);
    }
}

#[tokio::test]
async fn another_python_gets_data_only() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    let code = "import datetime\nclass Own: pass\ndef f(): pass\nown, day = [Own()], {'on': datetime.date(2020, 1, 2)}";
    stage.ok(&kernel, code).await;
    close(kernel).await;
    forge(&stage.snapshots("snapshot")[0], b"\"python\": \"3", b"\"python\": \"4");
    let (kernel, restored) = stage.fork().await;
    assert_eq!(missing(&restored), ["Own", "f", "own"]);
    assert_has(&restored.remarks[0], "only data");
    assert_eq!(stage.ok(&kernel, "day").await, "{'on': datetime.date(2020, 1, 2)}");
}

#[tokio::test]
async fn a_replacement_waits_for_the_dead_kernels_saver() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    let code = "
import os, time
class Slow:
    def __reduce__(self):
        while not os.path.exists('go'): time.sleep(0.01)
        return int, ('42',)
slow = Slow()";
    stage.ok(&kernel, code).await;
    for _ in 0..3 {
        stage.ok(&kernel, "later = 1").await;
    }
    stage.run(&kernel, "os._exit(9)").await;
    assert_eq!(next(&kernel).await, KernelEvent::Gone { asleep: false });
    let ((kernel, restored), ()) =
        tokio::join!(stage.fork(), async { fs::write(stage.work("go"), "").unwrap() });
    assert_eq!(restored.through_cell, 4);
    assert_eq!(stage.ok(&kernel, "slow + later").await, "43");
}

#[tokio::test]
async fn a_long_cell_is_saved_as_it_goes_and_does_not_notice() {
    let mut stage = Stage::new().await;
    stage.options.snapshots =
        Some(SnapshotOptions { interval: Duration::from_millis(100), reports_saves: false });
    let kernel = stage.kernel().await;
    // Three generations later, one is sure to have begun after the assignment.
    let code = r"
import concurrent.futures, glob, subprocess
progress = 'half'
newest = lambda: max([int(name[-21:-9]) for name in glob.glob('../session/snapshots/*.snapshot')], default=0)
goal = newest() + 3
with concurrent.futures.ThreadPoolExecutor(1) as pool:
    while newest() < goal:
        assert pool.submit(subprocess.check_output, ['echo']).result() == b'\n'
__import__('os')._exit(0)";
    assert_has(&stage.run(&kernel, code).await.output, "exited with status 0");
    let (kernel, restored) = stage.fork().await;
    assert_eq!((restored.through_cell, restored.mid_cell), (0, true));
    assert_eq!(stage.ok(&kernel, "progress").await, "'half'");
}

#[tokio::test]
async fn the_end_of_a_burst_is_saved_while_idle_or_during_the_next_cell() {
    let mut stage = Stage::new().await;
    for then in [None, Some("__import__('time').sleep(600)")] {
        stage.options.session_dir.push("next");
        let kernel = stage.kernel().await;
        for number in 1..=100 {
            stage.ok(&kernel, &format!("x = 'value-{number}'")).await;
        }
        if let Some(code) = then {
            kernel.send(Command::Run(stage.cell(code)));
        }
        let holds_it = |file| fs::read(file).is_ok_and(|bytes| find(&bytes, b"value-100").is_some());
        until("the last value to be saved", || stage.snapshots("snapshot").into_iter().any(holds_it)).await;
        drop(kernel);
        assert_eq!(stage.ok(&stage.kernel().await, "x").await, "'value-100'");
    }
}

#[tokio::test]
async fn a_failed_save_is_told_once_and_spares_the_last_good_one() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "x = 1").await;
    until("the first save", || !stage.snapshots("snapshot").is_empty()).await;
    // To the saver, a limit on file size is a full disk.
    let code =
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)); x = bytes(100_000)";
    stage.ok(&kernel, code).await;
    kernel.send(Command::Sleep);
    assert!(
        matches!(next(&kernel).await, KernelEvent::StaysAwake { reason } if reason.contains("too large"))
    );
    assert_has(&stage.ok(&kernel, "").await, "Variables could not be saved");
    assert_eq!(stage.ok(&kernel, "").await, "");
    let (kernel, _) = stage.crash(kernel).await;
    assert!(stage.snapshots("tmp").is_empty());
    assert_eq!(stage.ok(&kernel, "x").await, "1");
}

#[tokio::test]
async fn expiry_never_takes_the_newest_good_snapshot() {
    let stage = Stage::new().await;
    two_generations(&stage).await;
    let both = stage.snapshots("snapshot");
    expire_snapshots(&stage.options.session_dir, Duration::from_secs(3600));
    let good = fs::read(&both[1]).unwrap();
    fs::write(&both[1], &good[1..]).unwrap();
    expire_snapshots(&stage.options.session_dir, Duration::ZERO);
    assert_eq!(stage.snapshots("snapshot"), both);
    fs::write(&both[1], good).unwrap();
    expire_snapshots(&stage.options.session_dir, Duration::ZERO);
    assert_eq!(stage.snapshots("snapshot"), both[1..]);
}

#[tokio::test]
async fn only_a_small_and_plain_namespace_is_saved_without_a_fork() {
    let stage = Stage::new().await;
    let watch = "import os; os.register_at_fork(after_in_parent=lambda: open('forks', 'a', buffering=1).write('.\\n'))";
    let cases = [
        ("x = {'a': [1, 2.5, None, (b'b', {True})]}", false),
        ("x = 'a' * 100_000", true),
        ("x = list(range(1000))", true),
        ("x = []; x.append(x)", true),
        ("import sys; sys.setrecursionlimit(150); x = []\nfor _ in range(200): x = [x]", true),
        ("x = [type('Text', (str,), {})()]", true),
        ("x = type(os)('made_up')", true),
    ];
    for (code, forks) in cases {
        fs::write(stage.work("forks"), "").unwrap();
        let kernel = stage.kernel().await;
        stage.ok(&kernel, &format!("{watch}\n{code}")).await;
        // The next cell starts only once the save has begun.
        assert_eq!(stage.ok(&kernel, "os.path.getsize('forks') > 0").await == "True", forks, "{code}");
        let (kernel, _) = stage.crash(kernel).await;
        assert_eq!(stage.ok(&kernel, "'x' in globals()").await, "True", "{code}");
    }
}
