//! `--mode acp`, driven by the client of the protocol's own SDK.

use std::{
    process::Stdio,
    sync::{Arc, Mutex, mpsc},
};

use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, JsonRpcRequest, Lines, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{
            AuthenticateRequest, CancelNotification, ContentBlock, EmbeddedResource,
            EmbeddedResourceResource, ImageContent, InitializeRequest, LoadSessionRequest, NewSessionRequest,
            PromptRequest, RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
            ResourceLink, SelectedPermissionOutcome, SessionId, SessionNotification, StopReason,
            TextResourceContents,
        },
    },
};
use futures_util::{sink, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    runtime::Runtime,
    task::JoinHandle,
};

use crate::{mcp, support::*};

struct Editor {
    agent: ConnectionTo<Agent>,
    updates: Arc<Mutex<Vec<SessionNotification>>>,
    _process: Child,
    runtime: Runtime,
}

impl Editor {
    fn start(home: &Home, options: &[&str]) -> Self {
        let runtime = Runtime::new().unwrap();
        let mut command = Command::from(home.command(&["--mode", "acp"]));
        command.args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = runtime.block_on(async { command.spawn() }).unwrap();
        let outgoing = sink::unfold(process.stdin.take().unwrap(), async |mut stdin, line: String| {
            stdin.write_all((line + "\n").as_bytes()).await.map(|()| stdin)
        });
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let incoming = stream::try_unfold(lines, async |mut lines| {
            let line = lines.next_line().await?;
            line.iter().for_each(|line| assert_eq!(json_lines(line)[0]["jsonrpc"], "2.0"));
            Ok(line.map(|line| (line, lines)))
        });

        let (updates, (connected, connection)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel());
        let heard = updates.clone();
        let client = Client.v1().on_receive_notification(
            async move |update: SessionNotification, _| {
                heard.lock().unwrap().push(update);
                Ok(())
            },
            on_receive_notification!(),
        );
        // The editor's user permits only the cells that say so.
        let client = client.on_receive_request(
            async |request: RequestPermissionRequest,
                   responder: agent_client_protocol::v1::Responder<RequestPermissionResponse>,
                   _| {
                let choice = usize::from(!json!(request.tool_call).to_string().contains("permitted"));
                let chosen = SelectedPermissionOutcome::new(request.options[choice].option_id.clone());
                responder.respond(RequestPermissionResponse::new(RequestPermissionOutcome::Selected(chosen)))
            },
            on_receive_request!(),
        );
        runtime.spawn(client.connect_with(
            Lines::new(outgoing, incoming),
            async move |agent: ConnectionTo<Agent>| {
                connected.send(agent.clone()).unwrap();
                agent.incoming_closed().await;
                Ok(())
            },
        ));
        let editor = Self { agent: connection.recv().unwrap(), updates, _process: process, runtime };
        assert!(
            editor.call(InitializeRequest::new(ProtocolVersion::V1)).unwrap().agent_capabilities.load_session
        );
        editor
    }

    fn send<R: JsonRpcRequest>(&self, request: R) -> JoinHandle<Result<R::Response, Error>> {
        self.runtime.spawn(self.agent.send_request(request).block_task())
    }

    fn join<T>(&self, sent: JoinHandle<T>) -> T {
        until("the response comes", || sent.is_finished());
        self.runtime.block_on(sent).unwrap()
    }

    fn call<R: JsonRpcRequest>(&self, request: R) -> Result<R::Response, Error> {
        self.join(self.send(request))
    }

    fn session(&self, home: &Home) -> SessionId {
        self.call(NewSessionRequest::new(&home.work)).unwrap().session_id
    }

    fn ask(&self, session: &SessionId, text: &str) -> Result<StopReason, Error> {
        self.call(prompt(session, text)).map(|response| response.stop_reason)
    }

