//! What waits for a person, and their answers. Each item is in its agent's journal, so the agent's node answers for it.

use std::time::Duration;

use futures_util::future::join_all;
use troupe_core::Agent;
use troupe_core::command::{self, BudgetCommand, Command};
use troupe_protocol::{
    CommandId, Refusal, RefusalKind,
    agent::Status,
    client::{Reply, Request},
    mail::Mode,
    oversight::{InboxItem, InboxKind, ItemId, NEEDS_KEY},
};

use super::{
    ClientApi,
    listing::{self, Listed},
    routing::{Asker, Replies},
    wait,
};
use crate::{api::slash, cluster::directory::Row};

/// The most items in one answer, and their bytes, so that it fits in a frame.
const LISTED: usize = 2_000;
const LISTED_BYTES: usize = troupe_protocol::limits::FRAME_BYTES / 8;
/// A family must stay stalled for this long, since the rows of other nodes lag.
const STALLED_FOR: Duration = Duration::from_millis(100);

impl Listed for InboxItem {
    const PLURAL: &str = "questions";

    fn request(agent: Option<String>, _: bool) -> Request {
        Request::UserInbox { agent }
    }

    fn is_in(row: &Row, _: bool) -> bool {
        !row.needs_you.is_empty()
    }

    fn of(agent: &Agent, _: bool) -> Vec<Self> {
        agent.user_inbox()
    }

    fn into_reply(mut items: Vec<Self>, replies: &Replies) -> Reply {
        let (all, mut bytes) = (items.len(), 0);
        items.sort_by_key(|item| item.since);
        items.truncate(LISTED);
        items.retain(|item| {
            bytes += item.text.len();
            bytes - item.text.len() < LISTED_BYTES
        });
        if items.len() < all {
            replies.remark(format!("only the oldest {} of {all} items are listed", items.len()));
        }
        Reply::UserInbox { items }
    }

    fn from_reply(reply: Reply) -> Option<Vec<Self>> {
        if let Reply::UserInbox { items } = reply { Some(items) } else { None }
    }
}

pub(super) async fn list(
    api: &ClientApi,
    asker: Asker<'_>,
    agent: Option<String>,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    match asker {
        Asker::Node => listing::list::<InboxItem>(api, asker, agent, false, replies).await,
        Asker::Client(_) => Ok(InboxItem::into_reply(gather(api, asker, agent, replies).await?, replies)),
    }
}

/// Of the whole cluster, or of an agent and its descendants.
pub(super) async fn gather(
    api: &ClientApi,
    asker: Asker<'_>,
    top: Option<String>,
    replies: &Replies,
) -> Result<Vec<InboxItem>, Refusal> {
    let (mut rows, mut answers) = (api.directory.in_memory(), Vec::new());
    match top {
        None => answers.push(listing::list::<InboxItem>(api, asker, None, false, replies).await?),
        Some(top) => {
            rows = api.directory.subtree(api.cluster.resolve(&top)?.id);
            let asked = rows.iter().filter(|row| !row.needs_you.is_empty());
            let asked = asked.map(|row| {
                api.ask_owner(row, Request::UserInbox { agent: Some(row.id.to_string()) }, replies)
            });
            answers.extend(join_all(asked).await.into_iter().flatten());
        }
    }
    let keys = rows
        .iter()
        .filter(|row| api.cluster.is_up(row.node) && row.status != Status::Deleted)
        .filter_map(|row| {
            Some(InboxItem {
                id: ItemId::Key.of(row.id),
                text: row.blocked_reason.as_ref()?.strip_prefix(NEEDS_KEY)?.to_owned(),
                agent: row.id,
                agent_name: row.name.clone(),
                kind: InboxKind::Key,
                options: Vec::new(),
                since: row.updated,
            })
        });
    Ok(answers.into_iter().filter_map(InboxItem::from_reply).flatten().chain(keys).collect())
}

pub(super) async fn until_stalled(
    api: &ClientApi,
    asker: Asker<'_>,
    top: &Row,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let is_stalled = || {
        let rows = api.directory.subtree(top.id);
        rows.iter().any(|row| !row.settled && !row.needs_you.is_empty())
            && rows.iter().all(|row| (row.settled || row.is_stalled) && !row.reporting)
    };
    loop {
        // Looked at no more often than this, so that a large family at work costs little.
        let mut changes = api.directory.changes();
        let was_stalled = is_stalled();
        tokio::time::sleep(STALLED_FOR).await;
        if !was_stalled {
            let _ = changes.changed().await;
            continue;
        }
        wait::until_user_mail_has_landed(api, top.id).await?;
        let mut items = gather(api, asker, Some(top.id.to_string()), replies).await?;
        items.retain(|item| item.kind.is_asked());
        if !items.is_empty() && is_stalled() {
            return Ok(InboxItem::into_reply(items, replies));
        }
    }
}

/// The item's agent.
pub(super) fn locate(api: &ClientApi, id: &str) -> Result<(Row, ItemId), Refusal> {
    let found = ItemId::parse(id).and_then(|(prefix, item)| {
        let fitting = api.directory.with_id_prefix(prefix).into_iter();
        Some((fitting.max_by_key(|row| row.needs_you.len())?, item))
    });
    found.ok_or_else(|| {
        RefusalKind::NotFound.because(format!("nothing has the id {id:?}. `troupe inbox` shows what waits."))
    })
}

pub(super) async fn answer_here(
    api: &ClientApi,
    row: &Row,
    command: CommandId,
    item: ItemId,
    text: String,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let name = &row.name;
    match item {
        ItemId::Ask(number) => {
            api.agents.get(row.id).act(move |step| step.answer(command, number, text)).await?
        }
        ItemId::Review(number) => {
            drop(super::reviews::resolve_here(api, row, command, number, text, replies).await?)
        }
        ItemId::Budget => {
            let line = format!("/budget {text}");
            let (tokens, cost) = (row.budget, row.max_cost);
            let raises_it = match command::parse(&line) {
                Ok(Command::Budget(BudgetCommand::Set(limit))) => {
                    tokens.is_some_and(|tokens| limit > tokens.limit.max(tokens.spent))
                }
                Ok(Command::Budget(BudgetCommand::SetCost(limit))) => {
                    cost.is_some_and(|cost| limit > cost.limit.max(cost.spent))
                }
                Ok(Command::Budget(BudgetCommand::Off)) => true,
                _ => false,
            };
            if !raises_it {
                let tokens = tokens.map(|tokens| {
                    format!("more tokens than {}, such as 500k; ", tokens.limit.max(tokens.spent))
                });
                let cost =
                    cost.map(|cost| format!("more than {}, such as '$20'; ", cost.limit.max(cost.spent)));
                let limits: String = tokens.into_iter().chain(cost).collect();
                return Err(RefusalKind::Usage.because(format!("answer with the new limit: {limits}or off")));
            }
            Box::pin(slash::run(
                api,
                Asker::Node,
                command,
                &row.id.to_string(),
                line,
                Default::default(),
                replies,
            ))
            .await?;
            super::send(
                api,
                command,
                &row.id.to_string(),
                "I have raised your budget. Go on.".to_owned(),
                Vec::new(),
                Mode::Auto,
                false,
            )
            .await?;
        }
        ItemId::Key => {
            let node = api.cluster.node_name(row.node);
            return Err(RefusalKind::Usage.because(format!("a key is never sent as an answer. Run `troupe login` on node {node}, and {name} goes on by itself.")));
        }
    }
    Ok(slash::say(format!("answered {name}")))
}
