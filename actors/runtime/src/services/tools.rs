//! The breakers of the tools that this node's agents call. All agents share the one for a tool's name.

use std::collections::HashMap;

use tokio::sync::oneshot;
use troupe_core::breaker::{Breaker, Denial, Permit, State, Verdict};
use troupe_protocol::{AgentId, Refusal, RefusalKind, Timestamp};

use crate::support::{
    clock,
    settings::Settings,
    supervision::{ChildSpec, Handler, Port},
    telemetry::{Recovery, Target, Telemetry},
};

/// Past this many, those that are closed are forgotten.
const BREAKERS: usize = 10_000;

#[derive(Clone, Default)]
pub(crate) struct Tools(Port<Message>);

/// An agent, and the name that its kernel gave to one call.
type CallKey = (AgentId, String);

enum Message {
    Begin(CallKey, String),
    End(CallKey),
    Name(CallKey, oneshot::Sender<Option<String>>),
    Admit(CallKey, oneshot::Sender<Result<(), Denial>>),
    Settle(CallKey, Verdict, oneshot::Sender<Option<Timestamp>>),
}

/// One call of a tool, through all its attempts.
pub(crate) struct ToolCall<'a> {
    tools: &'a Tools,
    key: CallKey,
    pub(crate) tool: String,
}

/// Ends the call on drop, so that an attempt which never reports cannot hold a breaker's probe slot.
pub(crate) struct Hold<'a>(&'a Tools, CallKey);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.0.cast(Message::End(self.1.clone()));
    }
}

impl Tools {
    pub(crate) fn spec(&self, settings: Settings, telemetry: Telemetry) -> ChildSpec {
        ChildSpec::handler("tool breakers", &self.0, move |_| Breakers {
            settings: settings.clone(),
            telemetry: telemetry.clone(),
            by_tool: HashMap::new(),
            calls: HashMap::new(),
        })
    }

    pub(crate) fn hold(&self, key: CallKey, tool: String) -> Hold<'_> {
        self.0.cast(Message::Begin(key.clone(), tool));
        Hold(self, key)
    }

    pub(crate) async fn find(&self, key: CallKey) -> Result<ToolCall<'_>, Refusal> {
        let tool = self.0.ask(|reply| Message::Name(key.clone(), reply)).await;
        let tool = tool.ok_or_else(|| RefusalKind::NotFound.because("that tool call is not under way"))?;
        Ok(ToolCall { tools: self, key, tool })
    }
}

impl ToolCall<'_> {
    pub(crate) async fn admit(&self) -> Result<(), Denial> {
        self.tools.0.ask(|reply| Message::Admit(self.key.clone(), reply)).await
    }

    /// Returns the time until which the breaker is open, if it is open.
    pub(crate) async fn settle(&self, verdict: Verdict) -> Option<Timestamp> {
        self.tools.0.ask(|reply| Message::Settle(self.key.clone(), verdict, reply)).await
    }
}

struct Breakers {
    settings: Settings,
    telemetry: Telemetry,
    by_tool: HashMap<String, Breaker>,
    /// Each call's tool, and the permit of its attempt under way.
    calls: HashMap<CallKey, (String, Option<Permit>)>,
}

impl Handler for Breakers {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        let (policy, now) = (self.settings.current().breaker_policy(), clock::now());
        let settle = |verdict| {
            move |breaker: &mut Breaker, permit: &mut Option<Permit>| {
                permit.take().into_iter().for_each(|permit| breaker.settle(permit, verdict, &policy, now));
                breaker.open_until(&policy, now)
            }
        };
        match message {
            Message::Begin(key, tool) => drop(self.calls.entry(key).or_insert((tool, None))),
            Message::End(key) => {
                self.change(&key, settle(Verdict::Void));
                self.calls.remove(&key);
            }
            Message::Name(key, reply) => drop(reply.send(self.calls.get(&key).map(|(tool, _)| tool.clone()))),
            Message::Admit(key, reply) => {
                self.change(&key, settle(Verdict::Void));
                let admitted = self.change(&key, |breaker, held| {
                    breaker.admit(&policy, now).map(|permit| *held = Some(permit))
                });
                let _ = reply.send(admitted.unwrap_or(Ok(())));
            }
            Message::Settle(key, verdict, reply) => {
                let _ = reply.send(self.change(&key, settle(verdict)).flatten());
            }
        }
    }
}

impl Breakers {
    /// Changes the breaker of a call's tool, and logs what that did to its state. None if the call has ended.
    fn change<T>(
        &mut self,
        key: &CallKey,
        change: impl FnOnce(&mut Breaker, &mut Option<Permit>) -> T,
    ) -> Option<T> {
        let (tool, permit) = self.calls.get_mut(key)?;
        if self.by_tool.len() >= BREAKERS && !self.by_tool.contains_key(tool) {
            self.by_tool.retain(|_, breaker| breaker.state() != State::Closed);
        }
        let breaker = self.by_tool.entry(tool.clone()).or_default();
        let before = breaker.state();
        let result = change(breaker, permit);
        if breaker.state() != before {
            self.telemetry.record(
                Some(key.0),
                Recovery::Breaker { target: Target::Tool(tool.clone()), state: breaker.state() },
            );
        }
        Some(result)
    }
}
