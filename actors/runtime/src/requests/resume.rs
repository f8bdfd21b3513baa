//! Bringing an agent up to date with the shell that continues it.

use std::{path::Path, sync::Arc};

use troupe_protocol::{Refusal, agent::Workspace, client::Reply};

use super::{Replies, Session};
use crate::{directory::Row, node::Shared};

pub(super) async fn resume(
    node: &Arc<Shared>,
    session: &Session,
    row: &Row,
    cwd: &str,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let family = node.directory.subtree(row.root);
    let here: Vec<&Row> =
        family.iter().filter(|member| member.node == node.id && member.version > 0).collect();
    // No environment travels, so the members on other nodes keep those nodes' own.
    if !here.is_empty() {
        node.families.renew(row.root, &session.environment, &node.settings.current()).await?;
    }
    let is_gone = |folder: &str| Path::new(folder).try_exists().is_ok_and(|exists| !exists);
    if row.node == node.id && is_gone(&row.cwd) && Path::new(cwd).is_absolute() && Path::new(cwd).is_dir() {
        let profile = node.profile(row.id).await?;
        let is_users =
            matches!(profile.spec.workspace, Workspace::Folder(_)) && profile.workspace_top().is_none();
        if is_users && is_gone(&profile.cwd) {
            for member in here.iter().filter(|member| Path::new(&member.cwd).starts_with(&profile.cwd)) {
                let cwd = cwd.to_owned();
                node.agent(member.id).act(move |step| step.change_folder(cwd)).await?;
            }
            replies.remark(format!("{} no longer exists, so {} goes on in {cwd}", profile.cwd, row.name));
        }
    }
    Ok(Reply::Agent { agent: Box::new(node.describe(&*node.row(row.id)?)) })
}
