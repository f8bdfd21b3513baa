//! One agent cannot take the machine's memory.

use crate::support::*;

const HOG: &str = "import time\nheld = []\nwhile len(held) < 200: held.append(b'x' * 10**7); time.sleep(0.01)\nprint('it went on')";

fn limited() -> Stage {
    let stage = Stage::new();
    stage.configure("[repl]\nmemory_limit_mb = 300");
    write(stage.work.join("hog.py"), HOG);
    stage
}

#[test]
fn a_kernel_past_the_limit_is_replaced_and_the_model_is_told_why() {
    let stage = limited();
    stage.model.script("lead", [cell("kept = 41"), cell(HOG), cell("kept + 1"), say("done")]);
    stage.ask("lead");
    stage.model.last("lead").results().has("past the limit of 300 MB").has("42").lacks("it went on");
}

#[test]
fn the_largest_process_is_killed_wherever_it_is_and_the_kernel_lives() {
    let stage = limited();
    stage.model.script("lead", [cell("import sys, time; live = (n for n in [7])"), say("ready")]);
    stage.ask("lead");
    stage.exec("lead", "!{sys.executable} hog.py").has("past the limit").lacks("it went on");
    let orphan = "pid = !setsid {sys.executable} hog.py >/dev/null 2>&1 & echo $!\nprint(pid[0])";
    until_dead(stage.exec("lead", orphan).lines().next().unwrap().parse().unwrap());
    let job = "r = await bash(f'{sys.executable} hog.py'); print(r.cause, r.output, next(live))";
    stage.exec("lead", job).has("memory \n[The process").has("7").lacks("it went on");
}

#[test]
fn pages_that_forks_share_count_once_and_list_shows_the_total() {
    let stage = limited();
    stage.model.script("lead", [say("ready")]);
    stage.ask("lead");
    let memory = || stage.agent("lead")["memory"].as_u64().unwrap() >> 20;
    assert_eq!(memory(), 0);
    stage.exec("lead", "import os, time; data = b'x' * (150 << 20)");
    until("the list shows it", || (150..250).contains(&memory()));
    let forks = "for _ in range(4):\n    if not os.fork(): time.sleep(1); os._exit(0)\nprint([os.wait()[1] for _ in range(4)])";
    assert_eq!(stage.exec("lead", forks), "[0, 0, 0, 0]");
    stage.ok(&["stop", "lead"]);
    until("the list shows none", || memory() == 0);
}

#[test]
fn variables_that_alone_pass_a_lowered_limit_can_still_be_deleted() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("data = b'x' * (200 << 20)"), say("ready")]);
    stage.ask("lead");
    stage.ok(&["stop", "lead"]);
    stage.configure("[repl]\nmemory_limit_mb = 100");
    assert_eq!(stage.exec("lead", "import time; time.sleep(0.5); print(len(data) >> 20); del data"), "200");
}

#[test]
fn the_system_would_kill_kernels_and_jobs_before_the_node() {
    let stage = Stage::new();
    stage.model.script("lead", [say("ready")]);
    stage.ask("lead");
    let score = |pid: u32| read(format!("/proc/{pid}/oom_score_adj")).trim().parse::<i32>().unwrap();
    let job = stage.exec("lead", "bash('sleep 600', service=True).pid").parse().unwrap();
    assert_eq!([score(stage.kernel_pid("lead")), score(job)], [1000, 1000]);
    assert_eq!(score(stage.node_pid()), score(std::process::id()));
}
