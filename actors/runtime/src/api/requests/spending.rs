//! What the cluster has spent since some time. Each node reads its own agents' records.

use futures_util::{StreamExt, stream};
use troupe_protocol::{
    Timestamp,
    agent::Status,
    client::{Reply, Request},
    conversation::Usage,
};

use super::{
    ClientApi, listing,
    routing::{Asker, Replies},
};

pub(super) async fn spending(
    api: &ClientApi,
    asker: Asker<'_>,
    since: Timestamp,
    replies: &Replies,
) -> Reply {
    let mut usage = Usage::default();
    if let Asker::Client(_) = asker {
        for reply in listing::ask_all(api, Request::Spending { since }, replies).await {
            if let Reply::Spending { usage: part } = reply {
                usage += part;
            }
        }
        return Reply::Spending { usage };
    }
    match api.journal.spent_by_deleted(since).await {
        Ok(part) => usage += part,
        Err(error) => replies.remark(format!("deleted agents are left out: {error}")),
    }
    let mut rows = api.directory.scan(since).flat_map(stream::iter);
    while let Some(row) = rows.next().await {
        if row.node != api.cluster.id || row.status == Status::Deleted {
            continue;
        }
        if row.created >= since {
            usage += row.usage;
        } else {
            match api.journal.spent_since(row.id, since).await {
                Ok(part) => usage += part,
                Err(error) => replies.remark(format!("{} is left out: {error}", row.name)),
            }
        }
    }
    Reply::Spending { usage }
}
