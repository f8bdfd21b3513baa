//! Listing and resolving reviews. Each is in its agent's journal, so the agent's node answers for it.

use troupe_core::Agent;
use troupe_protocol::{
    CommandId, Refusal, RefusalKind,
    agent::Status,
    client::{Reply, Request},
    tools::Review,
};

use super::{ClientApi, listing::Listed, routing::Replies};
use crate::cluster::directory::Row;

/// The most items in one answer, so that it fits in a frame.
const LISTED: usize = 2_000;

impl Listed for Review {
    const PLURAL: &str = "reviews";

    fn request(agent: Option<String>, all: bool) -> Request {
        Request::Reviews { agent, all }
    }

    fn is_in(row: &Row, all: bool) -> bool {
        row.open_reviews > 0 || (all && row.resolved_reviews > 0)
    }

    fn of(agent: &Agent, all: bool) -> Vec<Self> {
        agent.reviews().filter(|review| all || review.resolution.is_none()).collect()
    }

    fn into_reply(mut reviews: Vec<Self>, replies: &Replies) -> Reply {
        if reviews.len() > LISTED {
            replies.remark(format!("only {LISTED} of {} reviews are listed, open ones first", reviews.len()));
            reviews.sort_by_key(|review| (review.resolution.is_some(), review.opened));
            reviews.truncate(LISTED);
        }
        reviews.sort_by_key(|review| review.opened);
        Reply::Reviews { reviews }
    }

    fn from_reply(reply: Reply) -> Option<Vec<Self>> {
        if let Reply::Reviews { reviews } = reply { Some(reviews) } else { None }
    }
}

pub(super) async fn resolve_here(
    api: &ClientApi,
    row: &Row,
    command: CommandId,
    number: u64,
    note: String,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let review = api.agents.get(row.id).act(move |step| step.resolve_review(command, number, &note)).await?;
    if row.status == Status::Stopped {
        replies.remark(format!("{} is stopped, and hears of this once `troupe send` resumes it", row.name));
    }
    Ok(Reply::Reviews { reviews: vec![review] })
}

/// The review's agent, and its number there.
pub(super) fn locate(api: &ClientApi, id: &str) -> Result<(Row, u64), Refusal> {
    let found = Review::split_id(id.trim()).and_then(|(prefix, number)| {
        let fitting = api.directory.with_id_prefix(prefix).into_iter();
        Some((fitting.max_by_key(|row| row.open_reviews)?, number))
    });
    found.ok_or_else(|| {
        RefusalKind::NotFound
            .because(format!("there is no review {id:?}. `troupe review list` shows the open ones."))
    })
}