    fn updates(&self, session: &SessionId, kind: &str) -> Vec<Value> {
        let updates = self.updates.lock().unwrap();
        let own = updates.iter().filter(|update| update.session_id == *session);
        own.map(|update| json!(update.update)).filter(|update| update["sessionUpdate"] == kind).collect()
    }

    /// The text of the `user` or the `agent`.
    fn shown(&self, session: &SessionId, who: &str) -> String {
        let chunks = self.updates(session, &format!("{who}_message_chunk"));
        chunks.iter().map(|chunk| text(&chunk["content"]["text"])).collect()
    }
}

fn prompt(session: &SessionId, text: &str) -> PromptRequest {
    PromptRequest::new(session.clone(), vec![text.into()])
}

#[test]
fn sessions_stream_side_by_side_and_load_again() {
    let stage = Stage::new();
    stage.model.script("sum", [cell("print(6 * 7, flush=True)\nawait gate('g')"), say("done")]);
    let editor = Editor::start(&stage, &[]);
    let (busy, other) = (editor.session(&stage), editor.session(&stage));
    let sent = editor.send(prompt(&busy, "sum"));
    until("the output streams", || {
        json!(editor.updates(&busy, "tool_call_update")).to_string().contains("42")
    });
    editor.ask(&busy, "and this").unwrap_err().message.has("under way");
    assert_eq!(editor.ask(&other, "/etc/hosts is wrong").unwrap(), StopReason::EndTurn);
    assert_eq!(editor.shown(&other, "agent"), "/etc/hosts is wrong");

    stage.gates.open("g");
    assert_eq!(editor.join(sent).unwrap().stop_reason, StopReason::EndTurn);
    assert_eq!([editor.shown(&busy, "user"), editor.shown(&busy, "agent")], ["", "done"]);
    let ended = editor.updates(&busy, "tool_call_update").pop().unwrap();
    assert_eq!(ended["status"], "completed");
    assert_eq!(ended["toolCallId"], editor.updates(&busy, "tool_call")[0]["toolCallId"]);

    drop(editor);
    let editor = Editor::start(&stage, &[]);
    editor.call(LoadSessionRequest::new(busy.clone(), &stage.work)).unwrap();
    assert_eq!([editor.shown(&busy, "user"), editor.shown(&busy, "agent")], ["sum", "done"]);
    stage.end_node(Signal::KILL);
    assert_eq!(editor.ask(&busy, "more").unwrap(), StopReason::EndTurn);
    editor.shown(&busy, "agent").has_once("done").has_once("more");
}

#[test]
fn resources_join_the_prompt_and_commands_run() {
    let stage = Stage::new();
    write(stage.work.join(".troupe/prompts/review.md"), "Look at $1");
    let editor = Editor::start(&stage, &["--append-system-prompt", "Be brief."]);
    let session = editor.session(&stage);
    let file = TextResourceContents::new("x = 1\n", "file:///src/b.py");
    let blocks = vec![
        "compare".into(),
        ContentBlock::ResourceLink(ResourceLink::new("a", "file:///src/my%20a.py")),
        ContentBlock::Resource(EmbeddedResource::new(EmbeddedResourceResource::TextResourceContents(file))),
    ];
    editor.call(PromptRequest::new(session.clone(), blocks)).unwrap();
    let request = stage.model.all_requests().pop().unwrap();
    request.heard().has("compare /src/my a.py /src/b.py\n\n<file name=\"/src/b.py\">\nx = 1\n</file>");
    request.system().has("Be brief.");

    let offered =
        until_some("commands are offered", || editor.updates(&session, "available_commands_update").pop());
    offered.to_string().has("\"goal\"").has("\"review\"").lacks("\"quit\"");
    for line in ["/rename scribe", "/export past.jsonl"] {
        assert_eq!(editor.ask(&session, line).unwrap(), StopReason::EndTurn);
    }
    assert_eq!(stage.names(), ["scribe"]);
    read(stage.work.join("past.jsonl")).has("compare");
    assert_eq!(stage.model.all_requests().len(), 1);
    editor.ask(&session, "/review a.py").unwrap();
    stage.model.all_requests().pop().unwrap().news().has("Look at a.py");
}

