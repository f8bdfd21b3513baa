//! The terminal UI: one more client of the node, which holds no execution state.
//!
//! `app` and the panes are state with no I/O. `driver` is the loop around them, `link` talks to the node, and
//! `screen` owns the terminal.

mod app;
mod completion;
mod conversation;
mod diff_view;
mod driver;
mod editor;
mod family;
mod files;
mod fit;
mod history;
mod link;
mod menu;
mod paste;
mod screen;
mod status;
mod theme;

use std::io::{self, IsTerminal};

pub(crate) use theme::Theme;
use troupe_protocol::{
    client::{AgentInfo, NewRoot},
    mail::Control,
};

use crate::{connection::LocalHome, failure::Result, terminal};

/// What the UI shows first.
#[derive(Default)]
pub(crate) enum First {
    /// No agent yet: the first message starts one.
    #[default]
    Draft,
    Agent(Box<AgentInfo>),
    Pick(Vec<AgentInfo>),
    Cluster,
}

#[derive(Default)]
pub(crate) struct Opening {
    pub first: First,
    /// The options of the root to start, without its prompt.
    pub draft: NewRoot,
    /// These three go to the first agent, in this order.
    pub commands: Vec<String>,
    pub controls: Vec<Control>,
    pub prompt: Option<String>,
    pub default_model: Option<String>,
    pub providers: Vec<String>,
}

pub(crate) fn has_terminal() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub(crate) async fn run(local: &LocalHome, mut opening: Opening) -> Result {
    let config = local.config()?;
    opening.providers = config.providers().map(|provider| provider.name.clone()).collect();
    opening.default_model = config.model(None).ok().map(|choice| choice.to_string());
    let mut app =
        app::App::new(opening, history::History::load(local.home.path()), Theme::from_environment());
    for warning in &config.warnings {
        app.on_event(app::Event::Said(Ok(format!("warning: {warning}"))));
    }
    let result = driver::run(local, &mut app).await;
    app.exit_messages().iter().for_each(|line| terminal::note(line));
    result
}
