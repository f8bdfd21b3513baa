//! `/skill:NAME`.

use troupe_protocol::{Refusal, mail::Mode};

use super::Call;
use crate::{requests, skills};

pub(super) async fn run(call: &Call<'_>, name: &str, text: Option<&str>) -> Result<String, Refusal> {
    let profile = call.node.profile(call.id).await?;
    let message = skills::invocation(call.node, &profile.spec, name, text).await?;
    let agent = call.id.to_string();
    requests::send(call.node, call.command, &agent, message, Mode::Auto, false).await?;
    Ok(format!("Sent the skill {name} to {}.", call.row()?.name))
}
