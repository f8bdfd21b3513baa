//! The questions that the UI asks: which root, model, turn or earlier message, and the steps of a login.

use itertools::Itertools;
use troupe_config::{Login, Provider};
use troupe_protocol::{
    changes::{TurnInfo, UndoScope},
    client::{AgentInfo, Request},
    models::ModelInfo,
};

use super::{App, Effect, Purpose, outbox::Submission};
use crate::{
    failure::Result,
    terminal::{
        changes,
        text::{time_since, tokens},
    },
    tui::menu::{Choice, Question},
};

const SEARCHED_HISTORY: usize = 1_000;

pub(super) enum Topic {
    /// Declining it leaves the UI.
    FirstRoot,
    Root,
    Model,
    History,
    Turn,
    UndoScope(String),
    Provider,
    Address(Login),
    DefaultModel(Login),
    Key(Login),
}

impl App {
    fn ask(&mut self, topic: Topic, title: impl Into<String>, choices: Vec<Choice>) {
        self.question = Some((topic, Question::new(title, choices)));
    }

    pub(super) fn ask_root(&mut self, roots: &[AgentInfo], topic: Topic) {
        if roots.is_empty() {
            return self
                .conversation
                .notice("No root has worked in this folder; /agents shows all the others.");
        }
        let choice = |root: &AgentInfo| {
            let mut detail = format!("{} · {} ago", root.status.as_str(), time_since(root.updated));
            if let Some(about) = [&root.task, &root.activity].into_iter().find(|text| !text.is_empty()) {
                detail += &format!(" · {about}");
            }
            Choice::new(&root.name, &detail, root.id.to_string())
        };
        self.is_held |= matches!(topic, Topic::FirstRoot);
        self.ask(topic, "Continue which root?", roots.iter().map(choice).collect());
    }

    pub(super) fn ask_model(&mut self, models: &[ModelInfo]) {
        let current = self.model();
        let choice = |model: &ModelInfo| {
            let window = model.context_window.map(|window| format!("{} context", tokens(window)));
            let price = model.price.map(|price| format!("${:.2} in, ${:.2} out", price.input, price.output));
            let mark = (current == Some(&model.selector)).then(|| "in use".to_owned());
            Choice::new(&model.selector, &[mark, window, price].iter().flatten().join(" · "), &model.selector)
        };
        let mut choices: Vec<Choice> = models.iter().map(choice).collect();
        choices.sort_by_key(|choice| current != Some(&choice.value));
        self.ask(Topic::Model, "Which model? Pick one, or type any name", choices);
    }

    pub(super) fn model(&self) -> Option<&String> {
        let shown = self.agent.as_ref().map(|agent| &agent.model);
        shown.or(self.draft.model.as_ref()).or(self.default_model.as_ref())
    }

    pub(super) fn choose_model(&mut self, model: String) {
        match self.agent {
            Some(_) => self.outbox.push_back(Submission::Command(format!("/model {model}")).into()),
            None => self.draft.model = Some(model),
        }
    }

    pub(super) fn ask_turn(&mut self, turns: &[TurnInfo]) {
        let choice = |turn: &TurnInfo| {
            let detail = format!("{} · {} ago", changes::effect(turn), time_since(turn.at));
            Choice::new(&format!("{} {}", turn.turn, turn.prompt), &detail, turn.turn.to_string())
        };
        let choices: Vec<Choice> =
            turns.iter().rev().filter(|turn| turn.undone != Some(UndoScope::All)).map(choice).collect();
        match choices.is_empty() {
            true => self.conversation.notice("There is no turn to go back to."),
            false => self.ask(Topic::Turn, "Go back to the start of which turn?", choices),
        }
    }

    fn ask_scope(&mut self, turn: String) {
        let choices = vec![
            Choice::new("Everything", "the files, the conversation and the variables", ""),
            Choice::new("Only the files", "", " --files-only"),
            Choice::new("Only the conversation", "with the variables", " --conversation-only"),
        ];
        self.ask(Topic::UndoScope(turn), "Take back what?", choices);
    }

    pub(super) fn ask_history(&mut self) {
        let earlier = self.history.newest_first().take(SEARCHED_HISTORY);
        let choices = earlier.map(|text| Choice::new(text, "", text)).collect();
        self.ask(Topic::History, "Search what you typed before", choices);
    }

