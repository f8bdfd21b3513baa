//! `completions`: a shell's completion script, made from the grammar alone.

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use troupe_protocol::RELEASE;

use crate::{arguments::Arguments, failure::Result, terminal};

pub(crate) fn print(shell: Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible(&Arguments::command()), "troupe", &mut script);
    terminal::print_rendered(&String::from_utf8_lossy(&script)).map(drop)
}

/// Removes hidden commands, which clap's generators would offer too.
fn visible(grammar: &Command) -> Command {
    Command::new("troupe")
        .version(RELEASE)
        .args(grammar.get_arguments())
        .subcommands(grammar.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