#[test]
fn cancel_ends_the_turn_and_the_childrens_work() {
    let stage = Stage::new();
    stage.model.script("alone", [gated("alone")]);
    stage.model.script("lead", [cell("await rlm('help', name='kid')"), say("waiting")]);
    stage.model.script("help", [gated("lead")]);
    let editor = Editor::start(&stage, &[]);
    for task in ["alone", "lead"] {
        let session = editor.session(&stage);
        let sent = editor.send(prompt(&session, task));
        stage.gates.reached(task);
        editor.agent.send_notification(CancelNotification::new(session.clone())).unwrap();
        assert_eq!(editor.join(sent).unwrap().stop_reason, StopReason::Cancelled);
        assert_eq!(editor.ask(&session, "go on").unwrap(), StopReason::EndTurn);
    }
    stage.until_listed("kid", "status", "stopped");
}

#[test]
fn limits_failures_and_wrong_requests_are_no_success() {
    let stage = Stage::new();
    stage.configure("[harness]\nmax_steps = 1");
    stage.model.script("endless", [cell("1"), cell("2")]);
    stage.model.script("refused", [Step::Refuse(401, "no")]);
    let editor = Editor::start(&stage, &[]);
    let session = editor.session(&stage);
    assert_eq!(editor.ask(&session, "endless").unwrap(), StopReason::MaxTurnRequests);
    editor.shown(&session, "agent").has("max_steps");
    assert_eq!(editor.ask(&session, "/usage").unwrap(), StopReason::EndTurn);
    editor.ask(&editor.session(&stage), "refused").unwrap_err().message.has("401");
    let poor = Editor::start(&stage, &["--budget", "1"]);
    assert_eq!(poor.ask(&poor.session(&stage), "hi").unwrap(), StopReason::MaxTokens);
    let gated =
        Editor::start(&stage, &["--autonomous-gate", "test -f tokens.txt", "--autonomous-max-turns", "1"]);
    assert_eq!(gated.ask(&gated.session(&stage), "hi").unwrap(), StopReason::MaxTurnRequests);

    let picture = vec![ContentBlock::Image(ImageContent::new("", "image/png"))];
    for (error, cause) in [
        (editor.ask(&session, " ").unwrap_err(), "empty"),
        (editor.call(PromptRequest::new(session.clone(), picture)).unwrap_err(), "picture cannot be read"),
        (editor.call(NewSessionRequest::new(".")).unwrap_err(), "absolute"),
    ] {
        assert_eq!(error.code, ErrorCode::INVALID_PARAMS);
        error.message.has(cause);
    }
    let loading = editor.call(LoadSessionRequest::new("nobody", &stage.work)).unwrap_err();
    for error in [loading, editor.ask(&SessionId::new("nobody"), "hi").unwrap_err()] {
        assert_eq!(error.code, ErrorCode::RESOURCE_NOT_FOUND);
        error.message.has("nobody");
    }
    stage.run(&["--mode", "acp", "hi"]).fails(2).has("prompt");
}

#[test]
fn a_line_that_is_no_message_gets_an_error_and_the_end_of_input_ends_it() {
    let stage = Stage::new();
    let hello =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": { "protocolVersion": 9 } });
    let ended =
        Process::run_with_input(&mut stage.command(&["--mode", "acp"]), &format!("{{oops\n\n{hello}\r\n"));
    let replies = json_lines(&ended.ok());
    assert_eq!(replies[0]["error"]["code"], -32700);
    assert_eq!(replies[1]["result"]["protocolVersion"], 1);
}

