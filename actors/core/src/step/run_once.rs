//! Named pieces of work that run once, which Python calls steps.

use troupe_protocol::{
    Refusal, RefusalKind,
    tools::{StepResult, StepStart},
};

use super::{Step, reviews::shortened};
use crate::Event;

const STEPS: usize = 100_000;
const STEP_KEY_BYTES: usize = 512;
/// Results are counted as base64, so these allow 1 MiB for one and 48 MiB for all.
const STEP_RESULT_BYTES: usize = (1024 * 1024usize).div_ceil(3) * 4;
const ALL_STEP_RESULTS_BYTES: usize = 64 * 1024 * 1024;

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
}

fn check_key(key: &str) -> Result<(), Refusal> {
    if key.trim().is_empty() || key.len() > STEP_KEY_BYTES {
        return Err(
            RefusalKind::Usage.because(format!("a step's key must be text of 1 to {STEP_KEY_BYTES} bytes"))
        );
    }
    Ok(())
}
