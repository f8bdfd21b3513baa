//! Requests of each API, checked against the types of its vendor's own SDK.

use std::{fs, path::Path, process::Command};

use troupe_protocol::conversation::Thinking;

use super::*;

const SDKS: [&str; 2] = ["anthropic==2.25.0", "openai==3.76.1"];

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

fn reasoned(api: Api) -> Response {
    let thought = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    let said =
        json!({"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Look."}]});
    let call =
        json!({"type": "function_call", "id": "fc_1", "call_id": "c", "name": "run", "arguments": "{}"});
    let blocks = json!([
        {"type": "thinking", "thinking": "hm", "signature": "signed"},
        {"type": "tool_use", "id": "c", "name": "run", "input": {}},
    ]);
    match api {
        Api::OpenaiChat => Response::stream([fragment(Some(0), "c", "run", "{}"), finish("tool_calls")]),
        Api::OpenaiResponses => {
            Response::new(200, json!({"status": "completed", "output": [thought, said, call]}))
        }
        Api::Anthropic => Response::new(200, json!({"type": "message", "content": blocks})),
    }
}

#[tokio::test]
async fn requests_of_all_three_apis_fit_the_types_of_the_vendors_sdks() {
    let mut captured = Vec::new();
    for (api, model) in APIS.into_iter().zip(["gpt-6-sol", "gpt-6-sol", "claude-sonnet-5"]) {
        let server = Server::start([reasoned(api)]).await;
        let endpoint =
            Endpoint { api, model: model.into(), max_output_tokens: Some(9000), ..endpoint(&server.url) };
        // It begins with what another model wrote.
        let foreign = ModelReply { text: "Before.".into(), ..calling("other", "not JSON") };
        let mut history = [vec![user("a")], exchange(&foreign)].concat();
        for thinking in [None, Some(Thinking::Off), Some(Thinking::Max)] {
            let prompt = Prompt { thinking, cache_key: Some("k".into()), ..agent_prompt(history.clone()) };
            let reply = Models::default().attempt(&endpoint, &prompt, drop).await.unwrap();
            history.extend([Message::Assistant(reply), result("c", 1), user("more")]);
        }
        captured.extend(server.requests().iter().map(|request| json!([api, request.json()])));
    }

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(SDKS.join("-"));
    let (python, requests) = (folder.join("bin/python"), folder.join("requests.json"));
    if !requests.exists() {
        succeed(Command::new("python3").args(["-m", "venv"]).arg(&folder));
        succeed(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--no-compile"]).args(SDKS));
    }
    fs::write(&requests, json!(captured).to_string()).unwrap();
    succeed(Command::new(python).args(["-c", include_str!("sdk_types.py")]).arg(requests));
}
