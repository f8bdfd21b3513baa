//! The one way to a model, and the one policy for a request that fails. All agents on a node share its
//! limits and breakers. The requests themselves run in their callers' tasks.

mod attempt;
mod chain;
mod lane;
mod listing;
mod target;

use std::{collections::HashMap, sync::Arc};

use dashmap::DashMap;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{Semaphore, oneshot, watch};
use troupe_providers::Models;

pub(crate) use self::{
    chain::{LONGEST_RETRY_WAIT, complete},
    listing::{find_models, model_or_sole},
};
use self::{lane::Lane, listing::Listings};
use crate::supervision::{ChildSpec, Port};

/// Agents may name any model, so lanes that no request uses are dropped past this many.
const KEPT_LANES: usize = 256;

#[derive(Default)]
pub(crate) struct Gateway {
    port: Port<Admit>,
    pub(crate) models: Models,
    listings: Listings,
    /// By `Fact::Answered`'s key.
    answered: DashMap<String, bool>,
    /// Tells parked requests that a probe has ended or a breaker has closed.
    mended: watch::Sender<()>,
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
    lane: (String, String),
    reply: oneshot::Sender<(Arc<Semaphore>, Arc<Lane>)>,
}

#[derive(Default)]
struct Limits {
    /// Each provider's limit on concurrent requests, and its slots.
    providers: HashMap<String, (usize, Arc<Semaphore>)>,
    lanes: HashMap<(String, String), Arc<Lane>>,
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
        let lane = limits.lanes.entry(admit.lane).or_default().clone();
        if limits.lanes.len() > KEPT_LANES {
            limits.lanes.retain(|_, lane| Arc::strong_count(lane) > 1);
        }
        let _ = admit.reply.send((slots.1.clone(), lane));
        Ok(())
    }
}
