//! Keys and other secrets: who sees them, where they never go, and what follows when a restart loses them.

use crate::support::*;

const KEY: (&str, &str) = ("HOUSE_KEY", "key-3f9a1c77e2b04d58");
const SECRET: (&str, &str) = ("DEPLOY_TOKEN", "token-81be6d0c95aa4f23");

fn keyed_stage() -> Stage {
    let stage = Stage::new();
    stage.configure("api_key_env = 'HOUSE_KEY'");
    stage
}

#[test]
fn a_kernel_has_its_clients_environment_less_the_provider_keys() {
    let stage = keyed_stage();
    stage.run_with(&[("FLAVOUR", "of the node")], &["list"]).ok();
    let look =
        "import os; [os.environ.get(name) for name in ('FLAVOUR', 'HOUSE_KEY', 'OPENAI_API_KEY', 'COPY')]";
    stage.model.script("look", [cell(look)]);
    let variables = [KEY, ("FLAVOUR", "of the client"), ("OPENAI_API_KEY", "unused"), ("COPY", KEY.1)];

    assert_eq!(stage.run_with(&variables, &["-p", "look"]).ok(), "['of the client', None, None, None]");
    assert_eq!(stage.model.last("look").authorization, Some(format!("Bearer {}", KEY.1)));
}

#[test]
fn a_cells_processes_get_no_marks_of_keys_with_snapshots_off() {
    let stage = keyed_stage();
    stage.settings(json!({ "runtime": { "enable_snapshot": false } }));
    stage.model.script("look", [cell("!echo ${TROUPE_KEY_MARKS:-none}")]);
    assert_eq!(stage.run_with(&[KEY], &["-p", "look"]).ok(), "none");
}

#[test]
fn no_secret_reaches_any_file() {
    let stage = keyed_stage();
    let keep =
        "import os; token = os.environ['DEPLOY_TOKEN']; await (await rlm('helper')).result(); len(token)";
    stage.model.script("keep", [cell(keep)]);

    assert_eq!(
        stage.run_with(&[KEY, SECRET], &["-p", "--name", "keep", "keep"]).ok(),
        SECRET.1.len().to_string()
    );
    until("the variables are saved", || !stage.snapshots("keep").is_empty());

    for file in files_under(&stage.root) {
        let content = read(&file);
        assert!(!content.contains(KEY.1) && !content.contains(SECRET.1), "{} holds a secret", file.display());
    }
}

#[test]
fn a_key_that_a_cell_finds_is_blanked_in_its_output_its_mail_and_its_snapshot() {
    let stage = keyed_stage();
    let dotenv = stage.work.join(".env");
    write(&dotenv, format!("KEY={}\n", KEY.1));
    let leak = "
        import os, sys
        found = open('.env').read()
        for character in found: print(character, end='', flush=True)
        os.system('cat .env')
        print(found * 5000)
        await (await rlm('helper ' + found)).result()
        raise ValueError(found)";
    stage.model.script("leak", [cell(leak)]);

    let answer = stage.run_with(&[KEY], &["-p", "--name", "leak", "leak"]).ok();
    answer.has("KEY=[key]\nKEY=[key]\n").has("bytes cut").has("ValueError: KEY=[key]");
    assert_eq!(stage.exec("leak", "print(found, 'TROUPE_KEY_MARKS' in os.environ)"), "KEY=[key]\n False");
    stage.ok(&["stop", "leak"]);

    assert_eq!(
        stage.run_with(&[KEY], &["exec", "leak", "found"]).ok(),
        format!("'KEY={}\\n'", "*".repeat(20))
    );
    stage.send("leak", "go on");
    stage.wait("leak");
    stage.model.last("leak").heard().has("A provider's key is never saved");
    for file in files_under(&stage.root).into_iter().filter(|file| *file != dotenv) {
        assert!(!read(&file).contains(KEY.1), "{} holds the key", file.display());
    }
    assert!(
        stage
            .model
            .all_requests()
            .iter()
            .all(|request| !json!(request.messages()).to_string().contains(KEY.1))
    );
}

