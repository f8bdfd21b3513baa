//! Everything on the screen, as state with no I/O: keys and events go in, effects and frames come out.

mod events;
mod inbox;
mod keys;
mod outbox;
mod questions;
#[cfg(test)]
mod tests;
mod view;

use std::{collections::VecDeque, mem, sync::Arc};

pub(super) use events::{Event, Purpose};
pub(super) use outbox::is_users_command;
use outbox::{Outgoing, Submission};
use questions::Topic;
use smart_default::SmartDefault;
use troupe_config::Login;
use troupe_protocol::{
    AgentId, CommandId, Timestamp,
    agent::Status,
    client::{AgentInfo, NewRoot, Request, WaitingMessage},
    command::UserCommand,
    mail::{Control, Mode},
};
use troupe_runtime::new_command;

use super::{
    First, Opening, Theme, completion::Completion, conversation::Conversation, diff_view::DiffView,
    editor::Editor, family::Tree, history::History, link::PAGE, menu::Question, status::Link,
};
use crate::{folders, terminal::family::short_id};

pub(super) enum Effect {
    Call {
        purpose: Purpose,
        request: Box<Request>,
        folder: String,
        pastes: Vec<Arc<str>>,
    },
    Follow {
        agent: Box<AgentInfo>,
        view: u64,
    },
    FollowCluster(bool),
    Shell {
        command: CommandId,
        agent: AgentId,
        line: String,
        shown: bool,
    },
    AbandonShells,
    /// Deletes a root, unless another client has given it something to do.
    Discard(AgentId),
    /// As `--resume` does. It is answered as an item of the outbox.
    Resume {
        agent: String,
        template: Box<NewRoot>,
    },
    Export {
        agent: AgentId,
        file: Option<String>,
    },
    LogIn(Login),
    RememberModel {
        provider: String,
        id: String,
    },
    ListFiles(String),
    Remember(String),
    Copy(String),
    Edit(String),
    Ring,
    Title(String),
    Repaint,
    Suspend,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Focus {
    Editor,
    Conversation,
    Family,
    Cluster,
}

#[derive(SmartDefault)]
pub(super) struct App {
    theme: Theme,
    #[default(Focus::Editor)]
    focus: Focus,
    began_with_cluster: bool,
    /// The root that the first message starts, while no agent is shown.
    draft: NewRoot,
    default_model: Option<String>,
    providers: Vec<String>,
    agent: Option<AgentInfo>,
    view: u64,
    /// The UI created this agent and nothing has used it, so it is deleted on leaving.
    is_blank: bool,
    family: Vec<AgentInfo>,
    waiting: Vec<WaitingMessage>,
    link: Link,
    #[default(Link::Connecting)]
    cluster_link: Link,
    is_silent: bool,
    /// When the node, and the shown agent, were last reachable. Timers on the screen stop there.
    last_live: Timestamp,
    last_reachable: Timestamp,
    conversation: Conversation,
    has_earlier: bool,
    is_paging: bool,
    tree: Tree,
    #[default(Tree::of_cluster())]
    cluster: Tree,
    editor: Editor,
    #[default(80)]
    editor_width: u16,
    history: History,
    completion: Option<Completion>,
    files: Vec<String>,
    user_commands: Vec<UserCommand>,
    /// The provider that has just been logged in to, and has no default model yet.
    lacks_model: Option<String>,
    question: Option<(Topic, Question)>,
    /// It covers the screen until it is closed.
    diff: Option<DiffView>,
    attention: inbox::Attention,
    outbox: VecDeque<Outgoing>,
    is_in_flight: bool,
    /// The outbox waits for a login or a choice.
    is_held: bool,
    shells: usize,
    discards: usize,
    /// A message shown instead of the key hints, until the next key.
    flash: Option<String>,
    pub is_leaving: bool,
    effects: Vec<Effect>,
}

impl App {
    pub(super) fn new(opening: Opening, history: History, theme: Theme) -> Self {
        let Opening { first, draft, prompt, controls, commands, default_model, providers } = opening;
        let began_with_cluster = matches!(first, First::Cluster);
        let mut app =
            Self { theme, began_with_cluster, draft, default_model, providers, history, ..Self::default() };
        let (commands, controls) = (commands.into_iter(), controls.into_iter());
        let prompt = prompt.map(|text| Submission::Message { text, mode: Mode::Auto, all: false });
        let submissions = commands.map(Submission::Command).chain(controls.map(Submission::Control));
        app.outbox.extend(submissions.chain(prompt).map(Outgoing::from));
        match first {
            First::Draft => {
                if app.outbox.is_empty() && (app.draft.name.is_some() || app.draft.session_file.is_some()) {
                    app.outbox.push_back(Submission::Exist.into());
                }
                if app.providers.is_empty() && app.draft.node.is_none() {
                    app.begin_login(None);
                }
            }
            First::Agent(agent) => app.show(*agent),
            First::Pick(roots) => {
                app.outbox.push_front(Submission::Resume.into());
                app.ask_root(&roots, Topic::FirstRoot);
            }
            First::Cluster => app.focus_on(Focus::Cluster),
        }
        app
    }

    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        self.dispatch();
        if let Some(agent) = self.agent.as_ref().filter(|_| self.has_earlier && !self.is_paging)
            && let Some(before) = self.conversation.wants_earlier()
        {
            let request = Request::Earlier { agent: agent.id.to_string(), before, last: PAGE };
            self.is_paging = true;
            self.call(Purpose::Earlier { view: self.view }, request);
        }
        mem::take(&mut self.effects)
    }

