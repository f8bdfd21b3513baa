//! Steps that run once, and reviews.

use troupe_protocol::{
    CommandId, Refusal, RefusalKind,
    mail::LetterKind,
    tools::{FailedCall, Review, StepResult, StepStart},
};

use super::Step;
use crate::{Event, text};

const STEPS: usize = 100_000;
const STEP_KEY_BYTES: usize = 512;
/// Results are counted as base64, so these allow 1 MiB for one and 48 MiB for all.
const STEP_RESULT_BYTES: usize = (1024 * 1024usize).div_ceil(3) * 4;
const ALL_STEP_RESULTS_BYTES: usize = 64 * 1024 * 1024;
const OPEN_REVIEWS: usize = 1_000;
/// Each text that describes a failure.
const DETAIL_BYTES: usize = 1024;
const NOTE_BYTES: usize = 8 * 1024;

impl Step<'_> {
    pub fn begin_step(&mut self, key: String, retry: bool) -> Result<StepStart, Refusal> {
        self.require_alive()?;
        check_key(&key)?;
        let steps = &self.agent.tools.steps;
        match steps.get(&key) {
            Some(Some(result)) => Ok(StepStart::Finished { result: result.clone() }),
            Some(None) if retry => Ok(StepStart::Begun),
            Some(None) => Err(RefusalKind::Failed.because(format!(
                "the step {key:?} began and never finished, so it may have had some of its effects. Check them, then pass retry=True to run it again."
            ))),
            None if steps.len() >= STEPS => Err(RefusalKind::Limit.because(format!(
                "you have reached the limit of {STEPS} steps, so {key:?} was not run. Give further steps to a child."
            ))),
            None => {
                self.emit(Event::StepBegan { key });
                Ok(StepStart::Begun)
            }
        }
    }

    /// The work is done, so a result past a limit is dropped and the step finishes all the same. Returns
    /// why it was dropped, if it was.
    pub fn finish_step(&mut self, key: String, result: StepResult) -> Result<Option<String>, Refusal> {
        self.require_alive()?;
        let tools = &self.agent.tools;
        if tools.steps.get(&key) != Some(&None) {
            return Err(RefusalKind::Usage.because("that step is not under way"));
        }
        let dropped = match &result {
            StepResult::Stored(value) if value.len() > STEP_RESULT_BYTES => {
                Some("it is past the limit of 1 MiB".to_owned())
            }
            StepResult::Stored(value) if tools.stored_bytes + value.len() > ALL_STEP_RESULTS_BYTES => {
                Some("the results of your steps have reached their limit of 48 MiB".to_owned())
            }
            StepResult::Stored(_) => None,
            StepResult::Dropped(reason) => Some(shortened(reason)),
        };
        self.emit(Event::StepFinished { key, result: dropped.clone().map_or(result, StepResult::Dropped) });
        Ok(dropped)
    }

    /// Returns its id.
    pub fn open_review(&mut self, call: &FailedCall) -> Result<String, Refusal> {
        self.require_alive()?;
        if self.agent.tools.open_reviews() >= OPEN_REVIEWS {
            return Err(RefusalKind::Limit.because(format!(
                "{OPEN_REVIEWS} of your calls already wait for review, which is the limit. The user closes them with `troupe review resolve`."
            )));
        }
        let call = FailedCall {
            tool: shortened(&call.tool),
            arguments: shortened(&call.arguments),
            error: shortened(&call.error),
            idempotency_key: call.idempotency_key.as_deref().map(shortened),
        };
        let number = self.agent.tools.last_review + 1;
        self.emit(Event::ReviewOpened { number, call });
        Ok(Review::id_for(self.agent.id, number))
    }

    /// One commit closes the review and files its notice, so the agent hears of it exactly once.
    pub fn resolve_review(&mut self, command: CommandId, number: u64, note: &str) -> Result<Review, Refusal> {
        self.require_alive()?;
        let id = Review::id_for(self.agent.id, number);
        let unknown = || {
            RefusalKind::NotFound
                .because(format!("there is no review {id}. `troupe review list` shows the open ones."))
        };
        let case = self.agent.tools.reviews.get(&number).ok_or_else(unknown)?;
        match &case.closed {
            Some((by, _)) if *by == command => {}
            Some(_) => {
                return Err(RefusalKind::Failed.because(format!(
                    "review {id} is already resolved. To tell its agent more, use `troupe send`."
                )));
            }
            None if note.len() > NOTE_BYTES => {
                return Err(RefusalKind::Limit.because(format!(
                    "the note is {} bytes, past the limit of {} KiB. Shorten it, and send the rest with `troupe send`.",
                    note.len(),
                    NOTE_BYTES / 1024
                )));
            }
            None => {
                let notice = notice(&id, &case.call, note.trim());
                self.emit(Event::ReviewResolved { number, command, note: note.trim().to_owned() });
                self.tell_model(LetterKind::Notice, notice);
            }
        }
        self.agent.review(number).ok_or_else(unknown)
    }
}

fn check_key(key: &str) -> Result<(), Refusal> {
    if key.trim().is_empty() || key.len() > STEP_KEY_BYTES {
        return Err(
            RefusalKind::Usage.because(format!("a step's key must be text of 1 to {STEP_KEY_BYTES} bytes"))
        );
    }
    Ok(())
}

fn shortened(detail: &str) -> String {
    let head = text::head(detail, DETAIL_BYTES);
    if head.len() < detail.len() { format!("{head}…") } else { head.to_owned() }
}

/// It leaves out the tool's error, which is a third party's text.
fn notice(id: &str, call: &FailedCall, note: &str) -> String {
    let FailedCall { tool, arguments, .. } = call;
    let said = if note.is_empty() { "They left no note.".to_owned() } else { format!("Their note:\n{note}") };
    format!(
        "The user has resolved review {id}, of your call {tool}({arguments}). Troupe did not run the call again. {said}"
    )
}
