//! Background jobs: their handles, their notices, and what ends them.

use std::fs;

use crate::support::*;

/// Prints `BUILD-2` once the gate is open. The command's own text lacks that word.
const BUILD: &str = "until [ -e go ]; do sleep 0.02; done; echo BUILD-$((1+1)); exit 7";

fn start(stage: &Stage, task: &str, call: &str) -> Value {
    stage.model.script(task, [cell(&format!("job = {call}")), say("started"), say("told")]);
    stage.spawn(task);
    until("the turn ends", || stage.model.requests(task).len() >= 2);
    until("the turn is over", || stage.agent(task)["status"] == "idle");
    jobs(stage, &["--all"]).remove(0)
}

fn jobs(home: &Home, options: &[&str]) -> Vec<Value> {
    serde_json::from_value(home.run(&[&["jobs", "--json"], options].concat()).json()).unwrap()
}

fn pid(job: &Value) -> u32 {
    serde_json::from_value(job["pid"].clone()).unwrap()
}

fn idle_root(stage: &Stage) {
    stage.model.script("lead", [say("ready")]);
    stage.ask("lead");
}

#[test]
fn a_job_keeps_its_agent_unsettled_and_wakes_it_once_through_any_loss_of_the_node() {
    let stage = Stage::new();
    let job = start(&stage, "lead", &format!("bash({BUILD:?})"));
    assert_eq!(stage.agent("lead")["settled"], false);
    stage.ok(&["restart"]);
    stage.end_node(Signal::KILL);
    signal(stage.kernel_pid("lead"), Signal::KILL);
    assert!(stage.exec("lead", "job.running").ends_with("True") && is_alive(pid(&job)));

    // It ends while the node can do nothing, and that node never hears of it.
    let node = stage.node_pid();
    signal(node, Signal::STOP);
    write(stage.work.join("go"), "");
    until_dead(pid(&job));
    signal(node, Signal::KILL);
    assert_eq!(stage.wait("lead"), "told");
    stage.end_node(Signal::KILL);
    assert_eq!(stage.wait("lead"), "told");
    let heard = stage.model.last("lead").heard();
    heard.has("exit code 7");
    assert_eq!((heard.matches("BUILD-2").count(), stage.model.requests("lead").len()), (1, 3));
    assert_eq!(stage.exec("lead", "r = await job; r.exit_code, r.output"), "(7, 'BUILD-2\\n')");
}

#[test]
fn a_job_that_is_lost_with_its_keeper_is_reported_with_its_last_lines() {
    let stage = Stage::new();
    let job =
        start(&stage, "lead", "bash('echo so-$((1+1))-far; setsid sleep 600 & echo $! > daemon; sleep 600')");
    until("it has printed", || {
        read(stage.work.join("daemon")).ends_with('\n') && read(text(&job["log"])).contains("far")
    });
    stage.kill_keeper();
    until_dead(pid(&job));
    until_dead(read(stage.work.join("daemon")).trim().parse().unwrap());
    assert_eq!(stage.wait("lead"), "told");
    stage.model.last("lead").news().has("Troupe ended on its machine").has("so-2-far");
    assert!(stage.exec("lead", "job.poll().exit_code").ends_with("-9"));
}

#[test]
fn a_job_that_the_agent_awaits_or_kills_brings_no_notice() {
    let stage = Stage::new();
    let code = "
import asyncio, time
early = bash('echo early')
while early.running: time.sleep(0.01)
doomed = bash('sleep 600')
doomed.kill()
results = await asyncio.gather(early, doomed, *(bash(f'echo {n}; exit {n}') for n in range(20)))
assert [r.exit_code for r in results] == [0, -15, *range(20)]
assert [r.output for r in results[2:]] == [f'{n}\\n' for n in range(20)]
async def later(): return await bash('until [ -e go ]; do sleep 0.02; done; echo late')
task = asyncio.create_task(later())
await asyncio.sleep(0)
print('all good')";
    stage.model.script("lead", [cell(code), say("done"), say("woken")]);
    stage.spawn("lead");
    until("the turn ends", || {
        stage.model.requests("lead").len() == 2 && stage.agent("lead")["status"] == "idle"
    });
    write(stage.work.join("go"), "");
    assert_eq!(stage.wait("lead"), "done");
    stage.model.last("lead").results().has("all good");
    stage.model.last("lead").heard().lacks("Your job");
    assert_eq!(stage.exec("lead", "(await task).output"), "'late\\n'");
}

