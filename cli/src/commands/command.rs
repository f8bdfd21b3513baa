//! `command`: a slash command, and what becomes of its action with no terminal UI.

use serde_json::json;
use troupe_protocol::{client::Request, command::ClientAction};
use troupe_runtime::new_command;

use super::resume;
use crate::{
    arguments::Format,
    export,
    failure::{Exit, Result},
    prompt,
    session::{Place, Session, unpack},
    terminal::{self, text::one_line},
};

pub(super) async fn run(place: &Place, agent: String, line: String, format: Format) -> Result {
    let line = prompt::text_or_stdin(line).await?;
    let mut session = Session::open(place).await?;
    let (mut text, action) = call(&mut session, &agent, line).await?;
    if let Some(action) = &action {
        let outcome = carry_out(&mut session, action).await?;
        text = format!("{text}\n{outcome}").trim_start_matches('\n').to_owned();
    }
    if format.json {
        terminal::print_json(&json!({ "text": text, "action": action }))
    } else {
        terminal::print_line(&text)
    }
}

pub(super) async fn call(
    session: &mut Session<'_>,
    agent: &str,
    line: String,
) -> Result<(String, Option<ClientAction>)> {
    // By id, so that a rename that is sent again still finds it.
    let agent = session.find(agent).await?.id.to_string();
    let reply = session.call(&Request::Command { command: new_command(), agent, line }).await?;
    Ok(unpack!(reply, Commanded { text, action }))
}

async fn carry_out(session: &mut Session<'_>, action: &ClientAction) -> Result<String> {
    Ok(match action {
        ClientAction::Switch { agent } => {
            format!("To go on with {}, run `troupe -p --resume {} PROMPT`.", agent.name, agent.id)
        }
        ClientAction::Pick { agents } => {
            format!("{}\nTo go on with one, run `troupe -p --resume AGENT PROMPT`.", resume::listing(agents))
        }
        ClientAction::Export { agent, file } => {
            format!("Wrote {}", export::write(session, *agent, file.as_deref()).await?.display())
        }
        ClientAction::Login { provider } => {
            let provider = provider.as_deref().map(|name| format!(" {}", one_line(name))).unwrap_or_default();
            format!("To store a key, run `troupe login{provider}`.")
        }
        ClientAction::Quit => {
            "There is no UI to leave. To end the agent's work, run `troupe stop AGENT`.".to_owned()
        }
        ClientAction::Unknown => {
            return Err(
                Exit::Failed.because("the node asks for something that this troupe cannot do; upgrade it")
            );
        }
    })
}