#[test]
fn approvals_are_permission_requests_and_a_question_ends_the_prompt() {
    let stage = Stage::new();
    let ask = "await ask_user('Which?', ['left', 'right'])  # permitted";
    stage.model.script(
        "lead",
        [cell("!touch refused"), cell("!touch permitted"), cell(ask), say("asked"), say("turning")],
    );
    let editor = Editor::start(&stage, &["--approve"]);
    let session = editor.session(&stage);
    assert_eq!(editor.ask(&session, "lead").unwrap(), StopReason::EndTurn);
    assert_eq!(files_under(&stage.work), [stage.work.join("permitted")]);
    editor.shown(&session, "agent").has("2. right");
    assert_eq!(editor.ask(&session, "2").unwrap(), StopReason::EndTurn);
    stage.model.last("lead").heard().has("The answer: right");
}

#[test]
fn a_prompt_may_name_a_template() {
    let stage = Stage::new();
    write(stage.path.join("prompts/ship.md"), "Ship $1.");
    stage.model.script("lead", [say("one"), say("two")]);
    let editor = Editor::start(&stage, &[]);
    let session = editor.session(&stage);
    editor.ask(&session, "lead").unwrap();
    editor.ask(&session, "/SHIP today").unwrap();
    stage.model.last("lead").heard().has("Ship today.");
}

