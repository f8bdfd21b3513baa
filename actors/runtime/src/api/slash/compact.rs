//! `/compact`.

use troupe_protocol::{Refusal, RefusalKind};

use super::LocalCall;

/// Waits only if the agent is idle. A busy agent compacts after its cell, which may take long.
pub(super) async fn run(call: &LocalCall<'_>, instructions: Option<String>) -> Result<String, Refusal> {
    let status = || call.agent().act(|step| Ok(step.compaction_status()));
    let before = status().await?;
    if instructions.is_none() && call.agent().act(|step| Ok(step.is_too_small_to_compact())).await? {
        return Ok(format!(
            "The context stays at about {} tokens: it has too little that a summary could replace.",
            before.tokens
        ));
    }
    let command = call.command;
    let wish = call.agent().act(move |step| {
        let mut is_repeat = true;
        step.once(command, |step| {
            is_repeat = false;
            step.compact(instructions.as_deref()).map(|()| Vec::new())
        })?;
        Ok(is_repeat)
    });
    let is_repeat = wish.await?;
    let last = call
        .agent()
        .until(|agent| (!agent.is_compacting_at_rest()).then(|| agent.last_compaction().cloned()))
        .await?;
    let after = status().await?;
    // After a lost connection, `before` may count the compaction that this command began.
    match last.filter(|_| is_repeat || after.compactions > before.compactions) {
        _ if after.scheduled || after.running => {
            Ok("The agent is at work, and will be compacted before its next request.".to_owned())
        }
        Some(last) => {
            let how = last.fallback.map(|reason| format!(" An outline stands in for the summary: {reason}"));
            Ok(format!(
                "Compacted from about {} to {} tokens.{}",
                last.tokens_before,
                last.tokens_after,
                how.unwrap_or_default()
            ))
        }
        None => Err(RefusalKind::Failed.because(
            "the compaction was interrupted, and the context is as it was. Give the command again.",
        )),
    }
}
