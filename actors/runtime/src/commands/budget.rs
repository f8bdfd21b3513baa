//! `/budget`.

use troupe_core::command::BudgetCommand;
use troupe_protocol::{Refusal, budget::BudgetUse};

use super::{Call, usage};

pub(super) async fn run(call: &Call<'_>, command: BudgetCommand) -> Result<String, Refusal> {
    match command {
        BudgetCommand::Set(tokens) => call.once(move |step| step.set_budget(Some(tokens))).await?,
        BudgetCommand::Off => call.once(|step| step.set_budget(None)).await?,
        BudgetCommand::Status => {}
    }
    let (row, own) = (call.row()?, call.agent().read(|agent| agent.summary()?.budget).await?);
    let mut lines = vec![match own {
        Some(budget) => describe(&row.name, usage::current(call, &row, budget)),
        None => format!("{} has no budget of its own.", row.name),
    }];
    let mut above = row.parent;
    while let Some(row) = above.and_then(|id| call.node.directory.get(id)) {
        lines.extend(row.budget.map(|budget| describe(&row.name, usage::current(call, &row, budget))));
        above = row.parent;
    }
    Ok(lines.join("\n"))
}

pub(super) fn describe(name: &str, BudgetUse { limit, spent }: BudgetUse) -> String {
    format!("The budget of {name} is {limit} tokens: {spent} spent, {} left.", limit.saturating_sub(spent))
}