#[test]
fn the_editors_mcp_servers_serve_its_session_while_it_is_open() {
    let stage = Stage::new();
    let (_web, port) = mcp::serve_http(&stage, "json", "0");
    let servers = json!([
        {"name": "shop", "command": mcp::sdk_python(), "args": [mcp::SERVER, stage.root.join("notes")],
         "env": [{"name": "SHOP_TOKEN", "value": "open-sesame"}, {"name": "COLOUR", "value": "${teal}"}]},
        {"type": "http", "name": "web", "url": format!("http://127.0.0.1:{port}/mcp"),
         "headers": [{"name": "X-Team", "value": "payments"}, {"name": "X-Api-Key", "value": "web-sesame"}]},
        {"type": "sse", "name": "old", "url": "http://127.0.0.1:1", "headers": []},
    ]);
    let call = "shop, web = [await mcp.call_tool(name, 'surroundings') for name in ('shop', 'web')]
print(shop['COLOUR'], shop['SHOP_TOKEN'], web['x-team'], web['x-api-key'])";
    stage.model.script("lead", [cell(call), say("one"), cell(call), say("two")]);
    let editor = Editor::start(&stage, &[]);
    let request = NewSessionRequest::new(&stage.work).mcp_servers(serde_json::from_value(servers).unwrap());
    let (session, other) = (editor.call(request).unwrap().session_id, editor.session(&stage));
    editor.ask(&session, "lead").unwrap();
    stage.model.last("lead").heard().has(r#""shop", "web"."#);
    assert_eq!(stage.exec(&other.to_string(), "await mcp.list_servers()"), "[]");

    stage.end_node(Signal::KILL);
    editor.ask(&session, "again").unwrap();
    stage.model.last("lead").results().has_times("${teal} [key] payments [key]", 2);
    let pid = stage.exec(&session.to_string(), "print(await mcp.call_tool('shop', 'pid'))");
    drop(editor);
    until_dead(pid.parse().unwrap());
    let journals = ["journal.db", "journal.db-wal", "node.log"].map(|file| read(stage.path.join(file)));
    assert!(!journals.concat().contains("sesame"));
}

#[test]
fn a_refusal_is_a_stop_reason_and_only_a_turn_with_no_work_is_forgotten() {
    let stage = Stage::new();
    let refusal = || {
        Step::Raw(
            "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"content_filter\"}]}\n\ndata: [DONE]\n\n",
        )
    };
    stage.model.script("rude", [refusal()]);
    stage.model.script("polite", [cell("1"), refusal()]);
    let editor = Editor::start(&stage, &[]);
    let session = editor.session(&stage);
    for prompt in ["rude", "polite", "more"] {
        assert_eq!(editor.ask(&session, prompt).unwrap(), StopReason::Refusal);
    }
    editor.shown(&session, "agent").has("refused to answer");
    stage.model.last("polite").heard().has("more").lacks("rude");
}

#[test]
fn a_missing_key_asks_for_a_login() {
    let stage = Stage::new();
    stage.configure("api_key_env = 'SCRIPTED_KEY'");
    let editor = Editor::start(&stage, &[]);
    let methods = |terminal: bool| {
        let hello = json!({"protocolVersion": 1, "clientCapabilities": {"auth": {"terminal": terminal}}});
        json!(editor.call(serde_json::from_value::<InitializeRequest>(hello).unwrap()).unwrap().auth_methods)
    };
    methods(false).to_string().has("troupe login").lacks("\"terminal\"");
    assert_eq!(editor.call(NewSessionRequest::new(&stage.work)).unwrap_err().code, ErrorCode::AUTH_REQUIRED);
    assert_eq!(editor.call(AuthenticateRequest::new("login")).unwrap_err().code, ErrorCode::AUTH_REQUIRED);

    let word = text(&methods(true)[0]["args"][0]);
    let log_in =
        || Process::run_with_input(&mut stage.command(&["--mode", "acp", &word]), "sk-0123456789ab").ok();
    log_in();
    editor.call(AuthenticateRequest::new("login")).unwrap();
    let session = editor.session(&stage);
    stage.ok(&["logout"]);
    assert_eq!(editor.ask(&session, "hi").unwrap_err().code, ErrorCode::AUTH_REQUIRED);
    log_in();
    assert_eq!(editor.ask(&session, "hi").unwrap(), StopReason::EndTurn);
}

#[test]
fn edits_are_diffs() {
    let stage = Stage::new();
    write(stage.work.join("a b.py"), "x = 1\ny = 2\n");
    stage.commit_work();
    let cells =
        [cell("await edit('a b.py', 'x = 1', 'x = 3')"), cell("!echo hi > new.txt; git diff"), say("done")];
    stage.model.script("lead", cells);
    let editor = Editor::start(&stage, &[]);
    let session = editor.session(&stage);
    editor.ask(&session, "lead").unwrap();
    editor.ask(&session, "rest").unwrap();
    let diffs = |kind| {
        let contents = editor
            .updates(&session, kind)
            .into_iter()
            .filter_map(|update| update["content"].as_array().cloned());
        Vec::from_iter(contents.flatten().filter(|content| content["type"] == "diff"))
    };
    let path = stage.work.join("a b.py");
    let edited =
        json!({"type": "diff", "path": path, "oldText": "x = 1\ny = 2\n", "newText": "x = 3\ny = 2\n"});
    let made = json!({"type": "diff", "path": stage.work.join("new.txt"), "newText": "hi\n"});
    assert_eq!(diffs("tool_call_update"), std::slice::from_ref(&edited));
    assert_eq!(diffs("tool_call"), [edited, made]);
}

#[test]
fn pictures_reach_the_model_with_or_without_words() {
    const DOT: &str =
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
    let stage = Stage::new();
    let editor = Editor::start(&stage, &[]);
    let session = editor.session(&stage);
    let picture = || ContentBlock::Image(ImageContent::new(DOT, "image/png"));
    for blocks in [vec!["look".into(), picture()], vec![picture()]] {
        editor.call(PromptRequest::new(session.clone(), blocks)).unwrap();
    }
    stage.model.all_requests().pop().unwrap().body.to_string().has_times(DOT, 2);
    assert_eq!(editor.shown(&session, "user"), "");
}

#[test]
fn a_loaded_session_gets_the_protection_that_the_editor_asks_for() {
    let stage = Stage::new();
    stage.ask("lead");
    let load = || LoadSessionRequest::new(text(&stage.agent("lead")["id"]), &stage.work);
    Editor::start(&stage, &["--sandbox"]).call(load()).unwrap_err().message.has("without --sandbox");
    Editor::start(&stage, &["--approve"]).call(load()).unwrap();
    stage.ok(&["command", "lead", "/approve"]).has("waits for your approval");
}
