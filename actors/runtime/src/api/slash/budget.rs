//! `/budget`.

use troupe_core::command::BudgetCommand;
use troupe_protocol::{
    Refusal,
    agent::Summary,
    budget::{BudgetUse, CostUse, Meter},
    conversation::Cost,
};

use super::{Call, LocalCall};

pub(super) async fn run(call: &LocalCall<'_>, command: BudgetCommand) -> Result<String, Refusal> {
    match command {
        BudgetCommand::Set(tokens) => {
            call.once(move |step| step.set_budget(Meter::Tokens, Some(tokens))).await?
        }
        BudgetCommand::SetCost(cost) => {
            if let Some(profile) = call.agent().read(|agent| agent.profile().cloned()).await? {
                call.api.models.check_price(&profile.spec, &profile.spec.model).await?;
            }
            call.once(move |step| step.set_budget(Meter::Cost, Some(cost.billionths()))).await?;
        }
        BudgetCommand::Off => {
            call.once(|step| Meter::ALL.into_iter().try_for_each(|meter| step.set_budget(meter, None)))
                .await?
        }
        BudgetCommand::Status => {}
    }
    let (row, own) = (call.row()?, call.agent().read(|agent| agent.summary()).await?);
    let mut lines = own.map(|own| describe(call, &own)).unwrap_or_default();
    if lines.is_empty() {
        lines.push(format!("{} has no budget of its own.", row.name));
    }
    let mut above = row.parent;
    while let Some(row) = above.and_then(|id| call.api.directory.get(id)) {
        lines.extend(describe(call, &row));
        above = row.parent;
    }
    Ok(lines.join("\n"))
}

/// A line for each of its limits. An agent knows what its descendants last reported, and the directory may know more.
pub(super) fn describe(call: &Call<'_>, row: &Summary) -> Vec<String> {
    let (name, listed) = (&row.name, || call.api.directory.family_usage(row.id));
    let tokens = row.budget.map(|BudgetUse { limit, spent }| {
        let spent = spent.max(listed().tokens());
        format!(
            "The budget of {name} is {limit} tokens: {spent} spent, {} left.",
            limit.saturating_sub(spent)
        )
    });
    let cost = row.max_cost.map(|CostUse { limit, spent }| {
        let spent = listed().cost.map_or(spent, |listed| listed.max(spent));
        let left = Cost::from_billionths(limit.billionths().saturating_sub(spent.billionths()));
        format!("The cost limit of {name} is {limit}: {spent} spent, {left} left.")
    });
    tokens.into_iter().chain(cost).collect()
}
