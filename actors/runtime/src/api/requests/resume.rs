//! Bringing an agent up to date with the shell that continues it.

use std::path::Path;

use troupe_protocol::{Refusal, agent::Workspace, client::Reply};

use super::{
    ClientApi,
    routing::{Replies, Session},
};
use crate::cluster::directory::Row;

pub(super) async fn resume(
    api: &ClientApi,
    session: &Session,
    row: &Row,
    cwd: &str,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let family = api.directory.subtree(row.root);
    let here: Vec<&Row> =
        family.iter().filter(|member| member.node == api.cluster.id && member.is_born()).collect();
    // The environment is never sent to peers, so agents on other nodes keep using those nodes' environments.
    if !here.is_empty() {
        api.environments.renew(row.root, &session.environment).await?;
    }
    let is_gone = |folder: &str| Path::new(folder).try_exists().is_ok_and(|exists| !exists);
    if row.node == api.cluster.id
        && is_gone(&row.cwd)
        && Path::new(cwd).is_absolute()
        && Path::new(cwd).is_dir()
    {
        let profile = api.agents.profile(row.id).await?;
        let is_users =
            matches!(profile.spec.workspace, Workspace::Folder(_)) && profile.workspace_top().is_none();
        if is_users && is_gone(&profile.cwd) {
            for member in here.iter().filter(|member| Path::new(&member.cwd).starts_with(&profile.cwd)) {
                let cwd = cwd.to_owned();
                api.agents.get(member.id).act(move |step| step.change_folder(cwd)).await?;
            }
            replies.remark(format!("{} no longer exists, so {} goes on in {cwd}", profile.cwd, row.name));
        }
    }
    Ok(api.agent_reply(&*api.cluster.row(row.id)?))
}
