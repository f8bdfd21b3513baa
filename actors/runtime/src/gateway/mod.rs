//! The one way to a model, and the one policy for a request that fails. All agents on a node share its
//! limits and breakers. The requests themselves run in their callers' tasks.

mod attempt;
mod chain;
mod credentials;
mod limiter;
mod listing;
mod spending;
mod target;
mod terms;

use std::{collections::HashMap, sync::Arc};

use dashmap::DashMap;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{Semaphore, oneshot, watch};
use troupe_protocol::{AgentId, Refusal, RefusalKind, models::Terms};
use troupe_providers::{Endpoint, Models, Proxies};

pub(crate) use self::{
    chain::{LONGEST_RETRY_WAIT, complete},
    listing::{find_models, model_or_sole},
};
use self::{
    credentials::Credentials, limiter::ModelLimiter, spending::Spending, target::Access, terms::Learned,
};
use crate::{
    node::Shared,
    settings::Providers,
    supervision::{ChildSpec, Port},
};

/// Agents may name any model, so limiters that no request uses are dropped past this many.
const KEPT_LIMITERS: usize = 256;

#[derive(Default)]
pub(crate) struct Gateway {
    port: Port<Admit>,
    pub(crate) servers: Servers,
    learned: Learned,
    spending: Spending,
    /// By `Fact::Answered`'s key.
    answered: DashMap<String, bool>,
    /// Tells parked requests that a probe has ended or a breaker has closed.
    mended: watch::Sender<()>,
}

/// What it takes to reach a server, with or without a node.
#[derive(Clone, Default)]
pub(crate) struct Servers {
    models: Models,
    credentials: Arc<Credentials>,
}

impl Servers {
    /// With a key that is still good.
    async fn signed(&self, access: &Access) -> Result<Endpoint, Refusal> {
        let mut endpoint = access.endpoint.clone();
        self.sign(access, &mut endpoint, false).await.map(|()| endpoint)
    }

    async fn sign(&self, access: &Access, endpoint: &mut Endpoint, is_refused: bool) -> Result<(), Refusal> {
        let provider = (&*access.providers, &access.choice.provider);
        Box::pin(self.credentials.sign(&self.models, provider, endpoint, is_refused)).await
    }
}

/// Refuses with what this node lacks to use the model.
pub(crate) async fn terms(
    node: &Shared,
    root: AgentId,
    model: &str,
    needs_price: bool,
) -> Result<Terms, Refusal> {
    Ok(terms::of(node, &Access::find(node, root, model).await?, needs_price).await.0)
}

/// For a family that has yet to start.
pub(crate) async fn check_price(
    node: &Shared,
    providers: Arc<Providers>,
    proxies: &Proxies,
    model: &str,
) -> Result<(), Refusal> {
    let (terms, _) = terms::of(node, &Access::new(providers, proxies, model)?, true).await;
    terms.price.map(drop).ok_or_else(|| no_price(model))
}

pub(crate) fn no_price(model: &str) -> Refusal {
    RefusalKind::Usage.because(format!(
        "a cost limit cannot hold for {model}, since its price is unknown. Set `price = {{ input = USD, output = USD }}` for it in config.toml, each for a million tokens, or limit tokens with --budget."
    ))
}

impl Gateway {
    pub(crate) fn spec(&self) -> ChildSpec {
        let port = self.port.clone();
        ChildSpec::actor("gateway", GatewayActor, move || port.clone())
    }
}

struct Admit {
    provider: String,
    limit: usize,
    /// The address and the model's id.
    limiter: (String, String),
    reply: oneshot::Sender<(Arc<Semaphore>, Arc<ModelLimiter>)>,
}

#[derive(Default)]
struct Limits {
    /// Each provider's limit on concurrent requests, and its slots.
    providers: HashMap<String, (usize, Arc<Semaphore>)>,
    limiters: HashMap<(String, String), Arc<ModelLimiter>>,
}

#[derive(Clone, Copy)]
struct GatewayActor;

impl Actor for GatewayActor {
    type Msg = Admit;
    type State = Limits;
    type Arguments = Port<Admit>;

    async fn pre_start(
        &self,
        myself: ActorRef<Admit>,
        port: Port<Admit>,
    ) -> Result<Limits, ActorProcessingErr> {
        port.open(myself);
        Ok(Limits::default())
    }

    async fn handle(
        &self,
        _: ActorRef<Admit>,
        admit: Admit,
        limits: &mut Limits,
    ) -> Result<(), ActorProcessingErr> {
        let fresh = || (admit.limit, Arc::new(Semaphore::new(admit.limit)));
        let slots = limits.providers.entry(admit.provider).or_insert_with(fresh);
        if slots.0 != admit.limit {
            *slots = fresh();
        }
        let limiter = limits.limiters.entry(admit.limiter).or_default().clone();
        if limits.limiters.len() > KEPT_LIMITERS {
            limits.limiters.retain(|_, limiter| Arc::strong_count(limiter) > 1);
        }
        let _ = admit.reply.send((slots.1.clone(), limiter));
        Ok(())
    }
}
