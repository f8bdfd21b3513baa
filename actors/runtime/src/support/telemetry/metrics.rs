//! The node's Prometheus metrics. Counters rise as things happen, and gauges are read at each scrape.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;
use prometheus::{
    CounterVec, Gauge, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder, core::Collector,
};
use troupe_config::FaultClass;
use troupe_core::{Event, breaker::State};
use troupe_protocol::{
    RELEASE,
    agent::{KernelState, Status, Summary},
    conversation::{CellStatus, Usage},
    mail::Body,
};
use troupe_providers::FaultKind;

use super::recovery::{Recovery, Target};
use crate::support::clock;

/// Models name their tools and their children's models, so each kind of name has a limit.
const NAMES_PER_KIND: usize = 100;
const NAME_CHARS: usize = 100;
/// Stands for every name past the limit.
const OTHER: &str = "other";
const REQUEST_SECONDS: [f64; 11] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

pub(super) struct Metrics {
    registry: Registry,
    models: Names,
    tools: Names,
    parts: Names,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    retries: IntCounterVec,
    breakers: IntGaugeVec,
    fallbacks: IntCounterVec,
    degrades: IntCounterVec,
    restarts: IntCounterVec,
    restores: IntCounter,
    dropped_lines: IntCounter,
    mail_sent: IntCounter,
    mail_delivered: IntCounter,
    cells: IntCounterVec,
    kernel_starts: IntCounter,
    /// Held through a scrape, so that none sees another's half-made count.
    census: Mutex<Census>,
}

struct Census {
    agents: IntGaugeVec,
    kernels: IntGaugeVec,
    mail_waiting: IntGaugeVec,
    blocked: IntGaugeVec,
    open_reviews: IntGaugeVec,
    peers: IntGaugeVec,
    quorum: IntGaugeVec,
    standby_lag: Gauge,
}

/// What the gauges are read from.
#[derive(Default)]
pub(crate) struct NodeState<'a> {
    pub(crate) agents: Vec<&'a Summary>,
    /// How many more are shelved, and how many of those have a kernel asleep.
    pub(crate) shelved: [(Status, i64); 3],
    pub(crate) shelved_kernels: i64,
    /// Each one's name, and whether it is up.
    pub(crate) peers: Vec<(String, bool)>,
    pub(crate) has_quorum: bool,
}

#[derive(Default)]
struct Names(Mutex<HashSet<String>>);

impl Names {
    fn label(&self, name: &str) -> String {
        let name: String = name.chars().filter(|c| !c.is_control()).take(NAME_CHARS).collect();
        let mut known = self.0.lock();
        if known.len() < NAMES_PER_KIND {
            known.insert(name.clone());
        }
        if known.contains(&name) { name } else { OTHER.to_owned() }
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<C>) -> C {
    let registered = metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    registered.expect("the metrics' names are constants, valid and distinct")
}

impl Metrics {
    pub(super) fn new() -> Self {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("troupe");
        let counter = |name, help| register(&registry, IntCounter::with_opts(opts(name, help)));
        let counters =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauges =
            |name, help, labels: &[&str]| register(&registry, IntGaugeVec::new(opts(name, help), labels));
        gauges("build_info", "The node's release.", &["version"]).with_label_values(&[RELEASE]).set(1);
        let seconds = HistogramOpts::from(opts("model_request_seconds", "How long each attempt took."));
        let cost = opts("cost_dollars_total", "The cost of requests whose price is known.");
        Self {
            models: Names::default(),
            tools: Names::default(),
            parts: Names::default(),
            requests: counters("model_requests_total", "Attempts at model requests.", &["model", "outcome"]),
            request_seconds: register(
                &registry,
                HistogramVec::new(seconds.buckets(REQUEST_SECONDS.into()), &["model"]),
            ),
            tokens: counters("tokens_total", "Tokens. Input includes the cached ones.", &["model", "type"]),
            cost: register(&registry, CounterVec::new(cost, &["model"])),
            retries: counters(
                "retries_total",
                "Failed attempts that were retried.",
                &["kind", "name", "fault"],
            ),
            breakers: gauges("breaker_state", "0 closed, 1 half open, 2 open.", &["kind", "name"]),
            fallbacks: counters("fallbacks_total", "Requests passed to the fallback model.", &["model"]),
            degrades: counters(
                "degrades_total",
                "Parked requests and degraded calls.",
                &["kind", "name", "source"],
            ),
            restarts: counters("restarts_total", "Restarts after a crash.", &["part"]),
            restores: counter("restores_total", "Kernels that started from saved variables."),
            dropped_lines: counter(
                "recovery_log_dropped_total",
                "Lines that the recovery log had no room for.",
            ),
            mail_sent: counter("mail_sent_total", "Messages sent by this node's agents and users."),
            mail_delivered: counter(
                "mail_delivered_total",
                "Tasks, messages and notices that entered a context.",
            ),
            cells: counters("cells_total", "Cells and tool calls that have ended.", &["status"]),
            kernel_starts: counter("kernel_starts_total", "Kernels started."),
            census: Mutex::new(Census {
                agents: gauges("agents", "This node's agents.", &["status"]),
                kernels: gauges("kernels", "Their kernels.", &["state"]),
                mail_waiting: gauges("mail_waiting", "Messages in their inboxes.", &[]),
                blocked: gauges("agents_blocked", "Those that cannot go on for now.", &[]),
                open_reviews: gauges("reviews_open", "Their calls that wait for a person.", &[]),
                peers: gauges("peer_up", "1 if this node has a route to the peer.", &["peer"]),
                quorum: gauges("quorum", "1 if this node reaches most voters.", &[]),
                standby_lag: register(
                    &registry,
                    Gauge::with_opts(opts("standby_lag_seconds", "The longest lag of a standby's copy.")),
                ),
            }),
            registry,
        }
    }

