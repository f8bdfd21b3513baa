//! The queue of input that the node has not accepted yet. Items are sent one at a time, in order, and one that fails
//! goes back into the editor.

use troupe_protocol::{
    AgentId,
    agent::Status,
    client::{NewRoot, Reply, Request},
    command::{ClientAction, Sending, built_in, unaliased},
    jobs::JobId,
    mail::{Control, DeliveryStatus, Mode},
};
use troupe_runtime::new_command;

use super::{App, Effect, Focus, Purpose, questions::Topic, view};
use crate::{
    failure::{Failure, Result, undelivered},
    terminal::text::count,
};

/// Commands that do not count as using a new root, so it is still deleted on leaving.
const KEEP_ROOT_BLANK: [&str; 18] = [
    "status",
    "context",
    "system-prompt",
    "reload",
    "logout",
    "usage",
    "help",
    "model",
    "effort",
    "heartbeats",
    "export",
    "resume",
    "new",
    "budget",
    "diff",
    "undo",
    "redo",
    "rewind",
];

pub(super) enum Submission {
    Message {
        text: String,
        mode: Mode,
        all: bool,
    },
    Answer {
        id: String,
        text: String,
        /// What goes back to the editor if it is refused.
        typed: String,
    },
    Command(String),
    /// A template or a skill, which becomes a message.
    UsersCommand(String, Mode),
    Shell(String),
    Control(Control),
    /// Gives the root this shell's environment, as `-c` does.
    Resume,
    /// Only starts the root.
    Exist,
}

pub(super) struct Outgoing {
    pub submission: Submission,
    /// `None` means whichever agent is shown when the item is sent.
    pub to: Option<AgentId>,
}

impl From<Submission> for Outgoing {
    fn from(submission: Submission) -> Self {
        Self { submission, to: None }
    }
}

impl Submission {
    pub(super) fn typed(&self) -> Option<String> {
        match self {
            Self::Message { text, .. }
            | Self::Answer { typed: text, .. }
            | Self::Command(text)
            | Self::UsersCommand(text, _) => Some(text.clone()),
            Self::Shell(line) => Some(format!("!{line}")),
            Self::Control(_) | Self::Resume | Self::Exist => None,
        }
    }
}

/// Whether the line names a template or a skill, and so becomes a message.
pub(in crate::tui) fn is_users_command(line: &str) -> bool {
    as_command(line).is_some() && built_in(line).is_none_or(|name| name == "skill:")
}

/// Splits a slash command into name and arguments. A path such as `/etc/hosts` is not one.
fn as_command(text: &str) -> Option<(&str, &str)> {
    let line = text.strip_prefix('/')?;
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    (!name.contains(['/', '.']) || name.starts_with("skill:")).then_some((unaliased(name), rest.trim()))
}

impl App {
    pub(super) fn submit(&mut self, mode: Mode) {
        // A label hides whether its paste begins with `!` or `/`, so that must not make it a command.
        let begins_with_paste =
            self.editor.pastes().labels().any(|label| self.editor.text().starts_with(label));
        let text = self.editor.take().trim_end().to_owned();
        self.completion = None;
        if text.is_empty() {
            let approval = self.take_answer("");
            return self.outbox.extend(approval.map(Outgoing::from));
        }
        self.remember(&text);
        self.conversation.follow();
        let typed = if begins_with_paste { "" } else { text.as_str() };
        let submission = match (as_command(typed), typed.strip_prefix('!')) {
            (Some((name, rest)), _) if self.run_here(name, rest) => return,
            (Some(_), _) if is_users_command(typed) => Submission::UsersCommand(text, mode),
            (Some(_), _) => Submission::Command(text),
            (_, Some(line)) if !line.trim_start_matches('!').is_empty() => Submission::Shell(line.to_owned()),
            _ => self.take_answer(&text).unwrap_or(Submission::Message { text, mode, all: false }),
        };
        self.outbox.push_back(submission.into());
    }

    pub(super) fn send_to(&mut self, agent: AgentId, text: String, all: bool) {
        self.remember(&text);
        let submission = Submission::Message { text, mode: Mode::Auto, all };
        self.outbox.push_back(Outgoing { submission, to: Some(agent) });
    }

