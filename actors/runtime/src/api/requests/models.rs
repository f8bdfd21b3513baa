//! Listing the models that a client could start a root with.

use troupe_protocol::{Refusal, client::Reply};
use troupe_providers::Proxies;

use super::{
    ClientApi,
    routing::{Replies, Session},
};
use crate::services::gateway;

pub(super) async fn list(
    api: &ClientApi,
    session: &Session,
    query: &str,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    session.config.clone()?;
    let providers = api.settings.current().providers_for(&session.environment)?;
    if providers.config().providers().next().is_none() {
        // Fails with advice on how to configure a provider, if there is none.
        providers.spell_out(None, None)?;
    }
    let proxies = Proxies::from_environment(&session.environment);
    let (models, warnings) = gateway::find_models(&api.gateway.servers, &providers, &proxies, query).await;
    for text in warnings {
        replies.send(Reply::Remark { text }).await;
    }
    Ok(Reply::Models { models })
}
