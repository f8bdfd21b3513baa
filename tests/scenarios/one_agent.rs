//! A root on its own: its prompt, its cells, and what the model is sent.

use crate::support::*;

#[test]
fn a_root_answers_from_its_cells_and_its_requests_only_append() {
    let stage = Stage::new();
    write(stage.work.join("poem.txt"), "one\ntwo\nthree\n");
    stage.model.script("count", [cell("lines = open('poem.txt').readlines()"), cell("len(lines)")]);

    assert_eq!(stage.ask("count"), "3");
    assert_eq!(stage.agent("count")["usage"], json!({ "input": 30, "output": 6 }));
    assert_eq!(stage.send("count", "and again"), "delivered");
    assert_eq!(stage.wait("count"), "and again");

    stage.model.assert_only_appended("count");
    stage
        .model
        .last("count")
        .heard()
        .has_in_order(&["[task from user]\ncount", "[mail from user]\nand again"]);
    stage.ok(&["log", "count"]).has_in_order(&["poem.txt", "len(lines)", "3", "and again"]);
}

#[test]
fn the_model_gets_one_tool_and_a_short_prompt() {
    let stage = Stage::new();
    stage.ask("hello");

    let request = stage.model.last("hello");
    let tools = &request.body["tools"];
    assert_eq!((&tools[0]["function"]["name"], &tools[1]), (&json!("ipython"), &Value::Null));
    assert_eq!(tools[0]["function"]["parameters"]["required"], json!(["code"]));
    assert!(request.system().len() + tools.to_string().len() < 6500);
    assert_eq!(stage.model.all_requests().len(), 1);
    assert_eq!(stage.agent("hello")["kernel"], "none");
}

