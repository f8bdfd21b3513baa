//! Completion of the word at the cursor: a slash command, its argument, or an `@file`.

use itertools::Itertools;
use troupe_protocol::{
    command::{ALIASES, COMMANDS, CommandInfo, UserCommand, unaliased},
    conversation::Thinking,
};

use super::menu::{Choice, Menu};

/// The most files that are offered at once.
const OFFERED: usize = 50;

/// Commands that the UI runs itself. The node does not know them.
pub(super) const UI_COMMANDS: &[CommandInfo] = &[
    CommandInfo { name: "agents", arguments: "", summary: "Show every agent and node of the cluster" },
    CommandInfo { name: "answer", arguments: "ID TEXT", summary: "Answer an item of the inbox" },
    CommandInfo { name: "copy", arguments: "", summary: "Copy the last answer" },
];

#[derive(Debug)]
pub(super) struct Completion {
    /// Where the word begins in the editor.
    pub start: usize,
    pub menu: Menu,
}

pub(super) fn last_word(typed: &str) -> &str {
    typed.rsplit(char::is_whitespace).next().unwrap_or_default()
}

pub(super) fn complete(typed: &str, files: &[String], own: &[UserCommand]) -> Option<Completion> {
    let word = last_word(typed);
    let start = typed.len() - word.len();
    let choices = match (word.strip_prefix('@'), typed.strip_prefix('/')) {
        (Some(query), _) => matching_files(query, files),
        (_, Some(name)) if start == 0 => commands(name, own),
        (_, Some(_)) => arguments(unaliased(typed[1..start].trim_end()), word),
        _ => return None,
    };
    (!choices.is_empty()).then(|| Completion { start, menu: Menu::new(choices) })
}

fn commands(typed: &str, own: &[UserCommand]) -> Vec<Choice> {
    let fitting = COMMANDS.iter().chain(UI_COMMANDS).filter(|command| command.name.starts_with(typed));
    let choice = |CommandInfo { name, summary, .. }: &CommandInfo| {
        let gap = if name.ends_with(':') { "" } else { " " };
        Choice::new(&format!("/{name}"), summary, format!("/{name}{gap}"))
    };
    let aliases = ALIASES.iter().filter(|(alias, _)| !typed.is_empty() && alias.starts_with(typed));
    let aliases = aliases.map(|&(name, command)| choice(&CommandInfo { name, ..*command.info() }));
    let own = own.iter().filter(|command| command.name.starts_with(typed)).map(|command| {
        let UserCommand { name, arguments, summary, .. } = command;
        Choice::new(format!("/{name} {arguments}").trim_end(), summary, format!("/{name} "))
    });
    // Enter must run `/context` and not complete it to a longer name.
    let all = fitting.map(choice).chain(aliases).chain(own);
    all.sorted_by_key(|choice| choice.value[1..].trim_end() != typed).collect()
}

/// Completes the literal words in a command's usage, such as `pause`.
fn arguments(name: &str, typed: &str) -> Vec<Choice> {
    let words: Vec<&str> = match COMMANDS.iter().find(|command| command.name == name) {
        Some(_) if name == "effort" => Thinking::ALL.map(Thinking::as_str).into(),
        Some(command) => command.arguments.split(['|', ' ', '[', ']']).collect(),
        None => Vec::new(),
    };
    let is_literal = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    let fitting = words.into_iter().filter(is_literal).filter(|word| word.starts_with(typed));
    fitting.map(|word| Choice::new(word, "", format!("{word} "))).collect()
}

fn matching_files(query: &str, files: &[String]) -> Vec<Choice> {
    let query = query.to_lowercase();
    let rank = |path: &str| {
        let path = path.to_lowercase();
        let name = path.rsplit('/').next().unwrap_or_default();
        [name.starts_with(&query), path.starts_with(&query), path.contains(&query)]
            .iter()
            .position(|fits| *fits)
    };
    let ranked = files.iter().filter_map(|path| Some((rank(path)?, path.len(), path)));
    let choice = |(.., path): (_, _, &String)| match path.contains(char::is_whitespace) {
        true => Choice::new(path, "", format!("@\"{path}\" ")),
        false => Choice::new(path, "", format!("@{path} ")),
    };
    ranked.k_smallest(OFFERED).map(choice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_fit_comes_first() {
        let files = ["domain.rs", "src/Main.rs", "my notes.md"].map(String::from);
        let best = |typed| Some(complete(typed, &files, &[])?.menu.chosen()?.value.clone());
        assert_eq!(best("read @main").unwrap(), "@src/Main.rs ");
        assert_eq!(best("@notes").unwrap(), "@\"my notes.md\" ");
        assert_eq!(best("/mo").unwrap(), "/model ");
        assert_eq!(best("/goal pa").unwrap(), "pause ");
        assert_eq!(["a@main", "see /mo", "/goal go pa", ""].map(best), [None, None, None, None]);
    }
}