    fn show(&mut self, agent: AgentInfo) {
        if self.agent.as_ref().is_some_and(|shown| shown.id == agent.id) {
            return;
        }
        self.discard_if_blank();
        if self.agent.is_some() {
            self.conversation = Conversation::default();
        }
        if !self.family.iter().any(|member| member.id == agent.id) {
            self.family = vec![agent.clone()];
            self.tree.update(self.family.clone());
        }
        self.tree.select(agent.id);
        self.view += 1;
        self.waiting.clear();
        (self.link, self.has_earlier, self.is_paging) = (Link::Connecting, false, false);
        self.effects.push(Effect::Follow { agent: Box::new(agent.clone()), view: self.view });
        self.agent = Some(agent);
    }

    fn discard_if_blank(&mut self) {
        if mem::take(&mut self.is_blank)
            && let Some(agent) = &self.agent
            && agent.settled
            && agent.goal.is_none()
            && agent.usage.tokens() == 0
            && self.link == Link::Live
        {
            self.effects.push(Effect::Discard(agent.id));
            self.agent = None;
            self.conversation = Conversation::default();
            self.discards += 1;
        }
    }

    fn focus_on(&mut self, focus: Focus) {
        if (self.focus == Focus::Cluster) != (focus == Focus::Cluster) {
            self.cluster_link = Link::Connecting;
            self.effects.push(Effect::FollowCluster(focus == Focus::Cluster));
        }
        self.focus = focus;
    }

    fn call(&mut self, purpose: Purpose, request: Request) {
        let (folder, pastes) = (self.folder().to_owned(), self.editor.pastes().texts());
        self.effects.push(Effect::Call { purpose, request: Box::new(request), folder, pastes });
    }

    fn control(&mut self, agent: AgentId, control: Control) {
        let request = Request::Control { command: new_command(), agent: agent.to_string(), control };
        self.call(Purpose::Control, request);
    }

    fn show_error(&mut self, text: &str) {
        match self.focus {
            Focus::Family | Focus::Cluster => self.show_flash(text.to_owned()),
            Focus::Editor | Focus::Conversation => self.conversation.error(text),
        }
    }

    /// Shows a few words until the next key.
    fn show_flash(&mut self, text: String) {
        match self.focus {
            Focus::Family => self.tree.notice = Some(text),
            Focus::Cluster => self.cluster.notice = Some(text),
            Focus::Editor | Focus::Conversation => self.flash = Some(text),
        }
    }

    fn folder(&self) -> &str {
        self.agent.as_ref().map_or(&self.draft.cwd, folders::of)
    }

    fn link(&self) -> &Link {
        match self.focus {
            _ if self.is_silent => &Link::Silent,
            Focus::Cluster => &self.cluster_link,
            _ => &self.link,
        }
    }

    fn is_busy(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.status == Status::Running)
    }

    pub(super) fn is_animated(&self) -> bool {
        let is_at_work = self.family.iter().any(|agent| agent.status == Status::Running);
        *self.link() == Link::Live && (self.shells > 0 || is_at_work || self.focus == Focus::Cluster)
    }

    pub(super) fn leave(&mut self) {
        self.is_leaving = true;
        if self.outbox.is_empty() {
            self.discard_if_blank();
        }
        let typed = self.editor.take();
        self.remember(&typed);
    }

    pub(super) fn is_sending(&self) -> bool {
        self.is_in_flight || self.discards > 0
    }

    /// The lines to print after the UI has closed.
    pub(super) fn exit_messages(&self) -> Vec<String> {
        let unsent = self.outbox.iter().filter_map(|outgoing| outgoing.submission.typed());
        let unsent = unsent.chain(Some(self.editor.expanded()).filter(|text| !text.is_empty()));
        let mut words: Vec<String> =
            unsent.map(|text| format!("this may not have been sent: {text}")).collect();
        words.extend(self.agent.as_ref().map(|agent| {
            let (name, id) = (&agent.name, short_id(agent.id));
            let state = if agent.settled { "is kept" } else { "goes on" };
            format!("{name} {state}; `troupe attach {id}` returns to it")
        }));
        words
    }
}
