//! The `goal` module's calls.

use troupe_core::Step;
use troupe_protocol::{Refusal, goals::GoalReport};

use super::Caller;
use crate::{agents::AgentError, support::clock};

impl Caller<'_> {
    /// Each call answers with the goal as `act` has left it.
    pub(super) async fn goal(
        self,
        act: impl FnOnce(&mut Step<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<GoalReport, AgentError> {
        self.agent().act_then(act, |agent, ()| agent.goal_report(clock::now())).await
    }
}
