//! Model requests outside the conversation, such as queries and summaries. Each waits for its share if the
//! agent is under a budget, and is charged to the agent however it ends.

use std::sync::Arc;

use troupe_core::{Agent, BYTES_PER_TOKEN, Claim, Step};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::AgentSpec,
    budget::Meter,
    conversation::{Message, ModelReply, Usage},
    peer::Progress,
};

use crate::{models, node::Shared};

/// Set aside for the reply, or a thousand short queries at once would all fit any budget.
const REPLY_TOKENS: u64 = 1_000;

/// Gives its share back when it is dropped, which covers a request that is cancelled.
struct Ticket {
    node: Arc<Shared>,
    agent: AgentId,
    number: u64,
    is_cost_known: bool,
}

/// One request with no tools. `set_blocked` hears why it is held up, or that it no longer is.
pub(crate) async fn ask(
    node: &Arc<Shared>,
    agent: &AgentSpec,
    model: String,
    text: String,
    set_blocked: impl FnMut(Option<String>) + Send,
) -> Result<ModelReply, Refusal> {
    send(node, agent, model, text, None, set_blocked).await
}

/// As [`ask`], for a caller that would sooner do without than wait out an outage.
pub(crate) async fn ask_unparked(
    node: &Arc<Shared>,
    agent: &AgentSpec,
    model: String,
    text: String,
    set_blocked: impl FnMut(Option<String>) + Send,
) -> Result<ModelReply, Refusal> {
    // It counts as having used up its time in the queue.
    send(node, agent, model, text, Some(u64::MAX), set_blocked).await
}

async fn send(
    node: &Arc<Shared>,
    agent: &AgentSpec,
    model: String,
    text: String,
    parked_millis: Option<u64>,
    mut set_blocked: impl FnMut(Option<String>) + Send,
) -> Result<ModelReply, Refusal> {
    let input = text.len() as u64 / BYTES_PER_TOKEN;
    let reply_allowance = node.agent(agent.id).read(|agent| agent.reply_allowance()).await?;
    let mut tickets = Vec::from_iter(claim(node, agent.id, Meter::Tokens, input + REPLY_TOKENS).await?);
    if let Some(allowance) = reply_allowance {
        let terms = Box::pin(models::terms(node, agent, &model, true)).await.unwrap_or_default();
        let estimate = terms.worst_cost(input, allowance).billionths();
        tickets.extend(claim(node, agent.id, Meter::Cost, estimate).await?);
    }
    tickets.iter_mut().for_each(|ticket| ticket.is_cost_known = false);
    let charge = |usage: Usage| {
        node.agent(agent.id).act(move |step| {
            step.charge(usage);
            Ok(())
        })
    };
    let progress = |progress| match progress {
        Progress::Wasted(usage) => drop(charge(usage)),
        Progress::BlockedReason(blocked_reason) => set_blocked(blocked_reason),
        Progress::Delta(_) | Progress::Parked(_) => {}
    };
    let mut request = models::completion(agent, model, None, vec![Arc::new(Message::User { text })].into());
    (request.parked_millis, request.reply_allowance) = (parked_millis, reply_allowance);
    let reply = models::complete(node, &request, progress).await;
    tickets.iter_mut().for_each(|ticket| ticket.is_cost_known = true);
    let reply = reply?;
    charge(reply.usage).await.map(|()| reply)
}

async fn claim(
    node: &Arc<Shared>,
    agent: AgentId,
    meter: Meter,
    amount: u64,
) -> Result<Option<Ticket>, Refusal> {
    let owner = node.clone();
    // Made in the step, so that a caller who leaves just then still gives it back.
    let claim = move |step: &mut Step<'_>| {
        Ok(step.claim(meter, amount)?.map(|number| Ticket {
            node: owner,
            agent,
            number,
            is_cost_known: true,
        }))
    };
    let Some(ticket) = node.agent(agent).act(claim).await? else { return Ok(None) };
    let number = ticket.number;
    let decided =
        move |agent: &Agent| Some(agent.claim(meter, number)).filter(|claim| *claim != Claim::Waiting);
    match node.agent(agent).until(decided).await? {
        Claim::Refused(reason) => Err(RefusalKind::Limit.because(reason)),
        Claim::Funded | Claim::Waiting => Ok(Some(ticket)),
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (number, forfeit) = (self.number, !self.is_cost_known);
        drop(self.node.agent(self.agent).act(move |step| {
            step.unclaim(number, forfeit);
            Ok(())
        }));
    }
}