    pub(super) fn count_request(
        &self,
        model: &str,
        outcome: Result<(), FaultKind>,
        usage: Usage,
        took: Duration,
    ) {
        let model = &*self.models.label(model);
        self.requests.with_label_values(&[model, outcome.map_or_else(fault_label, |()| "ok")]).inc();
        self.request_seconds.with_label_values(&[model]).observe(took.as_secs_f64());
        for (kind, tokens) in [
            ("input", usage.input),
            ("output", usage.output),
            ("cache_read", usage.cache_read),
            ("cache_write", usage.cache_write),
        ] {
            self.tokens.with_label_values(&[model, kind]).inc_by(tokens);
        }
        if let Some(cost) = usage.cost {
            self.cost.with_label_values(&[model]).inc_by(cost.into());
        }
        // A breaker starts closed and reports only changes, so create its metric here.
        self.breakers.with_label_values(&["model", model]);
    }

    pub(super) fn count_recovery(&self, event: &Recovery) {
        match event {
            Recovery::Retry { target, fault, .. } => {
                let (kind, name) = self.labels(target);
                self.retries.with_label_values(&[kind, &name, FaultClass::as_str(*fault)]).inc();
            }
            Recovery::Breaker { target, state } => {
                let (kind, name) = self.labels(target);
                self.breakers.with_label_values(&[kind, &name]).set(match state {
                    State::Closed => 0,
                    State::HalfOpen => 1,
                    State::Open => 2,
                });
            }
            Recovery::Fallback { from, .. } => {
                self.fallbacks.with_label_values(&[self.models.label(from)]).inc();
            }
            Recovery::Degrade { target, source, .. } => {
                let (kind, name) = self.labels(target);
                self.degrades.with_label_values(&[kind, &name, source]).inc();
            }
            Recovery::Restart { part, .. } => {
                self.restarts.with_label_values(&[self.parts.label(part)]).inc();
            }
            Recovery::Restore(_) => self.restores.inc(),
        }
    }

    pub(super) fn count_step(&self, events: &[Event]) {
        for event in events {
            match event {
                Event::Posted { envelope, .. } if matches!(envelope.body, Body::Letter { .. }) => {
                    self.mail_sent.inc();
                }
                Event::Heard { .. } => self.mail_delivered.inc(),
                Event::CallClosed { result, .. } | Event::ExecEnded { result, .. } => {
                    self.cells.with_label_values(&[cell_label(result.status)]).inc();
                }
                _ => {}
            }
        }
    }

    pub(super) fn count_kernel_start(&self) {
        self.kernel_starts.inc();
    }

    pub(super) fn count_dropped_line(&self) {
        self.dropped_lines.inc();
    }