    pub(super) fn begin_login(&mut self, provider: Option<String>) {
        self.is_held = true;
        let mut names = self.providers.clone();
        names.extend(Login::presets().map(String::from).filter(|preset| !self.providers.contains(preset)));
        let Some(provider) = provider else {
            let mut choices: Vec<Choice> = names.iter().map(|name| Choice::new(name, "", name)).collect();
            choices.push(Choice::new("another server", "any that speaks OpenAI's chat API", Login::UNNAMED));
            return self.ask(Topic::Provider, "Log in to which provider?", choices);
        };
        let is_known = names.contains(&provider) && provider != Login::UNNAMED;
        let login = Login { provider, ..Login::default() };
        if is_known {
            self.ask_key(login);
        } else {
            self.ask(Topic::Address(login), "Its address, such as http://localhost:11434", Vec::new());
        }
    }

    fn ask_key(&mut self, login: Login) {
        let or_none = if login.base_url.is_some() { ", or Enter for none" } else { "" };
        let title = format!("API key for {} (not shown){or_none}", login.provider);
        self.ask(Topic::Key(login), title, Vec::new());
    }

    pub(super) fn on_login(&mut self, result: Result<Provider>) {
        let Provider { name, base_url, model, .. } = match result {
            Ok(provider) => provider,
            Err(failure) => {
                self.conversation.error(&failure.message);
                return self.begin_login(None);
            }
        };
        self.conversation.notice(format!("Logged in to {name} at {base_url}."));
        match model {
            Some(id) => {
                self.default_model.get_or_insert(format!("{name}/{id}"));
                self.is_held = false;
            }
            None => {
                self.lacks_model = Some(name.clone());
                self.call(Purpose::Models, Request::Models { query: name.clone() });
            }
        }
        if !self.providers.contains(&name) {
            self.providers.push(name);
        }
    }

    pub(super) fn decline(&mut self) {
        match self.question.take() {
            Some((Topic::FirstRoot, _)) => self.is_leaving = true,
            _ => (self.is_held, self.lacks_model) = (false, None),
        }
    }

    pub(super) fn answer(&mut self) {
        let Some((topic, question)) = self.question.take() else { return };
        let typed = question.typed.text().trim().to_owned();
        let chosen = question.menu.chosen().map(|choice| choice.value.clone());
        let answer = chosen.clone().or(Some(typed).filter(|typed| !typed.is_empty()));
        match (topic, answer) {
            (Topic::FirstRoot, Some(id)) if chosen.is_some() => self.open(id),
            (Topic::Root, Some(id)) if chosen.is_some() => {
                self.outbox.push_back(Submission::Command(format!("/resume {id}")).into())
            }
            (Topic::Model, Some(mut model)) => {
                if let Some(provider) = self.lacks_model.take() {
                    let own = model.strip_prefix(&format!("{provider}/"));
                    // A name that was typed is one of this provider's, and one that was picked may be another's.
                    if let Some(id) = own.or(chosen.is_none().then_some(&model)).map(str::to_owned) {
                        model = format!("{provider}/{id}");
                        self.effects.push(Effect::RememberModel { provider, id });
                    }
                }
                self.choose_model(model);
                self.is_held = false;
            }
            (Topic::Turn, Some(turn)) if chosen.is_some() => self.ask_scope(turn),
            (Topic::UndoScope(turn), Some(option)) if chosen.is_some() => {
                self.outbox.push_back(Submission::Command(format!("/undo --to {turn}{option}")).into())
            }
            (Topic::History, Some(text)) => self.editor.set(&text),
            (Topic::Provider, Some(name)) if chosen.is_some() => self.begin_login(Some(name)),
            (Topic::Address(login), base_url @ Some(_)) => {
                self.ask(Topic::DefaultModel(Login { base_url, ..login }), "The id of its model", Vec::new());
            }
            (Topic::DefaultModel(login), model) => self.ask_key(Login { model, ..login }),
            (Topic::Key(login), key) if key.is_some() || login.base_url.is_some() => {
                self.effects.push(Effect::LogIn(Login { key, ..login }));
            }
            (topic, _) => self.question = Some((topic, question)),
        }
    }
}
