//! One ACP session. It streams its agent's updates while open, and runs one prompt at a time.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agent_client_protocol::v1::schema::{
    AvailableCommandsUpdate, ContentBlock, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, SessionId, SessionNotification, SessionUpdate, StopReason, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind,
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use troupe_protocol::{
    agent::Outcome,
    client::AgentInfo,
    command::ClientAction,
    conversation::Image,
    mail::Control,
    oversight::{InboxItem, InboxKind},
};

use super::{
    Editor, auth,
    prompt::{self, Prompt},
    servers::Servers,
    turns,
    updates::{Updates, code_block},
};
use crate::{
    commands::inbox,
    connection::{Connection, Flow, LocalHome},
    events::follow::Follower,
    export,
    failure::{Context, Exit, Result},
    folders, terminal,
};

/// How long a cancelled prompt waits for its last updates. A kernel gets 3 s to heed an interrupt.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Conversation {
    local: LocalHome,
    editor: Editor,
    pub id: SessionId,
    folder: PathBuf,
    follower: Follower,
    servers: Servers,
    updates: Mutex<Updates>,
    /// The question that the last turn ended with, which the next prompt answers.
    question: Mutex<Option<InboxItem>>,
    phase: watch::Sender<Phase>,
    /// The reason that the session was closed, once it is.
    closed: watch::Sender<Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Prompted,
    Cancelled,
}

impl Conversation {
    /// Sends the editor the whole transcript, and from then on whatever happens.
    pub(super) fn open(
        local: LocalHome,
        editor: Editor,
        id: SessionId,
        agent: &AgentInfo,
        servers: Servers,
    ) -> Result<Arc<Self>> {
        let opened = Arc::new(Self {
            local,
            editor,
            id,
            folder: folders::of(agent).into(),
            follower: Follower::new(agent.id, 0),
            servers,
            updates: Mutex::new(Updates::new(agent.cwd.clone().into())),
            question: Mutex::default(),
            phase: watch::Sender::new(Phase::Idle),
            closed: watch::Sender::new(None),
        });
        let this = opened.clone();
        let following = async move {
            if let Err(failure) = this.while_open(this.follow()).await {
                this.close(&failure.message);
            }
            Ok(())
        };
        opened.editor.spawn(following).context("cannot follow the agent")?;
        Ok(opened)
    }

    pub(super) async fn replayed(&self) -> Result {
        self.while_open(self.follower.attached().then(|()| self.servers.until_usable()).map(Ok)).await
    }