    pub(super) fn remember(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.history.add(text);
            self.effects.push(Effect::Remember(text.to_owned()));
        }
    }

    /// Runs the commands that need no agent, and says whether this was one.
    fn run_here(&mut self, name: &str, rest: &str) -> bool {
        let is_draft = self.agent.is_none() && self.outbox.is_empty();
        match (name, rest) {
            ("quit" | "exit", "") => self.is_leaving = true,
            ("help", "") => self.conversation.notice(view::help(&self.user_commands)),
            ("agents", "") => self.focus_on(Focus::Cluster),
            ("answer", _) => self.answer_by_id(rest),
            ("copy", "") => self.copy_answer(),
            ("login", _) => self.begin_login(Some(rest.to_owned()).filter(|name| !name.is_empty())),
            ("model", "") => self.call(Purpose::Models, Request::Models { query: String::new() }),
            ("model", _) if is_draft => self.choose_model(rest.to_owned()),
            ("resume", "") => self.call(Purpose::Roots, Request::Roots { folder: self.folder().to_owned() }),
            ("new", "") if is_draft => {}
            _ => return false,
        }
        true
    }

    pub(super) fn dispatch(&mut self) {
        while !self.is_in_flight
            && !self.is_held
            && let Some(Outgoing { submission, to }) = self.outbox.front()
        {
            let command = new_command();
            let request = match (to.or(self.agent.as_ref().map(|agent| agent.id)), submission) {
                // `/resume AGENT` must work even if the shown agent does not exist.
                (_, Submission::Command(line)) if resumed_by(line).is_some() => {
                    let agent = resumed_by(line).unwrap_or_default().to_owned();
                    self.effects.push(Effect::Resume { agent, template: Box::new(self.draft.clone()) });
                    self.is_in_flight = true;
                    continue;
                }
                (_, Submission::Answer { id, text, .. }) => {
                    Request::Answer { command, id: id.clone(), text: text.clone() }
                }
                (None, Submission::Message { text, .. }) => {
                    Request::Start { command, root: NewRoot { prompt: text.clone(), ..self.draft.clone() } }
                }
                (None, _) => Request::Start { command, root: self.draft.clone() },
                (Some(agent), Submission::Message { text, mode, all }) => {
                    self.is_blank = false;
                    let (agent, text) = (agent.to_string(), text.clone());
                    Request::Send { command, agent, text, images: Vec::new(), mode: *mode, all: *all }
                }
                (Some(agent), Submission::Command(line)) => {
                    self.is_blank &=
                        as_command(line).is_some_and(|(name, _)| KEEP_ROOT_BLANK.contains(&name));
                    Request::Command {
                        command,
                        agent: agent.to_string(),
                        line: line.clone(),
                        sending: Default::default(),
                    }
                }
                (Some(agent), Submission::UsersCommand(line, mode)) => {
                    self.is_blank = false;
                    let sending = Sending { mode: *mode, images: Vec::new() };
                    Request::Command { command, agent: agent.to_string(), line: line.clone(), sending }
                }
                (Some(agent), Submission::Control(control)) => {
                    Request::Control { command, agent: agent.to_string(), control: control.clone() }
                }
                (Some(agent), Submission::Resume) => {
                    Request::Resume { agent: agent.to_string(), cwd: self.draft.cwd.clone() }
                }
                (Some(agent), Submission::Shell(line)) => {
                    // The user typed `!!`.
                    let shown = line.strip_prefix('!');
                    let (line, shown) = (shown.unwrap_or(line).to_owned(), shown.is_some());
                    self.conversation.begin_shell(JobId::new(agent, command.0), &line, self.last_live);
                    self.effects.push(Effect::Shell { command, agent, line, shown });
                    (self.is_blank, self.shells) = (false, self.shells + 1);
                    self.outbox.pop_front();
                    continue;
                }
                (Some(_), Submission::Exist) => {
                    self.outbox.pop_front();
                    continue;
                }
            };
            self.is_in_flight = true;
            self.call(Purpose::Outbox, request);
        }
    }

    pub(super) fn on_sent(&mut self, answer: Result<Reply>) {
        self.is_in_flight = false;
        let Some(outgoing) = self.outbox.pop_front() else { return };
        match (answer, &outgoing.submission) {
            (Err(failure), _) => self.return_to_editor(&outgoing.submission, &failure.message),
            (Ok(Reply::Agent { agent }), Submission::Message { .. } | Submission::Exist) => self.show(*agent),
            (Ok(Reply::Agent { .. }), Submission::Resume) => {}
            (Ok(Reply::Agent { agent }), Submission::Command(line)) if resumed_by(line).is_some() => {
                self.show(*agent)
            }
            // The root was started for this submission, which has yet to be run.
            (Ok(Reply::Agent { agent }), _) => {
                self.show(*agent);
                self.is_blank = self.draft.name.is_none() && self.draft.session_file.is_none();
                self.outbox.push_front(outgoing);
            }
            (Ok(Reply::Receipts { receipts }), submission) => {
                if let Some(receipt) =
                    receipts.iter().find(|receipt| receipt.delivery_status == DeliveryStatus::Failed)
                {
                    self.return_to_editor(submission, &undelivered(receipt));
                } else if matches!(self.focus, Focus::Family | Focus::Cluster) {
                    self.show_flash(format!("Sent to {}", count(receipts.len(), "agent")));
                } else if self.agent.as_ref().is_some_and(|agent| agent.status == Status::Unreachable) {
                    let text = submission.typed().unwrap_or_default();
                    let head = text.lines().next().unwrap_or_default();
                    self.conversation.notice(format!("On disk until the agent's node is back: {head}"));
                }
            }
            // An answer in place shows in the conversation.
            (Ok(_), Submission::Answer { text, typed, .. }) if text == typed => {}
            (Ok(Reply::Commanded { text, action }), submission) => {
                let is_bare_new =
                    matches!(submission, Submission::Command(line) if as_command(line) == Some(("new", "")));
                if let Some(action) = action {
                    self.run_action(action);
                    self.is_blank |= is_bare_new;
                }
                // The transcript has what an undo or a redo says.
                let is_recorded = matches!(submission, Submission::Command(line) if matches!(as_command(line), Some(("undo" | "redo", _))));
                if !text.is_empty() && !is_recorded {
                    self.conversation.notice(&text);
                }
            }
            (Ok(_), _) => {}
        }
    }

    fn return_to_editor(&mut self, submission: &Submission, reason: &str) {
        self.show_error(reason);
        if let Some(text) = submission.typed() {
            self.editor.restore(&text);
        }
    }

    fn run_action(&mut self, action: ClientAction) {
        match action {
            ClientAction::Switch { agent } => self.show(*agent),
            ClientAction::Pick { agents } => self.ask_root(&agents, Topic::Root),
            ClientAction::ShowDiff { diff } if diff.files.is_empty() => {
                self.conversation.notice(diff.stat().to_string())
            }
            ClientAction::ShowDiff { diff } => self.diff = Some(crate::tui::diff_view::DiffView::new(&diff)),
            ClientAction::PickTurn { turns } => self.ask_turn(&turns),
            ClientAction::Export { agent, file } => self.effects.push(Effect::Export { agent, file }),
            ClientAction::Login { provider } => self.begin_login(provider),
            ClientAction::Quit => self.is_leaving = true,
            ClientAction::Unknown => self.show_error(&Failure::unknown_action().message),
        }
    }

    /// Switches to another agent. Queued input still goes to the agent that it was typed for.
    pub(super) fn open(&mut self, agent: String) {
        let shown = self.agent.as_ref().map(|agent| agent.id);
        self.outbox.iter_mut().for_each(|outgoing| outgoing.to = outgoing.to.or(shown));
        self.call(Purpose::Open, Request::Find { agent });
    }
}

/// The agent that a `/resume AGENT` names.
fn resumed_by(line: &str) -> Option<&str> {
    as_command(line).filter(|(name, rest)| *name == "resume" && !rest.is_empty()).map(|(_, rest)| rest)
}
