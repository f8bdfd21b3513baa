//! `/budget`.

use troupe_core::command::BudgetCommand;
use troupe_protocol::{Refusal, budget::BudgetUse};

use super::Call;

pub(super) async fn run(call: &Call<'_>, command: BudgetCommand) -> Result<String, Refusal> {
    match command {
        BudgetCommand::Set(tokens) => call.once(move |step| step.set_budget(Some(tokens))).await?,
        BudgetCommand::Off => call.once(|step| step.set_budget(None)).await?,
        BudgetCommand::Status => {}
    }
    let row = call.node.resolve(&call.id.to_string())?;
    Ok(row
        .budget
        .map_or_else(|| format!("{} has no budget.", row.name), |budget| describe(&row.name, budget)))
}

pub(super) fn describe(name: &str, BudgetUse { limit, spent }: BudgetUse) -> String {
    format!("The budget of {name} is {limit} tokens: {spent} spent, {} left.", limit.saturating_sub(spent))
}
