//! `/model`, `/effort` and `/name`. A change travels as mail, so it reaches a node that is down.

use troupe_protocol::{
    Refusal,
    client::{AgentInfo, Reply},
    conversation::Thinking,
    mail::Control,
};

use super::Call;
use crate::api::requests;

pub(super) async fn model(call: &Call<'_>, model: Option<String>) -> Result<String, Refusal> {
    let change = model.map(|model| Control::ChangeModel { model: Some(model), thinking: None });
    show(call, change, |agent| format!("{} uses the model {}.", agent.name, agent.model)).await
}

pub(super) async fn effort(call: &Call<'_>, level: Option<Thinking>) -> Result<String, Refusal> {
    let change = level.map(|level| Control::ChangeModel { model: None, thinking: Some(level) });
    let levels = Thinking::ALL.map(Thinking::as_str).join(", ");
    show(call, change, |agent| {
        let level = agent.thinking.map_or("left to the provider", Thinking::as_str);
        format!("The effort of {} is {level}. The levels are {levels}.", agent.name)
    })
    .await
}

pub(super) async fn name(call: &Call<'_>, name: Option<String>) -> Result<String, Refusal> {
    let change = name.map(|name| Control::Rename { name });
    show(call, change, |agent| format!("Agent {} is named {}.", agent.id, agent.name)).await
}

async fn show(
    call: &Call<'_>,
    change: Option<Control>,
    describe: impl FnOnce(&AgentInfo) -> String,
) -> Result<String, Refusal> {
    if let Some(change) = change
        && let Some(pending) =
            pending(&requests::control(call.api, call.command, &call.id.to_string(), change).await?)
    {
        return Ok(pending);
    }
    Ok(describe(&call.api.cluster.describe(&*call.row()?)))
}

/// What to say of a change that has not arrived.
pub(super) fn pending(reply: &Reply) -> Option<String> {
    let Reply::Controlled { agent, pending } = reply else { return None };
    (!pending.is_empty()).then(|| {
        format!("The change is stored, and reaches {} when node {} answers.", agent.name, agent.node)
    })
}
