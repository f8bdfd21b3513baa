//! Giving the agent work, listing what waits for it, and ending its work.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;
use troupe_protocol::{
    agent::Status,
    client::{Request, WaitingMessage},
    command::{ClientAction, UserCommand, built_in},
    conversation::Image,
    mail::{Control, Mode, Sender},
};
use troupe_runtime::new_command;

use super::{
    Served, Server,
    command::{Delivery, Picture, Prompt},
    lines::Output,
    questions, refuse,
};
use crate::{
    commands::command::run_action,
    connection::{Connection, unpack},
    events::runs::Runs,
    failure::{Result, all_delivered},
};

/// How long an abort waits for the run's last events. A kernel gets 3 s to heed an interrupt.
const ABORT_TIMEOUT: Duration = Duration::from_secs(10);
const SKILL: &str = "skill:";

impl Server<'_> {
    /// `delivery` is that of `steer` and `follow_up`.
    pub(super) async fn prompt(&mut self, prompt: Prompt, delivery: Option<Delivery>) -> Result<Served> {
        let delivery = delivery.or(prompt.streaming_behavior);
        let (text, pictures) = (prompt.message, prompt.images.unwrap_or_default());
        if let Some(name) = built_in(&text).filter(|name| !name.ends_with(':')) {
            if !pictures.is_empty() {
                return refuse(format!("/{name} takes no pictures. Send them with a message of their own."));
            }
            return self.slash_command(name, text).await;
        }
        let (agent, runs) = (self.agent().await?, self.runs());
        if delivery.is_none() && runs.is_open() && agent.status == Status::Running {
            return refuse(
                "The agent is already processing. Set streamingBehavior to `steer` or `followUp`, or wait for agent_end.",
            );
        }
        let image = |Picture { data, mime_type }| Image { media_type: mime_type, data: data.into() };
        let (images, mode) =
            (pictures.into_iter().map(image).collect(), delivery.map_or(Mode::Auto, Mode::from));
        let text = self.node.expand(agent.id, &text).await?.unwrap_or(text);
        let request = Request::Send {
            command: new_command(),
            agent: agent.id.to_string(),
            text,
            images,
            mode,
            all: false,
        };
        let disposition = if runs.is_open() { "queued" } else { "started" };
        self.output.hold();
        let send = async { all_delivered(&unpack!(self.node.call(&request).await?, Receipts { receipts })) };
        runs.give_work(send).await.map(|()| Served::Data(json!({ "disposition": disposition })))
    }

    pub(super) async fn commands(&mut self) -> Result<Vec<Value>> {
        let describe = |command: UserCommand| {
            let source = if command.name.starts_with(SKILL) { "skill" } else { "prompt" };
            json!({
                "name": command.name,
                "description": command.summary,
                "source": source,
                "argumentHint": command.arguments,
                "path": command.path,
                "sourceInfo": { "path": command.path, "source": source },
            })
        };
        let agent = self.id();
        Ok(self.node.user_commands(agent).await?.into_iter().map(describe).collect())
    }

    async fn slash_command(&mut self, name: &str, line: String) -> Result<Served> {
        let output = self.output.clone();
        let handled = move |text: String| {
            if !text.is_empty() {
                output.event(questions::notice(&text));
            }
            json!({ "disposition": "handled", "text": text })
        };
        // These wait for a model, and must not hold up an abort.
        if matches!(name, "compact" | "refine" | "btw") {
            let run = async move |node: &mut Connection<'_>, runs: &Runs| {
                Ok(handled(node.command(runs.follower.agent, line).await?.0))
            };
            return Ok(self.slow(run));
        }
        self.output.hold();
        let (text, action) = self.node.command(self.id(), line).await?;
        let outcome = match action {
            None => String::new(),
            Some(ClientAction::Switch { agent }) => {
                self.continue_with(agent.id).await.map(|_| String::new())?
            }
            Some(action) => run_action(&mut self.node, &action).await?,
        };
        Ok(Served::Data(handled(format!("{text}\n{outcome}").trim_matches('\n').to_owned())))
    }

    /// Waiting messages then start the next turn.
    pub(super) async fn abort(&mut self) -> Result {
        self.interrupt_or_stop(false).await
    }

    pub(super) async fn abort_retry(&mut self) -> Result {
        let waits = self.runs().is_retrying() || self.agent().await?.blocked_reason.is_some();
        if waits { self.abort().await } else { Ok(()) }
    }

    /// Before the session is left. Waiting messages stay in its inbox.
    pub(super) async fn end_work(&mut self) -> Result {
        self.interrupt_or_stop(true).await
    }

    async fn interrupt_or_stop(&mut self, is_final: bool) -> Result {
        let (agent, runs) = (self.agent().await?, self.runs());
        if !agent.settled || runs.expects_compaction.get() {
            let needs_stop = self.node.would_wake_again(&agent).await? || (is_final && agent.waiting > 0);
            let control = if needs_stop { Control::Stop } else { Control::Interrupt };
            self.node.control(agent.id.to_string(), control).await?;
            if !needs_stop && agent.waiting > 0 {
                return Ok(());
            }
        }
        let _ = timeout(ABORT_TIMEOUT, runs.until_open(false)).await;
        Ok(())
    }

    /// Takes back the user's waiting messages, and returns their texts.
    pub(super) async fn clear_queue(&mut self) -> Result<Value> {
        let request = Request::Inbox { agent: self.id().to_string() };
        let (mut steering, mut follow_ups) = (Vec::new(), Vec::new());
        for waiting in unpack!(self.node.call(&request).await?, Inbox { messages }) {
            let Some(message) = waiting.id.filter(|_| waiting.from == Sender::User) else { continue };
            // It is refused if the agent has read the message meanwhile.
            if let Ok(reply) = self.node.call(&Request::Withdraw { command: new_command(), message }).await {
                let list = if waiting.mode == Mode::FollowUp { &mut follow_ups } else { &mut steering };
                list.push(unpack!(reply, Withdrawn { text }));
            }
        }
        Ok(json!({ "steering": steering, "followUp": follow_ups }))
    }
}

/// The start of each message of a user's that waits.
pub(super) fn queue(waiting: &[WaitingMessage]) -> Value {
    let heads = |are_follow_ups: bool| -> Vec<&str> {
        let users = waiting.iter().filter(|message| message.from == Sender::User);
        users
            .filter(|message| (message.mode == Mode::FollowUp) == are_follow_ups)
            .map(|message| &*message.head)
            .collect()
    };
    let (steering, follow_ups) = (heads(false), heads(true));
    json!({ "queuedCount": steering.len() + follow_ups.len(), "steering": steering, "followUps": follow_ups })
}

/// Emits the queue at each change. Never ends.
pub(super) async fn report_queue(runs: &Runs, output: &Output) {
    let (mut waiting, mut shown) = (runs.follower.waiting.subscribe(), queue(&[]));
    loop {
        let actions = queue(&waiting.borrow_and_update());
        if actions != shown {
            output.event(json!({ "type": "session_action_update", "actions": actions }));
            shown = actions;
        }
        let _ = waiting.changed().await;
    }
}