    /// Everything in Prometheus's text format, with the gauges as they are now.
    pub(super) fn render(
        &self,
        NodeState { agents, shelved, shelved_kernels, peers, has_quorum }: &NodeState<'_>,
    ) -> prometheus::Result<String> {
        let census = self.census.lock();
        let count = |test: &dyn Fn(&Summary) -> bool| agents.iter().filter(|row| test(row)).count() as i64;
        for (label, status) in [
            ("queued", Status::Queued),
            ("running", Status::Running),
            ("idle", Status::Idle),
            ("failed", Status::Failed),
            ("stopped", Status::Stopped),
        ] {
            census.agents.with_label_values(&[label]).set(count(&|row| row.status == status));
        }
        for (label, state) in [("live", KernelState::Live), ("asleep", KernelState::Asleep)] {
            census.kernels.with_label_values(&[label]).set(count(&|row| row.kernel == state));
        }
        shelved
            .iter()
            .for_each(|(status, count)| census.agents.with_label_values(&[status.as_str()]).add(*count));
        census.kernels.with_label_values(&["asleep"]).add(*shelved_kernels);
        for (gauge, value) in [
            (&census.mail_waiting, agents.iter().map(|row| row.waiting as i64).sum()),
            (&census.open_reviews, agents.iter().map(|row| row.open_reviews as i64).sum()),
            (&census.blocked, count(&|row| row.blocked_reason.is_some())),
            (&census.quorum, i64::from(*has_quorum)),
        ] {
            gauge.with_label_values::<&str>(&[]).set(value);
        }
        census.peers.reset();
        peers.iter().for_each(|(name, is_up)| census.peers.with_label_values(&[name]).set(i64::from(*is_up)));
        let lag = agents
            .iter()
            .filter_map(|row| row.behind_since)
            .min()
            .map_or(0, |since| clock::now().millis_since(since));
        census.standby_lag.set(Duration::from_millis(lag).as_secs_f64());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    fn labels(&self, target: &Target) -> (&'static str, String) {
        let (kind, name) = target.parts();
        let names = if matches!(target, Target::Model(_)) { &self.models } else { &self.tools };
        (kind, names.label(name))
    }
}

fn fault_label(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::Timeout => "timeout",
        FaultKind::RateLimit => "rate_limit",
        FaultKind::Unavailable => "service_unavailable",
        FaultKind::BrokenStream => "broken_stream",
        FaultKind::Garbled => "garbled",
        FaultKind::NoAnswer => "no_answer",
        FaultKind::Refused => "refused",
        FaultKind::Key => "key",
        FaultKind::Quota => "quota",
        FaultKind::UnknownModel => "unknown_model",
        FaultKind::Overflow => "overflow",
        FaultKind::NotTheApi => "not_the_api",
        FaultKind::Unreachable => "unreachable",
        FaultKind::TooLarge => "too_large",
        FaultKind::Rejected => "rejected",
    }
}

fn cell_label(status: CellStatus) -> &'static str {
    match status {
        CellStatus::Ok => "ok",
        CellStatus::Error => "error",
        CellStatus::Interrupted => "interrupted",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_breaker(metrics: &Metrics, tool: &str) {
        metrics.count_recovery(&Recovery::Breaker { target: Target::Tool(tool.into()), state: State::Open });
    }

    #[test]
    fn a_name_stays_inside_its_label() {
        let metrics = Metrics::new();
        open_breaker(&metrics, "a\"} 1\nb\\é");
        let expected = r#"troupe_breaker_state{kind="tool",name="a\"} 1b\\é"} 2"#;
        assert!(metrics.render(&NodeState::default()).unwrap().lines().any(|line| line == expected));
    }

    #[test]
    fn names_past_the_limit_share_a_label_and_nodes_share_nothing() {
        let (metrics, neighbour) = (Metrics::new(), Metrics::new());
        (0..500).for_each(|number| open_breaker(&metrics, &format!("tool-{number}")));
        let series = |metrics: &Metrics| {
            metrics.render(&NodeState::default()).unwrap().matches("troupe_breaker_state{").count()
        };
        assert_eq!((series(&metrics), series(&neighbour)), (NAMES_PER_KIND + 1, 0));
    }
}