    pub(super) async fn advertise_commands(&self) {
        // The built-in ones are worth offering even if the node cannot list the rest.
        let own =
            Connection::unconnected(&self.local).user_commands(self.follower.agent).await.unwrap_or_default();
        self.send(SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(prompt::commands(
            &own,
        ))));
    }

    pub(super) fn begin_turn(self: Arc<Self>) -> Result<Turn> {
        if !self.advance(Phase::Idle, Phase::Prompted) {
            return Err(Exit::Usage.because("this session has a prompt under way; wait for it, or cancel it"));
        }
        Ok(Turn(self))
    }

    pub(super) fn cancel(&self) {
        self.advance(Phase::Prompted, Phase::Cancelled);
    }

    pub(super) fn close(&self, reason: &str) {
        self.closed.send_replace(Some(reason.to_owned()));
    }

    fn advance(&self, from: Phase, to: Phase) -> bool {
        self.phase.send_if_modified(|phase| (*phase == from).then(|| *phase = to).is_some())
    }

    async fn while_open<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut closed = self.closed.subscribe();
        let closing = async { closed.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone()) };
        tokio::select! {
            biased;
            reason = closing => Err(Exit::Failed.because(reason.unwrap_or_default())),
            done = work => done,
        }
    }

    async fn follow(&self) -> Result {
        let mut node = Connection::open_unchecked(&self.local).await?;
        let forward = |step| {
            self.updates.lock().step(step).into_iter().for_each(|update| self.send(update));
            Ok(Flow::More)
        };
        tokio::select! {
            ended = self.follower.run(&mut node, forward) => ended,
            ended = self.servers.offer(&self.local, self.follower.agent) => ended,
        }
    }

    fn send(&self, update: SessionUpdate) {
        // It fails only when the editor has gone, which ends the process.
        let _ = self.editor.send_notification(SessionNotification::new(self.id.clone(), update));
    }

    async fn answer(&self, prompt: Prompt) -> Result<StopReason> {
        let (mut node, agent) = (Connection::open(&self.local).await?, self.follower.agent);
        self.servers.until_usable().await;
        let earlier = turns::list(&mut node, agent).await.last().map_or(0, |last| last.turn);
        let ended = self.run(&mut node, prompt).await;

        let mut new = turns::list(&mut node, agent).await;
        new.retain(|turn| turn.turn > earlier);
        for turn in new.iter().filter(|turn| turn.changes.is_some_and(|stat| stat.files > 0)) {
            match turns::changes(&mut node, agent, turn.turn).await {
                Ok(update) => self.send(update),
                Err(failure) => terminal::warn(&failure.message),
            }
        }
        // The protocol tells editors that a refused prompt is no part of the next one.
        let was_only_talk = self.updates.lock().was_only_talk;
        if let (Ok(StopReason::Refusal), [only], true) = (&ended, &new[..], was_only_talk)
            && let Err(failure) = turns::forget(&mut node, agent, only.turn).await
        {
            terminal::warn(&failure.message);
        }
        ended
    }

    async fn run(&self, node: &mut Connection<'_>, Prompt { text, pictures }: Prompt) -> Result<StopReason> {
        let turns = self.updates.lock().turns;
        self.updates.lock().needs_gap = false;
        let is_command = troupe_protocol::command::built_in(&text).is_some();
        if is_command && !pictures.is_empty() {
            return Err(Exit::Usage.because("a slash command takes no pictures; send them in a message"));
        }
        if is_command {
            self.command(node, text).await?
        } else if let Some(message) = node.expand(self.follower.agent, &text).await? {
            self.say(node, message, pictures).await?
        } else if !self.answer_question(node, &text).await {
            self.say(node, text, pictures).await?
        } else if !pictures.is_empty() {
            // An answer holds only text.
            self.say(node, prompt::PICTURES.to_owned(), pictures).await?
        }

        let mut phase = self.phase.subscribe();
        let cancelled = async { drop(phase.wait_for(|phase| *phase == Phase::Cancelled).await) };
        let settled = tokio::select! {
            biased;
            () = cancelled => None,
            outcome = self.follower.settled(node) => Some(outcome?),
            failure = auth::until_key_is_missing(&self.local, self.follower.agent) => {
                // The editor sends the prompt again after the login.
                return self.cancel_work(node).await.and(Err(failure));
            }
            question = self.until_question() => {
                let question = question?;
                let text = terminal::inbox::describe(&question).replace("\n    ", "\n");
                self.send(self.updates.lock().notice(&text));
                *self.question.lock() = Some(question);
                return Ok(StopReason::EndTurn);
            }
        };
        match settled {
            None => self.cancel_work(node).await.map(|()| StopReason::Cancelled),
            // The command ran no turn, so this outcome belongs to an earlier prompt.
            Some(_) if is_command && self.updates.lock().turns == turns => Ok(StopReason::EndTurn),
            Some(outcome) => stop_reason(outcome),
        }
    }

    async fn say(&self, node: &mut Connection<'_>, text: String, pictures: Vec<Image>) -> Result {
        self.updates.lock().echo = Some(text.clone());
        let sent = node.prompt_with_pictures(self.follower.agent, text, pictures).await;
        sent.inspect_err(|_| self.updates.lock().echo = None)
    }

    /// False if no question is open, perhaps because it was answered elsewhere.
    async fn answer_question(&self, node: &mut Connection<'_>, text: &str) -> bool {
        let Some(question) = self.question.lock().take() else { return false };
        node.answer(question.id.clone(), text.to_owned()).await.is_ok()
    }

    /// Meanwhile it passes the family's approvals to the editor.
    async fn until_question(&self) -> Result<InboxItem> {
        loop {
            let mut items = inbox::until_asked(&self.local, self.follower.agent).await;
            items.sort_by_key(|item| item.kind == InboxKind::Question);
            for item in items {
                if item.kind == InboxKind::Question {
                    return Ok(item);
                }
                if let Some(answer) = self.request_permission(&item).await? {
                    // It may have been answered elsewhere meanwhile.
                    let _ = Connection::open(&self.local).await?.answer(item.id, answer).await;
                }
            }
        }
    }

    /// None if the editor has cancelled the turn.
    async fn request_permission(&self, item: &InboxItem) -> Result<Option<String>> {
        let own_call = (item.agent == self.follower.agent).then(|| self.updates.lock().call_id());
        let fields = ToolCallUpdateFields::new()
            .title(terminal::inbox::heading(item))
            .kind(ToolKind::Execute)
            .content(vec![code_block("python", &item.text).into()])
            .raw_input(serde_json::json!({ "code": item.text }));
        let options = vec![
            PermissionOption::new("yes", "Run it", PermissionOptionKind::AllowOnce),
            PermissionOption::new("no", "Do not run it", PermissionOptionKind::RejectOnce),
        ];
        let call = ToolCallUpdate::new(own_call.unwrap_or_else(|| item.id.clone()), fields);
        let asked = self.editor.send_request(RequestPermissionRequest::new(self.id.clone(), call, options));
        Ok(match asked.block_task().await.context("the editor gave no permission")?.outcome {
            RequestPermissionOutcome::Selected(selected) => Some(selected.option_id.to_string()),
            _ => None,
        })
    }

    async fn command(&self, node: &mut Connection<'_>, line: String) -> Result {
        let (text, action) = node.command(self.follower.agent, line).await?;
        let outcome = match action {
            None => String::new(),
            Some(ClientAction::Export { agent, file }) => {
                let file = Path::new(file.as_deref().unwrap_or("."));
                let file = if file.starts_with("~") { file.to_owned() } else { self.folder.join(file) };
                format!("Wrote {}", export::write(node, agent, file.to_str()).await?.display())
            }
            Some(ClientAction::Switch { agent }) => {
                format!(
                    "{0} is a session of its own. Load {1}, or run: troupe attach {1}",
                    agent.name, agent.id
                )
            }
            Some(ClientAction::Pick { agents }) => {
                agents.iter().map(|agent| format!("{}  {}\n", agent.id, agent.name)).collect()
            }
            Some(ClientAction::Login { .. }) => "To store a key, run in a terminal: troupe login".to_owned(),
            Some(_) => {
                return Err(Exit::Usage.because("that command needs the terminal UI; run `troupe attach`"));
            }
        };
        // A code block keeps the columns of a listing aligned.
        let text = code_block("", format!("{text}\n{outcome}").trim_matches('\n'));
        self.send(self.updates.lock().notice(&text));
        Ok(())
    }

    async fn cancel_work(&self, node: &mut Connection<'_>) -> Result {
        let agent = node.find(&self.follower.agent.to_string()).await?;
        let control = if node.would_wake_again(&agent).await? { Control::Stop } else { Control::Interrupt };
        node.control(self.follower.agent.to_string(), control).await?;
        timeout(CANCEL_TIMEOUT, self.follower.settled(node)).await.map_or(Ok(()), |settled| settled.map(drop))
    }
}