#[test]
fn every_call_gets_its_result_even_if_it_raises_or_is_not_json() {
    let stage = Stage::new();
    let calls = [r#"{"code": "1 / 0"}"#, r#"{"code": "print("#, r#"{"code": "6 * 7"}"#];
    stage.model.script("fumble", [Step::Calls(calls.map(str::to_owned).into())]);

    stage.ask("fumble").has_in_order(&["ZeroDivisionError", "not JSON", "42"]);
}

#[test]
fn the_prompt_is_the_words_then_the_files_then_stdin() {
    let stage = Stage::new();
    write(stage.work.join("my notes.txt"), "\u{feff}from the file: 日本語\r\n");

    let mut command = stage.command(&["-p", "review", "this", "@my notes.txt"]);
    let answer = Process::run_with_input(&mut command, "from the pipe").ok();
    answer.has_in_order(&["review this", "from the file: 日本語", "from the pipe"]).lacks("\u{feff}");
    assert_eq!(Process::run_with_input(&mut stage.command(&["-p"]), "only a pipe").ok(), "only a pipe");
    stage.names().concat().lacks("review").lacks("pipe");
}

#[test]
fn a_context_is_a_variable_and_stays_out_of_the_prompt() {
    let stage = Stage::new();
    write(stage.work.join("big.log"), "haystack\n".repeat(100_000));
    stage.model.script("measure", [cell("context.count('\\n')")]);

    assert_eq!(stage.ok(&["-p", "measure", "--context", "big.log"]), "100000");
    stage.model.last("measure").body.to_string().lacks("haystack");
}

#[test]
fn options_and_project_instructions_shape_the_request() {
    let stage = Stage::new();
    write(stage.work.join("AGENTS.md"), "Outer rule.");
    write(stage.work.join("inner/CLAUDE.md"), "Inner rule.");
    let prompts = ["--system-prompt", "Be terse.", "--append-system-prompt", "Be kind."];

    stage.ok(&[&["-p", "shaped", "--cwd", "inner", "--model", "scripted/small"][..], &prompts].concat());

    let request = stage.model.last("shaped");
    request.system().has_in_order(&["Be terse.", "Outer rule.", "Inner rule.", "Be kind."]).lacks("rlm");
    assert_eq!(request.body["model"], "small");
}

#[test]
fn exec_shares_the_kernel_streams_its_output_and_asks_no_model() {
    let stage = Stage::new();
    stage.model.script("host", [cell("shared = 'from the model'")]);
    stage.ask("host");

    let exec =
        stage.start(&["exec", "host", "print(shared)\nawait __import__('gate').wait('g')\nprint('end')"]);
    until("the first line has streamed", || exec.stdout().contains("from the model"));
    stage.gates.open("g");

    assert_eq!(exec.end().ok(), "from the model\nend");
    stage.raised("host", "raise KeyError('oops')").has("KeyError");
    assert_eq!(stage.model.all_requests().len(), 2);
}

#[test]
fn a_limit_is_never_a_success() {
    let stage = Stage::new();
    stage.configure("[harness]\nmax_steps = 2");
    stage.model.script("looper", [cell("1"), cell("2"), cell("3")]);
    stage.model.script("slow", [held("g", say("late"))]);

    stage.run(&["-p", "looper"]).fails(3).has("max_steps");
    stage.spawn("slow");
    stage.run(&["wait", "slow", "--timeout", "0.1"]).fails(3).has("has not settled");
    stage.gates.open("g");
    assert_eq!(stage.wait("slow"), "late");
}

#[test]
fn a_failed_request_is_retried_and_then_fails_the_run_until_the_next_message() {
    let stage = Stage::new();
    stage.configure("[harness.retry]\nmax_attempts = 3\ninitial_delay_ms = 1\njitter_ms = 0\n[harness.degrade]\nllm_fallback_order = []");
    stage.model.script("unlucky", [Step::Refuse(503, "come back later")]);

    stage.run(&["-p", "--name", "unlucky", "unlucky"]).fails(1).has("503").has("come back later");
    assert_eq!(stage.model.requests("unlucky").len(), 3);
    assert_eq!(stage.agent("unlucky")["status"], "failed");

    stage.model.script("unlucky", [say("better now")]);
    assert_eq!(stage.ok(&["-p", "-c", "try again"]), "better now");
}

#[test]
fn a_flood_of_output_is_cut_and_other_agents_work_on() {
    let stage = Stage::new();
    let flood = "
        print('HEAD')
        for _ in range(50): print('x' * 1_000_000)
        await gate('halfway')
        for _ in range(50): print('x' * 1_000_000)
        print('TAIL')";
    stage.model.script("loud", [cell(flood), say("done")]);
    stage.model.script("quiet", [cell("6 * 7")]);

    stage.spawn("loud");
    assert_eq!(stage.ask("quiet"), "42");
    stage.gates.open("halfway");
    stage.wait("loud");

    let (result, file) =
        (stage.model.last("loud").results(), stage.session_dir("loud").join("output/cell-1.txt"));
    result.has_in_order(&["HEAD", file.to_str().unwrap(), "TAIL"]);
    assert!(result.len() < 32 * 1024);
    assert_eq!(file.metadata().unwrap().len(), 100_000_110);
}

#[test]
fn invalid_output_leaves_the_request_valid_and_the_terminal_alone() {
    let stage = Stage::new();
    let code = r"
        import os
        os.write(1, b'bytes \xff\xfe nul \x00 title \x1b]0;owned\x07 clear \x1b[2J\n')
        print('surrogate \ud800 end')";
    stage.model.script("noisy", [cell(code)]);

    stage.ask("noisy");

    for shown in [stage.model.last("noisy").results(), stage.ok(&["log", "noisy"])] {
        shown.has_in_order(&["bytes \u{fffd}", "nul", "clear", "surrogate", "end"]).lacks("\0").lacks("\x1b");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipeline_is_waited_for_however_slow_it_is() {
    let stage = Stage::new();
    let line = format!("(sleep 11.5; echo the log) | '{BINARY}' -p slow");
    Process::run(stage.program("sh").args(["-c", &line])).ok();
    stage.model.last("slow").heard().has("the log");
}