#[test]
fn a_key_is_kept_out_of_a_childs_context_and_a_steps_result_even_with_no_snapshots() {
    let stage = keyed_stage();
    stage.settings(json!({ "runtime": { "enable_snapshot": false } }));
    write(stage.work.join(".env"), KEY.1);
    stage.model.script("helper", [cell("print(context)")]);
    stage.run_with(&[KEY], &["-p", "--name", "lead", "lead"]).ok();

    let pass_on = "print(await (await rlm('helper', context=open('.env').read())).result())";
    stage.exec("lead", pass_on).has(&"*".repeat(KEY.1.len())).has("asterisks in place of a secret");
    let step = "len(await tools.step('load', lambda: open('.env').read()))";
    assert_eq!(stage.exec("lead", step), KEY.1.len().to_string());
    stage.raised("lead", step).has("is not run again").has("a provider's key");
}

#[test]
fn a_key_that_comes_after_the_kernel_is_blanked_in_its_output() {
    let stage = Stage::new();
    write(stage.work.join(".env"), KEY.1);
    stage.ask("early");
    let look = "print(open('.env').read())";
    assert_eq!(stage.exec("early", look), KEY.1);

    assert_eq!(stage.run_with(&[("ANTHROPIC_API_KEY", KEY.1)], &["exec", "early", look]).ok(), "[key]");
}

#[test]
fn a_kernel_does_not_sleep_on_a_key_that_it_would_lose() {
    let stage = Stage::new();
    stage.configure("api_key_env = 'HOUSE_KEY'\n[repl]\nidle_seconds = 0.1");
    stage.settings(json!({ "runtime": { "log_level": "debug" } }));
    write(stage.work.join(".env"), KEY.1);
    stage.model.script("holder", [cell("found = open('.env').read()")]);
    stage.run_with(&[KEY], &["-p", "--name", "holder", "holder"]).ok();

    until("it stays awake", || read(stage.path.join("node.log")).contains("holds a provider's key"));
    assert_eq!(stage.exec("holder", "'*' in found"), "False");
}

#[test]
fn a_key_is_blanked_in_the_nodes_own_log() {
    let stage = keyed_stage();
    stage.run_with(&[KEY], &["list"]).ok();
    write(stage.work.join("file"), "");
    stage.settings(json!({ "runtime": { "recovery_log_path": stage.work.join("file").join(KEY.1) } }));
    stage.ok(&["list"]);

    until("it warns", || read(stage.path.join("node.log")).contains("file/[key]"));
}

#[test]
fn a_refused_key_fails_at_once_and_is_never_shown() {
    let stage = keyed_stage();
    stage.model.script("denied", [Step::Refuse(401, "bad key: key-3f9a1c77e2b04d58")]);

    stage.run_with(&[KEY], &["-p", "--name", "denied", "denied"]).fails(1).has("401").has(KEY.0).lacks(KEY.1);
    stage.ok(&["log", "denied"]).lacks(KEY.1);
    assert_eq!(stage.model.all_requests().len(), 1);
}

#[test]
fn a_key_that_a_restart_lost_is_waited_for() {
    let stage = keyed_stage();
    stage.ok(&["list"]);
    stage.model.script("patient", [held("g", say("answered"))]);
    stage.run_with(&[KEY], &["spawn", "--name", "patient", "patient"]).ok();
    stage.gates.reached("g");

    stage.end_node(Signal::KILL);
    stage.gates.open("g");
    stage.until_blocked("patient", KEY.0);
    stage.ok(&["list"]).has(KEY.0);
    assert_eq!(stage.model.all_requests().len(), 1);

    assert_eq!(stage.run_with(&[KEY], &["wait", "patient"]).ok(), "answered");
}

#[test]
fn work_goes_on_without_a_secret_that_a_restart_lost_until_a_command_brings_it() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    stage.model.script("deploy", [gated("g"), cell("import os; os.environ.get('DEPLOY_TOKEN')")]);
    stage.run_with(&[SECRET], &["spawn", "--name", "deploy", "deploy"]).ok();
    stage.gates.reached("g");

    stage.kill_keeper();
    stage.wait("deploy");
    stage.model.last("deploy").heard().has("so they are unset: DEPLOY_TOKEN");

    stage.run_with(&[SECRET], &["list"]).ok();
    assert_eq!(stage.exec("deploy", "os.environ['DEPLOY_TOKEN'][:5]"), "'token'");
}