/// Marks a prompt as running until it is dropped.
pub(super) struct Turn(Arc<Conversation>);

impl Turn {
    pub(super) async fn take(self, blocks: Vec<ContentBlock>) -> Result<StopReason> {
        self.0.while_open(self.0.answer(prompt::read(blocks)?)).await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.phase.send_replace(Phase::Idle);
    }
}

/// ACP has only two stop reasons for limits: tokens and turns.
fn stop_reason(outcome: Outcome) -> Result<StopReason> {
    match outcome {
        Outcome::Answered { .. } => Ok(StopReason::EndTurn),
        Outcome::Limited { reason } if is_about_tokens(&reason) => Ok(StopReason::MaxTokens),
        Outcome::Limited { .. } => Ok(StopReason::MaxTurnRequests),
        Outcome::Interrupted | Outcome::Stopped => Ok(StopReason::Cancelled),
        Outcome::Failed { reason } if troupe_providers::is_refusal(&reason) => Ok(StopReason::Refusal),
        Outcome::Failed { reason } => Err(Exit::Failed.because(reason)),
    }
}

/// An outcome names its limit only in text. Later sentences may quote a gate or a name, so only the first is read.
fn is_about_tokens(reason: &str) -> bool {
    let limit = reason.split_once(". ").map_or(reason, |(first, _)| first);
    ["tokens", "budget", "output limit"].iter().any(|word| limit.contains(word))
}
