//! The breakers of the tools that this node's agents call. All agents share the one for a tool's name.

use std::collections::HashMap;

use parking_lot::Mutex;
use troupe_core::breaker::{Breaker, Denial, Permit, State, Verdict};
use troupe_protocol::{AgentId, Refusal, RefusalKind};

use crate::{
    clock,
    node::Shared,
    telemetry::{Recovery, Target},
};

/// Past this many, those that are closed are forgotten.
const BREAKERS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Tools {
    breakers: Mutex<HashMap<String, Breaker>>,
    calls: Mutex<HashMap<CallKey, Held>>,
}

/// An agent, and the name that its kernel gave to one call.
type CallKey = (AgentId, String);

struct Held {
    tool: String,
    /// For the attempt under way.
    permit: Option<Permit>,
}

/// One call of a tool, through all its attempts.
pub(crate) struct ToolCall<'a> {
    node: &'a Shared,
    key: CallKey,
    pub(crate) tool: String,
}

/// Ends the call when dropped, so that an attempt which never reports cannot keep a probe's place.
pub(crate) struct Hold<'a>(ToolCall<'a>);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.settle(Verdict::Void);
        self.0.node.tools.calls.lock().remove(&self.0.key);
    }
}

impl<'a> ToolCall<'a> {
    pub(crate) fn hold(node: &'a Shared, key: CallKey, tool: String) -> Hold<'a> {
        node.tools.calls.lock().entry(key.clone()).or_insert(Held { tool: tool.clone(), permit: None });
        Hold(Self { node, key, tool })
    }

    pub(crate) fn find(node: &'a Shared, key: CallKey) -> Result<Self, Refusal> {
        let tool = node.tools.calls.lock().get(&key).map(|held| held.tool.clone());
        let tool = tool.ok_or_else(|| RefusalKind::NotFound.because("that tool call is not under way"))?;
        Ok(Self { node, key, tool })
    }

    pub(crate) fn admit(&self) -> Result<(), Denial> {
        self.settle(Verdict::Void);
        let policy = self.node.settings.current().breaker_policy();
        let permit = self.with_breaker(|breaker| breaker.admit(&policy, clock::now()))?;
        if let Some(held) = self.node.tools.calls.lock().get_mut(&self.key) {
            held.permit = Some(permit);
        }
        Ok(())
    }

    pub(crate) fn settle(&self, verdict: Verdict) {
        let permit = self.node.tools.calls.lock().get_mut(&self.key).and_then(|held| held.permit.take());
        if let Some(permit) = permit {
            let policy = self.node.settings.current().breaker_policy();
            self.with_breaker(|breaker| breaker.settle(permit, verdict, &policy, clock::now()));
        }
    }

    /// Whether the breaker will still be open after so many milliseconds.
    pub(crate) fn is_barred_for(&self, millis: u64) -> bool {
        let (policy, now) = (self.node.settings.current().breaker_policy(), clock::now());
        let until = self.with_breaker(|breaker| breaker.open_until(&policy, now));
        until.is_some_and(|until| until > now.plus_millis(millis))
    }

    pub(crate) fn record(&self, event: impl FnOnce(Target) -> Recovery) {
        self.node.telemetry.record(Some(self.key.0), event(Target::Tool(self.tool.clone())));
    }

    /// A change is logged under the lock, so that the log has changes in their order.
    fn with_breaker<T>(&self, change: impl FnOnce(&mut Breaker) -> T) -> T {
        let mut breakers = self.node.tools.breakers.lock();
        if breakers.len() >= BREAKERS && !breakers.contains_key(&self.tool) {
            breakers.retain(|_, breaker| breaker.state() != State::Closed);
        }
        let breaker = breakers.entry(self.tool.clone()).or_default();
        let before = breaker.state();
        let result = change(breaker);
        let state = breaker.state();
        if state != before {
            self.record(|target| Recovery::Breaker { target, state });
        }
        result
    }
}
