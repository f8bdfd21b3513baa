//! Handles every event but keys: streams from the node, replies to requests, and finished tasks.

use troupe_config::Provider;
use troupe_protocol::{
    client::{AgentInfo, ClusterChange, Reply, Request},
    conversation::Delta,
    jobs::JobId,
    transcript::Item,
};

use super::{App, Focus, keys, questions::Topic};
use crate::{failure::Result, folders::roots_in, tui::status::Link};

/// `view` goes up each time another agent is shown, so that late events about an earlier one are dropped.
#[allow(clippy::large_enum_variant, reason = "most events are the large kind")]
pub(in crate::tui) enum Event {
    Transcript { view: u64, reply: Reply },
    Family { view: u64, agents: Vec<AgentInfo> },
    Link { view: u64, link: Link },
    Cluster(ClusterChange),
    ClusterLink(Link),
    Silence(bool),
    Answer(Purpose, Result<Reply>),
    Said(Result<String>),
    ShellOutput(JobId, String),
    ShellEnded(JobId, Result),
    Edited(Result<String>),
    LoggedIn(Result<Provider>),
    Discarded,
    Files(Vec<String>),
}

/// Why a request was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::tui) enum Purpose {
    /// It sends the first item of the outbox.
    Outbox,
    Earlier {
        view: u64,
    },
    Inbox,
    Models,
    UserCommands,
    Roots,
    Open,
    Withdraw,
    Control,
}

impl App {
    pub(in crate::tui) fn on_event(&mut self, event: Event) {
        match event {
            Event::Transcript { view, .. } | Event::Family { view, .. } | Event::Link { view, .. }
                if view != self.view => {}
            Event::Transcript { reply, .. } => self.on_transcript(reply),
            Event::Family { agents, .. } => {
                if let Some(shown) = &mut self.agent {
                    match agents.iter().find(|agent| agent.id == shown.id) {
                        Some(agent) => (*shown, self.link) = (agent.clone(), Link::Live),
                        None => self.link = Link::Refused(format!("{} was deleted", shown.name)),
                    }
                }
                self.tree.update(agents.clone());
                self.family = agents;
                self.update_attention();
            }
            Event::Link { link, .. } => self.link = link,
            Event::Cluster(change) => {
                self.cluster_link = Link::Live;
                self.cluster.apply(change);
            }
            Event::ClusterLink(link) => self.cluster_link = link,
            Event::Silence(is_silent) => self.is_silent = is_silent,
            Event::Answer(purpose, answer) => self.on_answer(purpose, answer),
            Event::Said(Ok(text)) => self.conversation.notice(&text),
            Event::ShellOutput(job, text) => self.conversation.shell_output(job, &text),
            Event::ShellEnded(job, result) => {
                self.shells = self.shells.saturating_sub(1);
                if let Err(failure) = result {
                    self.conversation.lose_shell(job);
                    self.show_error(&failure.message);
                }
            }
            Event::Edited(Ok(text)) => self.editor.set(&text),
            Event::Said(Err(failure)) | Event::Edited(Err(failure)) => self.show_error(&failure.message),
            Event::LoggedIn(result) => self.on_login(result),
            Event::Discarded => self.discards -= 1,
            Event::Files(files) => {
                self.files = files;
                self.complete();
            }
        }
    }

    fn on_transcript(&mut self, reply: Reply) {
        match reply {
            Reply::Entry { entry } => {
                self.is_blank = false;
                if matches!(entry.item, Item::TurnEnded { .. }) {
                    self.flash.take_if(|flash| flash == keys::INTERRUPTING);
                }
                self.conversation.push(entry);
            }
            Reply::Delta { delta } => self.conversation.delta(delta),
            Reply::CaughtUp { earlier } => {
                self.has_earlier |= earlier;
                // The node resends the deltas so far, so drop the ones already shown.
                self.conversation.delta(Delta::Retry(String::new()));
                if !self.has_earlier {
                    self.conversation.prepend(Vec::new());
                }
            }
            Reply::Waiting { messages } => self.waiting = messages,
            Reply::Done => {
                self.is_blank = false;
                self.link = Link::Refused("this agent was deleted; /resume opens another".to_owned());
            }
            _ => {}
        }
    }

    fn on_answer(&mut self, purpose: Purpose, answer: Result<Reply>) {
        match (purpose, answer) {
            (Purpose::Outbox, answer) => self.on_sent(answer),
            (Purpose::UserCommands, Ok(Reply::UserCommands { commands })) => {
                self.user_commands = commands;
                self.complete();
            }
            // The built-in commands are still offered.
            (Purpose::UserCommands, _) => {}
            (Purpose::Earlier { view }, _) if view != self.view => {}
            (Purpose::Open, Ok(Reply::Agent { agent })) => {
                self.is_held = false;
                self.show(*agent);
                self.focus_on(Focus::Editor);
            }
            (Purpose::Open, Err(failure)) if self.is_held => {
                self.show_error(&failure.message);
                self.call(Purpose::Roots, Request::Roots { folder: self.folder().to_owned() });
            }
            (Purpose::Models, Err(failure)) => {
                self.conversation.error(&failure.message);
                self.ask_model(&[]);
            }
            (Purpose::Earlier { .. }, Err(failure)) => {
                (self.has_earlier, self.is_paging) = (false, false);
                self.show_error(&failure.message);
            }
            (_, Err(failure)) => self.show_error(&failure.message),
            (_, Ok(Reply::Page { entries, earlier })) => {
                (self.has_earlier, self.is_paging) = (earlier, false);
                self.conversation.prepend(entries);
                if !earlier {
                    self.conversation.prepend(Vec::new());
                }
            }
            (_, Ok(Reply::UserInbox { items })) => self.set_inbox(items),
            (_, Ok(Reply::Models { models })) => self.ask_model(&models),
            (_, Ok(Reply::Agents { agents })) => {
                self.ask_root(&roots_in(agents, self.folder()), Topic::Root);
            }
            (_, Ok(Reply::Withdrawn { text })) => self.editor.restore(&text),
            (_, Ok(Reply::Controlled { pending, .. })) if !pending.is_empty() => {
                self.show_flash(format!(
                    "A node is down; the request reaches {} once it is back",
                    pending.join(", ")
                ));
            }
            (_, Ok(_)) => {}
        }
    }
}
