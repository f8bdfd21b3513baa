//! The family's questions and approvals, and telling a user who is looking elsewhere.

use ratatui::text::Line;
use troupe_protocol::{
    Timestamp,
    client::Request,
    oversight::{InboxItem, InboxKind},
};

use super::{App, Effect, Purpose, outbox::Submission};
use crate::{
    terminal::{
        inbox,
        text::{count, one_line},
    },
    tui::conversation::wrapped,
};

/// The end of a shorter turn does not ring.
const LONG_TURN_MILLIS: u64 = 10_000;
/// An Enter this soon after an approval appears was meant for something else.
const READING_MILLIS: u64 = 300;

#[derive(Default)]
pub(super) struct Attention {
    /// Oldest first. What is typed answers the first.
    asked: Vec<InboxItem>,
    /// They hold up no agent, so only `/answer` closes one.
    reviews: Vec<InboxItem>,
    /// Of all that the family has in the user's inbox.
    ids: Vec<String>,
    /// When the first of `asked` was first drawn.
    shown_at: Option<Timestamp>,
    busy_since: Option<Timestamp>,
    title: String,
}

impl App {
    /// Call this whenever the family's rows have changed.
    pub(super) fn update_attention(&mut self) {
        let ids: Vec<String> = self.family.iter().flat_map(|agent| agent.needs_you.clone()).collect();
        let is_at_work = self.is_busy() && ids.is_empty();
        let ended = self.attention.busy_since.take_if(|_| !is_at_work);
        if is_at_work {
            self.attention.busy_since.get_or_insert(self.last_live);
        }
        let is_news = ids.iter().any(|id| !self.attention.ids.contains(id));
        if is_news || ended.is_some_and(|began| self.last_live.millis_since(began) > LONG_TURN_MILLIS) {
            self.effects.push(Effect::Ring);
        }
        if is_news && let Some(root) = self.family.first() {
            self.call(Purpose::Inbox, Request::UserInbox { agent: Some(root.id.to_string()) });
        }
        let state = if !ids.is_empty() {
            "needs you"
        } else if is_at_work {
            "working"
        } else {
            "idle"
        };
        let title = self
            .agent
            .as_ref()
            .map_or(String::new(), |agent| format!("{} · {state} · Troupe", one_line(&agent.name)));
        if title != self.attention.title {
            self.effects.push(Effect::Title(title.clone()));
        }
        (self.attention.ids, self.attention.title) = (ids, title);
        self.set_inbox([&self.attention.asked[..], &self.attention.reviews].concat());
    }

    pub(super) fn set_inbox(&mut self, mut items: Vec<InboxItem>) {
        items.retain(|item| self.attention.ids.contains(&item.id));
        self.attention.reviews = items.extract_if(.., |item| item.kind == InboxKind::Review).collect();
        items.retain(|item| item.kind.is_asked());
        self.set_asked(items);
    }

    fn set_asked(&mut self, items: Vec<InboxItem>) {
        let attention = &mut self.attention;
        attention.shown_at.take_if(|_| items.first() != attention.asked.first());
        attention.asked = items;
    }

    /// Whether the shown agent's next cell waits for approval.
    pub(super) fn awaits_approval(&self) -> bool {
        let shown = self.agent.as_ref().map(|agent| agent.id);
        self.attention.asked.iter().any(|item| item.kind == InboxKind::Approval && Some(item.agent) == shown)
    }

    /// `/answer ID TEXT`, for any item of the cluster's inbox.
    pub(super) fn answer_by_id(&mut self, arguments: &str) {
        let typed = format!("/answer {arguments}");
        let Some((id, text)) = arguments.split_once(char::is_whitespace) else {
            self.show_error("the form is /answer ID TEXT. `troupe inbox` shows the ids.");
            return self.editor.restore(&typed);
        };
        let (id, text) = (id.to_owned(), text.trim().to_owned());
        self.outbox.push_back(Submission::Answer { id, text, typed }.into());
    }

    /// What the typed text does to the first question or approval, if there is one. With no text, a cell is approved.
    pub(super) fn take_answer(&mut self, typed: &str) -> Option<Submission> {
        let item = self.attention.asked.first()?;
        let has_been_read =
            self.attention.shown_at.is_some_and(|at| self.last_live.millis_since(at) >= READING_MILLIS);
        let text = match (typed, item.kind) {
            ("", InboxKind::Approval) if has_been_read => "yes".to_owned(),
            ("", _) => return None,
            (typed, _) => typed.to_owned(),
        };
        let id = item.id.clone();
        self.set_asked(self.attention.asked[1..].to_vec());
        Some(Submission::Answer { id, typed: text.clone(), text })
    }

    /// The oldest review, and how to close it.
    pub(super) fn review_lines(&self) -> Vec<Line<'static>> {
        let Some((item, others)) = self.attention.reviews.split_first() else { return Vec::new() };
        let heading =
            format!(" ! {}{}: {}", inbox::heading(item), more_after(others.len()), one_line(&item.text));
        vec![
            Line::styled(heading, self.theme.warning),
            Line::styled(format!("   /answer {} NOTE closes it", item.id), self.theme.dim),
        ]
    }

    /// The first question or approval, in at most `rows` lines of text between its heading and its keys.
    pub(super) fn asked_lines(&mut self, rows: usize, columns: usize) -> Vec<Line<'static>> {
        let Some(item) = self.attention.asked.first() else { return Vec::new() };
        self.attention.shown_at.get_or_insert(self.last_live);
        let [mut text, mut options] = [inbox::text_lines(item), inbox::options(item)].map(|lines| {
            lines.iter().flat_map(|line| wrapped(line, columns.saturating_sub(3).max(1))).collect::<Vec<_>>()
        });
        let all = text.len() + options.len();
        // A long text leaves room for the options.
        text.truncate(rows - options.len().min(rows / 2));
        options.truncate(rows - text.len());
        let more = more_after(self.attention.asked.len() - 1);
        let mut lines = vec![Line::styled(format!(" ? {}{more}:", inbox::heading(item)), self.theme.warning)];
        lines.extend(text.iter().chain(&options).map(|line| Line::raw(format!("   {line}"))));
        if all > rows {
            lines.push(Line::styled(
                format!("   and {}; `troupe inbox` shows it all", count(all - rows, "more line")),
                self.theme.warning,
            ));
        }
        let keys = match item.kind {
            InboxKind::Approval => "enter runs it · or type why not · /approve off",
            _ if item.options.is_empty() => "type your answer",
            _ => "type a number, or your own answer",
        };
        lines.push(Line::styled(format!("   {keys}"), self.theme.dim));
        lines
    }
}

fn more_after(others: usize) -> String {
    if others > 0 { format!(" ({others} more after this)") } else { String::new() }
}
