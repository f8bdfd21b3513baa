//! `list` and `actors`: the families, and the actors that run them.

use troupe_protocol::client::Request;

use crate::{
    arguments::Format,
    connection::{Connection, LocalHome, unpack},
    failure::Result,
    terminal::{self, family, table, text::one_line},
};

pub(super) async fn agents(local: &LocalHome, all: bool, format: Format) -> Result {
    let agents = Connection::open(local).await?.agents(all).await?;
    let none = match all {
        true => "no agents; `troupe spawn PROMPT` starts one",
        false => "no agents; `troupe list --all` includes stopped ones, and `troupe spawn PROMPT` starts one",
    };
    let mut lines = family::listing(&agents);
    if let Some(width) = terminal::width() {
        lines.iter_mut().for_each(|line| *line = console::truncate_str(line, width, "…").into_owned());
    }
    format.print_list(&agents, &lines, none)
}

pub(super) async fn actors(local: &LocalHome, format: Format) -> Result {
    let tree = unpack!(local.call(Request::Actors).await?, Actors { tree });
    if format.json {
        return terminal::print_json(&tree);
    }
    let rows = table::branches(&[&tree], |actor| actor.children.iter().collect()).into_iter();
    let rows = rows.map(|(branch, actor)| {
        let strategy = one_line(actor.strategy.as_deref().unwrap_or_default());
        [branch + &one_line(&actor.name), actor.restarts.to_string(), strategy]
    });
    terminal::print_lines(&table::with_headings(["ACTOR", "RESTARTS", "STRATEGY"], rows))
}
