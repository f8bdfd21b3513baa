//! A kernel sleeps only when nothing would be lost.

use std::fs;

use troupe_kernel::{Command, Kernel, KernelEvent};
use troupe_protocol::conversation::Restored;

use crate::stage::*;

async fn sleep(kernel: Kernel) {
    kernel.send(Command::Sleep);
    assert_eq!(next(&kernel).await, KernelEvent::Gone { asleep: true });
    until_dead(&kernel.pid().to_string()).await;
}

async fn reason_to_stay_awake(kernel: &Kernel) -> String {
    kernel.send(Command::Sleep);
    match next(kernel).await {
        KernelEvent::StaysAwake { reason } => reason,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_sleep_goes_unnoticed() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "x = 1\n%reset -f\nrlm.query").await;
    sleep(kernel).await;
    let (kernel, restored) = stage.fork().await;
    assert_eq!(restored, Restored { through_cell: 1, ..Restored::default() });

    let code = "
import asyncio, csv, subprocess, threading
with open('table.csv', 'w') as file: writer = csv.writer(file)
used_up = (n for n in ()); list(used_up)
done = subprocess.Popen(['true']); done.wait()
thread = threading.Thread(); thread.start(); thread.join()
def double(n): return 2 * n
kept = await asyncio.to_thread(double, 10)";
    stage.ok(&kernel, code).await;
    for _ in 0..22 {
        stage.ok(&kernel, "kept += 1").await;
    }
    sleep(kernel).await;
    sleep(stage.kernel().await).await;
    let (kernel, restored) = stage.fork().await;
    assert_eq!(restored, Restored { through_cell: 24, ..Restored::default() });
    assert_eq!(stage.ok(&kernel, "double(kept)").await, "84");
}

#[tokio::test]
async fn whatever_would_be_lost_keeps_it_awake() {
    let mut stage = Stage::new().await;
    for (code, reason) in [
        ("import subprocess; subprocess.Popen(['sleep', '600']);", "process"),
        ("!sleep 600 &", "process"),
        ("import asyncio; asyncio.create_task(asyncio.sleep(600));", "task"),
        ("import threading; threading.Timer(600, print).start()", "thread"),
        ("numbers = (n for n in range(3))", "numbers"),
        ("log = open('log', 'w')", "log"),
        ("class Odd:\n  def __reduce__(self): return int, ('x',)\nodd = Odd()", "odd"),
        ("import os; os.environ['STAGE'] = 'test'", "STAGE"),
    ] {
        stage.options.session_dir.push("next");
        let kernel = stage.kernel().await;
        stage.ok(&kernel, code).await;
        assert_has(&reason_to_stay_awake(&kernel).await, reason);
        assert_eq!(stage.ok(&kernel, "1").await, "1");
    }
}

#[tokio::test]
async fn what_a_task_did_after_the_last_cell_is_saved() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    let code = "
import asyncio, os
results = []
async def later():
    while not os.path.exists('go'): await asyncio.sleep(0.01)
    results.append('late'); open('done', 'w').close()
task = asyncio.create_task(later())";
    stage.ok(&kernel, code).await;
    until("the cell's save", || !stage.snapshots("snapshot").is_empty()).await;
    fs::write(stage.work("go"), "").unwrap();
    until("the task to end", || stage.work("done").exists()).await;
    sleep(kernel).await;
    assert_eq!(stage.ok(&stage.kernel().await, "results").await, "['late']");
}

#[tokio::test]
async fn a_cell_overtakes_a_sleep() {
    let stage = Stage::new().await;
    let kernel = stage.kernel().await;
    kernel.send(Command::Sleep);
    kernel.send(Command::Run(stage.cell("1")));
    assert!(matches!(next(&kernel).await, KernelEvent::StaysAwake { .. }));
    assert_eq!(finished(&kernel).await.output, "1\n");
    sleep(kernel).await;
}

#[tokio::test]
async fn without_snapshots_only_an_empty_namespace_sleeps() {
    let mut stage = Stage::new().await;
    stage.options.snapshots = None;
    stage.options.save_history = false;
    let kernel = stage.kernel().await;
    stage.ok(&kernel, "x = 1").await;
    assert_has(&reason_to_stay_awake(&kernel).await, "snapshots are off");
    stage.ok(&kernel, "del x").await;
    sleep(kernel).await;
    let files = fs::read_dir(&stage.options.session_dir).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(files.collect::<Vec<_>>(), ["variables.json"]);
}
