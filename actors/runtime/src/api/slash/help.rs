//! `/help`.

use troupe_protocol::command::{COMMANDS, CommandInfo};

pub(super) fn run(command: Option<&CommandInfo>) -> String {
    let shown = command.map_or(COMMANDS, std::slice::from_ref);
    shown.iter().map(|info| format!("{}\n    {}.", info.usage(), info.summary)).collect::<Vec<_>>().join("\n")
}
