//! `troupe import`, on files as Prime Agent and Claude Code write them.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    thread,
};

use crate::support::*;

fn theirs(stage: &Stage, path: &str) -> PathBuf {
    stage.root.join("user").join(path)
}

/// Each item as `STATUS KIND NAME`, with its notes, one a line.
fn summary(items: &str) -> String {
    let items: Vec<Value> = serde_json::from_str(items).unwrap();
    let line = |item: &Value| {
        format!(
            "{} {} {} {}\n",
            text(&item["status"]),
            text(&item["kind"]),
            text(&item["name"]),
            item["notes"]
        )
    };
    items.iter().map(line).collect()
}

fn import(stage: &Stage) -> String {
    summary(&stage.ok(&["import", "--yes", "--json"]))
}

fn contents(folder: PathBuf) -> Vec<(PathBuf, String)> {
    files_under(folder).into_iter().map(|file| (file.clone(), read(file))).collect()
}

#[test]
fn prime_agents_set_up_is_shown_then_copied_once_and_works() {
    let stage = Stage::new();
    std::fs::remove_file(stage.path.join("config.toml")).unwrap();
    let file = |name: &str, text: String| {
        write(theirs(&stage, ".prime/agent").join(name), format!("\u{feff}{}", text.replace('\n', "\r\n")));
    };
    let models = json!([{ "id": "small" }, { "id": "big.2", "contextWindow": 64000, "cost": { "input": 1, "output": 2 } }]);
    let providers = json!({
        "work": { "baseUrl": stage.model.url(), "api": "openai-completions", "apiKey": "literal-key-1", "models": models },
        "vault": { "baseUrl": "http://127.0.0.1:1", "apiKey": "!pass show llm", "headers": { "X-Api-Key": "header-secret" } },
    });
    file("models.json", format!("// mine\n{{\"providers\": {providers},\n}}"));
    let auth = json!({ "google": { "type": "api_key", "key": "literal-key-2" }, "groq": { "type": "api_key", "key": "MY_GROQ" }, "openai-codex": { "type": "oauth" } });
    file("auth.json", auth.to_string());
    let servers = json!({ "shop": { "type": "stdio", "command": "shop", "env": { "TOKEN": { "env": "SHOP_TOKEN" } } } });
    file(
        "settings.json",
        json!({ "defaultProvider": "work", "defaultModel": "big.2", "mcpServers": servers }).to_string(),
    );
    file("AGENTS.md", "Write tests first.\nAlways.\n".into());
    file("SYSTEM.md", "You are a pirate.".into());
    file("skills/tide/SKILL.md", "---\ndescription: Tells the tide.\n---\nLook.\n".into());
    file("skills/tide/.env", "TIDE_KEY=env-secret".into());
    file("prompts/review.md", "Review $1\n".into());
    let before = contents(stage.root.join("user"));

    let shown = stage.run(&["import"]);
    shown.stderr.has("--yes");
    shown.stdout.has("/review").lacks("literal-key").lacks("header-secret");
    assert_eq!(contents(stage.path.clone()), []);

    import(&stage)
        .has_in_order(&[
            "copied provider work",
            "copied provider vault",
            "export VAULT_X_API_KEY",
            "copied provider gemini",
            "comes from MY_GROQ",
        ])
        .has_in_order(&[
            "troupe login chatgpt",
            "copied mcp shop",
            "copied instructions AGENTS.md",
            "skipped instructions SYSTEM.md",
        ])
        .has_in_order(&["copied skill tide", ".env is not copied", "copied prompt /review"]);
    let ours = contents(stage.path.clone());
    for (file, text) in &ours {
        text.has_times("literal-key", if file.ends_with("credentials.json") { 2 } else { 0 })
            .lacks("-secret");
    }
    assert_eq!(stage.path.join("credentials.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(read(stage.path.join("prompts/review.md")), "Review $1\n");
    read(stage.path.join("settings.json")).has("${SHOP_TOKEN}");
    import(&stage).lacks("copied provider").has_times("present ", 8);
    assert_eq!(contents(stage.path.clone()), ours);
    assert_eq!(contents(stage.root.join("user")), before);

    stage.model.script("hello", [say("hi")]);
    assert_eq!(stage.ask("hello"), "hi");
    let request = stage.model.last("hello");
    assert_eq!(
        json!([request.body["model"], request.authorization]),
        json!(["big.2", "Bearer literal-key-1"])
    );
    request.system().has("Write tests first.\nAlways.").has("Tells the tide.");
}

#[test]
fn claude_codes_set_up_is_translated_and_troupes_own_stays() {
    let stage = Stage::new();
    write(
        stage.path.join("config.toml"),
        format!("# Mine\n[providers.own]\nbase_url = '{}'\nmodel = 'main'\n", stage.model.url()),
    );
    write(stage.path.join("CLAUDE.md"), "Mine first.\n");
    write(stage.path.join("prompts/taken.md"), "Mine");
    let gateway = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", gateway.local_addr().unwrap());
    let asked = thread::spawn(move || {
        let lines = BufReader::new(gateway.accept().unwrap().0).lines().map(Result::unwrap);
        lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    });
    let variables = json!({ "ANTHROPIC_BASE_URL": address, "ANTHROPIC_AUTH_TOKEN": "gateway-token", "ANTHROPIC_DEFAULT_OPUS_MODEL": "large" });
    write(
        theirs(&stage, ".claude/settings.json"),
        json!({ "env": variables, "model": "opus[1m]" }).to_string(),
    );
    let state = json!({
        "mcpServers": {
            "wiki": { "type": "http", "url": "http://127.0.0.1:1/mcp", "headers": { "Authorization": "Bearer wiki-secret" } },
            "old": { "type": "sse", "url": "http://127.0.0.1:1/sse" },
        },
        "projects": {
            stage.work.to_str().unwrap(): { "mcpServers": { "db": { "command": "./db", "env": { "DB_TOKEN": "db-secret", "LEVEL": "3" } } } },
            "/elsewhere": { "mcpServers": { "far": { "command": "far" } } },
        },
    });
    write(theirs(&stage, ".claude.json"), state.to_string());
    write(theirs(&stage, ".claude/CLAUDE.md"), "See @~/style.md, not `@other.md`.\n");
    write(theirs(&stage, "style.md"), "Short names. @.claude/CLAUDE.md\n");
    write(theirs(&stage, ".claude/other.md"), "Unwanted");
    write(theirs(&stage, ".claude/rules/rust.md"), "No unwrap.\n");
    write(theirs(&stage, ".claude/commands/git/move.md"), "---\nmodel: haiku\n---\nMove $0 to $1\n");
    write(theirs(&stage, ".claude/commands/taken.md"), "Theirs");
    write(theirs(&stage, ".claude/commands/help.md"), "Help me");
    write(stage.work.join(".claude/commands/ship.md"), "Ship $ARGUMENTS");
    symlink(theirs(&stage, ".claude.json"), stage.work.join(".claude/commands/leak.md")).unwrap();

    import(&stage)
        .has_in_order(&[
            "copied provider claude-gateway",
            "export WIKI_TOKEN",
            "skipped mcp old",
            "export DB_TOKEN",
            "skipped mcp far",
        ])
        .has_in_order(&[
            "copied prompt /git-move",
            "do nothing here: model",
            "copied prompt /my-help",
            "skipped prompt /taken",
        ])
        .has_in_order(&["skipped prompt /leak", "copied prompt /ship"]);
    read(stage.path.join("CLAUDE.md"))
        .has_in_order(&["Mine first.", "See @", "Short names.", "No unwrap."])
        .lacks("Unwanted");
    read(stage.path.join("prompts/git-move.md")).has("Move $1 to $2");
    read(stage.path.join("prompts/taken.md")).has("Mine");
    read(stage.path.join("config.toml")).has("# Mine").lacks("gateway-token");
    read(stage.path.join("settings.json"))
        .has("Bearer ${WIKI_TOKEN}")
        .has(stage.work.to_str().unwrap())
        .lacks("-secret");
    assert_eq!(files_under(stage.work.join(".troupe")), [stage.work.join(".troupe/prompts/ship.md")]);

    stage.model.script("hello", [say("hi")]);
    stage.ask("hello");
    assert_eq!(stage.agent("hello")["model"], "own/main");
    stage.ok(&["spawn", "--model", "claude-gateway/", "--name", "there", "there"]);
    assert_eq!(stage.agent("there")["model"], "claude-gateway/large");
    asked.join().unwrap().has("authorization: Bearer gateway-token");
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_copied() {
    let stage = Stage::new();
    stage.run(&["import"]).stderr.has("found nothing");
    write(theirs(&stage, ".prime/agent/models.json"), "{\n\"providers\": oops");
    write(
        theirs(&stage, ".prime/agent/auth.json"),
        r#"{"openai": {"type": "api_key", "key": "for-a-proxy"}}"#,
    );
    write(theirs(&stage, ".prime/agent/prompts/latin.md"), b"caf\xe9");
    write(theirs(&stage, ".prime/agent/prompts/fine.md"), "Fine");
    write(theirs(&stage, ".claude/skills/tide/SKILL.md"), "---\ndescription: Tides.\n---\n");
    symlink(theirs(&stage, ".prime/agent"), stage.path.join("skills")).unwrap();
    let ended = stage.run(&["import", "--yes", "--json"]);
    assert_eq!(ended.code, Some(1));
    summary(&ended.stdout)
        .has_in_order(&[
            "failed file models.json",
            "line 2",
            "copied prompt /fine",
            "failed prompt /latin",
            "UTF-8",
        ])
        .has_in_order(&["skipped skill tide", "never changed"]);
    assert!(!stage.path.join("credentials.json").exists(), "the key's address may be in the unread file");
}

#[test]
fn rules_and_hooks_that_no_longer_apply_are_named() {
    let stage = Stage::new();
    let settings = json!({"permissions": {"deny": ["Read(.env)"]}, "hooks": {"PreToolUse": []}});
    write(theirs(&stage, ".claude/settings.json"), settings.to_string());
    import(&stage).has("guard permissions").has("guard hooks");
}
