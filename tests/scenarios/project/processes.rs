//! Which processes an interrupt and a stop end, and what the shell's commands find.

use super::*;

fn pids(printed: &str) -> Vec<u32> {
    printed.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// Starts a plain child, one with a session and an environment of its own, and a fork that loses its parent.
const START: &str = "
import os, subprocess, time
def start():
    pids = [subprocess.Popen(['sleep', '600']).pid, subprocess.Popen(['/bin/sleep', '600'], env={}, start_new_session=True).pid]
    read, write = os.pipe()
    if not (first := os.fork()):
        os.setsid()
        if not os.fork():
            os.write(write, b'%d' % os.getpid())
            time.sleep(600)
        os._exit(0)
    os.waitpid(first, 0)
    return ' '.join(map(str, [*pids, int(os.read(read, 20))]))
print(start())";

#[test]
fn an_interrupt_ends_its_cells_processes_and_a_stop_ends_the_rest() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    let earlier = pids(&stage.exec("lead", START));
    let waits = "open('pids', 'w').write(start()); os.system('touch waiting; sleep 600')";
    let cell = stage.start(&["exec", "lead", waits]);
    until("the cell waits", || stage.work.join("waiting").exists());

    stage.ok(&["interrupt", "lead"]);

    cell.end().stdout.has("Its variables are kept");
    pids(&read(stage.work.join("pids"))).into_iter().for_each(until_dead);
    assert!(earlier.iter().all(|&pid| is_alive(pid)));
    stage.ok(&["stop", "lead"]);
    earlier.into_iter().for_each(until_dead);
}

#[test]
fn a_cell_that_waits_for_any_child_never_gets_the_saver() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    let slow = "import asyncio, gate, os\nclass Slow:\n    def __reduce__(self): asyncio.run(gate.wait('save')); return list, ()\nslow = Slow()";
    stage.exec("lead", slow);
    stage.gates.reached("save");
    stage.raised("lead", "os.waitpid(-1, os.WNOHANG)").has("ChildProcessError");
    stage.gates.open("save");
}

#[test]
fn git_keeps_its_message_unless_the_command_names_an_editor() {
    let stage = Stage::new();
    write(
        stage.root.join("user/.gitconfig"),
        "[user]\nname = Ada\nemail = ada@example.com\n[core]\neditor = sleep 600 #\n",
    );
    lead(&stage, &[("GIT_EDITOR", "sleep 600 #"), ("VISUAL", "sleep 600 #")], &[]);
    let script = r#"%%bash -e
git init -qb main; echo 0 > f; git add f; git commit -qm base; git branch topic
echo 1 > f; git commit -qam one; git switch -q topic; echo 2 > f; git commit -qam two
git rebase main >/dev/null 2>&1 || { echo 3 > f; git add f; git rebase --continue; }
git log -1 --format=is:%s
git -c core.editor='echo option >' commit -q --amend; git log -1 --format=is:%s
EDITOR='echo editor >' git commit -q --amend; git log -1 --format=is:%s
GIT_EDITOR='echo git >' git commit -q --amend; git log -1 --format=is:%s"#;
    stage.exec("lead", script).has_in_order(&["is:two", "is:option", "is:editor", "is:git"]);
}

#[test]
fn a_users_cell_restarts_the_count_of_hops() {
    let stage = Stage::new();
    stage.configure("[runtime]\nmax_message_hops = 3");
    lead(&stage, &[], &[]);
    stage.exec("lead", "child = await rlm('kid', name='kid')");
    for round in 0..4 {
        stage.wait("lead");
        stage.exec(
            "lead",
            &format!(
                "await agent_message.send('round {round}', receiver_role='child', receiver_name='kid');"
            ),
        );
    }
    stage.wait("lead").has("round 3");
    assert_eq!(stage.exec("lead", "[listed.name for listed in list_children()]"), "['kid']");
}