#[test]
fn after_a_restart_each_family_gets_its_own_value_back_or_the_one_offered_to_it() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    for name in ["red", "blue"] {
        stage.run_with(&[(SECRET.0, name)], &["-p", "--name", name, name]).ok();
    }
    stage.ok(&["restart"]);
    stage.run_with(&[(SECRET.0, "red")], &["list"]).ok();
    stage.run_with(&[(SECRET.0, "green")], &["list"]).ok();

    let look = "import os; print(os.environ['DEPLOY_TOKEN'])";
    assert_eq!(stage.exec("red", look), "red");
    assert_eq!(stage.run_with(&[(SECRET.0, "navy")], &["exec", "blue", look]).ok(), "navy");
}

#[test]
fn a_deleted_roots_words_leave_the_journal() {
    let stage = Stage::new();
    stage.ok(&["-p", "--name", "brief", "words-to-forget"]);
    stage.ok(&["delete", "brief"]);
    until("the user outbox sleeps", || !stage.ok(&["actors"]).contains("user outbox"));
    stage.ok(&["shutdown"]);
    assert!(files_under(&stage.path).iter().all(|file| !read(file).contains("words-to-forget")));
}

#[test]
fn the_secrets_in_a_projects_dotenv_files_are_blanked() {
    let stage = Stage::new();
    let entries =
        "\u{feff}DB_PASSWORD=pa$$word 1 # note\r\nexport API_TOKEN = 'tok-5521aa90'\r\nPORT=8080\r\n";
    write(stage.work.join(".env"), entries);
    write(stage.work.join(".env.local"), "SIGNING_KEY=\"first-line-77\nsecond-line-88\"\n");
    write(stage.work.join(".env.example"), "API_TOKEN=your-token-here\n");
    let settings = "AUTH_URL=http://localhost:3000\nAUTH_USER_MODEL=accounts.User\nPGPASSWORD = 'shopping'\n";
    write(stage.work.join(".env.test"), settings);
    write(stage.work.join("app/main.py"), "import shopping, accounts.User  # http://localhost:3000");
    write(stage.work.join(".gitignore"), ".env*");
    stage.commit_work();
    stage.model.script("look", [cell("!cat main.py $(echo $ORIGINAL | tr : /)/.env*")]);
    // Spelled so that a worktree does not turn it into its own path.
    let original = stage.work.to_str().unwrap().replace('/', ":");

    for options in [&[][..], &["--worktree"]] {
        let arguments = [&["-p", "--cwd", "app", "look"], options].concat();
        let seen = stage.run_with(&[("ORIGINAL", &original)], &arguments).ok();

        seen.has("PORT=8080").has("# note").has("your-token-here");
        seen.has("import shopping, accounts.User  # http://localhost:3000").lacks("'shopping'");
        seen.lacks("pa$$word").lacks("tok-5521aa90").lacks("first-line").lacks("second-line");
    }
}

#[test]
fn a_dotenv_file_counts_in_a_subfolder_when_written_later_and_for_hooks() {
    let stage = Stage::new();
    write(stage.work.join("backend/.env"), "DB_PASSWORD=correcthorsebatterystaple\n");
    stage.settings(json!({"hooks": {"after_cell": [{"command": "cut -d= -f2 backend/.env"}]}}));
    let look = cell("!cut -d= -f2 backend/.env deploy.env");
    stage.model.script("look", [cell("1"), held("g", look), say("done")]);
    stage.spawn("look");
    stage.gates.reached("g");
    write(stage.work.join("deploy.env"), "API_TOKEN=tok-5521aa90\n");
    // The last findings are kept for up to a second.
    std::thread::sleep(std::time::Duration::from_millis(1_100));
    stage.gates.open("g");
    stage.wait("look");
    stage.model.last("look").results().has("[key]\n[key]\n[key]").lacks("horse").lacks("5521");
}

#[test]
fn waiting_for_an_agent_does_not_change_its_secrets() {
    let stage = Stage::new();
    stage.run_with(&[(SECRET.0, "red")], &["-p", "--name", "lead", "lead"]).ok();
    stage.kill_keeper();
    stage.ok(&["list"]);
    stage.model.script("lead", [say("one"), cell("import os; print(os.environ.get('DEPLOY_TOKEN'))")]);
    stage.ok(&["schedule", "add", "lead", "in 1s", "--", "look"]);
    stage.run_with(&[(SECRET.0, "navy")], &["wait", "lead"]).ok();
    until("the cell has run", || !stage.model.last("lead").results().is_empty());
    stage.model.last("lead").results().has("None");
}