#[test]
fn a_wait_that_is_given_up_leaves_the_notice_to_come() {
    let stage = Stage::new();
    let call = format!(
        "bash({BUILD:?})\nimport asyncio\ntry: await asyncio.wait_for(job, 0.05)\nexcept TimeoutError: pass"
    );
    start(&stage, "lead", &call);
    write(stage.work.join("go"), "");
    assert_eq!(stage.wait("lead"), "told");
}

#[test]
fn a_service_lets_its_family_settle_and_wakes_it_at_the_first_matching_line() {
    let stage = Stage::new();
    let server = "until [ -e go ]; do sleep 0.02; done; echo starting; echo listening on $((8000+1)); echo listening on $((8000+2)); sleep 600";
    let job = start(&stage, "lead", &format!(r"bash({server:?}, service=True, wake_on=r'listening on \d')"));
    assert_eq!(stage.wait("lead"), "started");
    write(stage.work.join("go"), "");
    until("it is woken", || stage.model.requests("lead").len() == 3);
    assert_eq!(stage.wait("lead"), "told");
    stage.model.last("lead").news().has("listening on 8001").lacks("8002");

    stage.ok(&["stop", "lead"]);
    assert!(!is_alive(pid(&job)) && jobs(&stage, &[]).is_empty());
    stage.send("lead", "go on");
    stage.wait("lead");
    stage.model.last("lead").news().has("the agent was stopped");
}

#[test]
fn a_goal_makes_no_request_while_it_waits_for_a_job() {
    let stage = Stage::new();
    let steps = [cell(&format!("await goal.create('ship it'); job = bash({BUILD:?})")), say("waiting")];
    stage.model.script("lead", steps.into_iter().chain([cell("await goal.complete()"), say("shipped")]));
    stage.spawn("lead");
    until("it waits", || text(&stage.agent("lead")["activity"]).starts_with("waiting for `until"));
    assert_eq!(stage.model.requests("lead").len(), 2);
    write(stage.work.join("go"), "");
    assert_eq!(stage.wait("lead"), "shipped");
    stage.model.requests("lead")[2].news().has("BUILD-2");
}

#[test]
fn a_job_has_its_kernels_folder_and_environment_and_a_group_of_its_own() {
    let stage = Stage::new();
    write(stage.work.join("sub/deeper/file"), "");
    idle_root(&stage);
    stage.exec("lead", "import os; os.chdir('sub'); os.environ['COLOUR'] = 'téal'");
    let printed = |call: &str| stage.exec("lead", &format!("print((await {call}).output)"));
    assert_eq!(printed("bash('echo $COLOUR; ls; cat')"), "téal\ndeeper");
    assert_eq!(printed("bash('ls', cwd='deeper')"), "file");
    assert_eq!(
        stage.exec("lead", "j = bash('sleep 600'); print(os.getpgid(j.pid) == j.pid); j.kill()"),
        "True"
    );
    assert_eq!(stage.exec("lead", "j = bash('seq 100'); await j; j.tail(2), j.tail(0)"), "('99\\n100', '')");
    stage.raised("lead", "bash('ls', cwd='absent')").has("is not a folder");
    stage.raised("lead", "bash('ls', wake_on='(')").has("wake_on cannot be used");
    stage.raised("lead", "bash('ls', timeout='soon')").has("number of seconds");
}

#[test]
fn a_timeout_ends_all_of_a_job_and_a_delete_ends_what_one_left_behind() {
    let stage = Stage::new();
    idle_root(&stage);
    let slow = "r = await bash('setsid sleep 600 & echo $!; wait', timeout=1); print(r.cause, r.exit_code, r.output)";
    until_dead(stage.exec("lead", slow).strip_prefix("timeout -15 ").unwrap().parse().unwrap());

    let daemon = stage.exec("lead", "print((await bash('sleep 600 & echo $!')).output)").parse().unwrap();
    stage.ok(&["restart"]);
    assert!(stage.agent("lead")["settled"] == true && is_alive(daemon));
    stage.ok(&["delete", "lead"]);
    until_dead(daemon);
}

