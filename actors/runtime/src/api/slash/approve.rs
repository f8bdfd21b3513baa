//! `/approve`.

use troupe_protocol::{Refusal, mail::Control};

use super::Call;
use crate::api::requests;

/// For the whole family, whichever of its agents the command was given to.
pub(super) async fn set(call: &Call<'_>, approve: bool) -> Result<String, Refusal> {
    let root = call.row()?.root.to_string();
    let reply = requests::control(call.api, call.command, &root, Control::SetApproval { approve }).await?;
    Ok(super::tuning::pending(&reply).unwrap_or_else(|| describe(approve)))
}

pub(super) fn describe(approve: bool) -> String {
    match approve {
        true => "Each of the family's cells waits for your approval.",
        false => "The family's cells run without your approval.",
    }
    .to_owned()
}