#[test]
fn an_interrupt_ends_the_job_that_its_cell_started_and_awaits_and_no_other() {
    let stage = Stage::new();
    let steps = [
        cell("server = bash('sleep 600', service=True)\nawait bash('touch began; sleep 600')"),
        say("woken"),
    ];
    stage.model.script("lead", steps);
    stage.spawn("lead");
    until("the second job runs", || stage.work.join("began").exists() && jobs(&stage, &[]).len() == 2);
    stage.ok(&["interrupt", "lead"]);
    stage.until_listed("lead", "settled", true);
    let left = jobs(&stage, &[]);
    assert_eq!((left.len(), &left[0]["kind"], stage.model.requests("lead").len()), (1, &"service".into(), 1));
}

#[test]
fn a_log_is_bounded_and_holds_no_secret() {
    let stage = Stage::new();
    let secret = "tok-0123456789abcdef";
    let command = "f'echo first {os.environ[\"SHOP_TOKEN\"]}; yes 0123456789 | head -c 40000000; echo; echo last $SHOP_TOKEN'";
    stage
        .model
        .script("lead", [cell(&format!("import os; job = bash({command})")), say("started"), say("told")]);
    stage.run_with(&[("SHOP_TOKEN", secret)], &["-p", "--name", "lead", "lead"]).ok();
    let job = jobs(&stage, &["--all"]).remove(0);
    let log = stage.ok(&["jobs", "log", &text(&job["id"])]);
    assert!(
        log.len() < 16 << 20
            && log.starts_with("first [key]\n")
            && log.ends_with("last [key]")
            && log.contains("is cut here")
    );
    let holds_it = |file: &&std::path::PathBuf| {
        fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(secret))
    };
    assert_eq!(files_under(&stage.path).iter().find(holds_it), None);
    assert!(stage.model.last("lead").heard().lacks(secret).len() < 10_000);
}

#[test]
fn jobs_are_listed_read_and_killed_from_another_node_and_a_move_ends_them() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    let job = start(&stage, "lead", "bash('echo \"é\" so far; sleep 600')");
    let id = text(&job["id"]);
    far.ok(&["jobs"]).has(&id).has("lead");
    let follower = far.start(&["jobs", "log", "-f", &id]);
    until("it follows", || follower.stdout() == "é so far\n");
    far.ok(&["jobs", "kill", &id]).has("the user killed it");
    assert_eq!((follower.end().ok(), far.wait("lead")), ("é so far".into(), "told".into()));
    far.run(&["jobs", "log", "00000000-00000000"]).fails(1).has("there is no job");

    let server = stage.exec("lead", "server = bash('sleep 600', service=True); server.pid").parse().unwrap();
    far.run(&["move", "lead", "--to", "far"]).remarks().has("the move ends the jobs of lead");
    assert!(!is_alive(server));
    far.wait("lead");
    stage.model.last("lead").heard().has("the agent moved to another node");
    far.exec("lead", "server.poll().cause, job.output()").has("('moved', 'é so far\\n')");
}

#[test]
fn a_sandboxed_agents_job_is_confined() {
    let stage = Stage::new();
    let outside = stage.root.join("outside");
    let code = format!("print((await bash('touch inside {}')).output)", outside.display());
    stage.model.script("lead", [cell(&code), say("done")]);
    stage.ok(&["-p", "--sandbox", "lead"]);
    stage.model.last("lead").results().has("Read-only file system");
    assert!(stage.work.join("inside").exists() && !outside.exists());
}

#[test]
fn a_job_that_dies_with_the_template_is_not_blamed_on_its_command() {
    let stage = Stage::new();
    for round in 0..5 {
        let task = format!("build{round}");
        start(&stage, &task, "bash('sleep 600')");
        signal(stage.exec(&task, "import os; os.getppid()").parse().unwrap(), Signal::KILL);
        assert_eq!(stage.wait(&task), "told");
        stage.model.last(&task).heard().has("was ended because");
    }
}
