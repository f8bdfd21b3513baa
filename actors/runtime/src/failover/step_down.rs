//! A node's return after its agents were taken over. It gives them up, and keeps their files for the user.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use troupe_core::Profile;
use troupe_kernel::Folder;
use troupe_protocol::{NodeId, Refusal, agent::Workspace};

use super::{
    new_owner,
    replication::{self, ReplicationGroup},
};
use crate::{
    agents, clock,
    files::{self, Scratch, blocking},
    moves::{LEFT_BEHIND, folder_epoch},
    node::Shared,
};

/// Beside the session folders, so that keeping a workspace is a rename.
fn folder(node: &Shared) -> PathBuf {
    node.session_root().join("unreplicated")
}

/// Has each lost agent's worker see itself off. Returns whether all are gone.
pub(super) async fn give_up(node: &Arc<Shared>, replication: &ReplicationGroup) -> Result<bool, Refusal> {
    let mut lost = replication::stored_here(node, replication).await?;
    lost.retain(|&id| new_owner(node, replication.root, id, node.id).is_some());
    for &id in &lost {
        match node.agents.damage(id) {
            Some(_) => agents::drop_damaged(node, id).await?,
            None => agents::rouse(node, id),
        }
    }
    Ok(lost.is_empty())
}

/// No one knows what the last cell changed after the last copy, so the whole workspace is kept.
pub(crate) async fn keep_workspace(node: &Arc<Shared>, profile: &Profile, epoch: u64, new_owner: NodeId) {
    let spec = &profile.spec;
    let (own, kept) = (
        Path::new(&profile.session_dir).join("workspace"),
        folder(node).join(format!("{}.{epoch}", spec.id)),
    );
    let place = match &spec.workspace {
        // Its parent's note covers the folder that they share.
        Workspace::Folder(_) if spec.parent.is_some() => return,
        Workspace::Folder(folder) => PathBuf::from(folder),
        _ if own.exists() || kept.exists() => kept.clone(),
        _ => return,
    };
    let text = format!(
        "{} went on on node {} while node {} was away. Changes that were not copied in time are still in {} on {2}.",
        spec.name,
        node.node_name(new_owner),
        node.name,
        place.display()
    );
    tracing::warn!("{text}");
    let (note, parent) = (text.clone(), folder(node));
    let keep = blocking(move || {
        files::create_private_dir(&parent)?;
        if own.exists() {
            files::move_durably(&own, &kept)?;
        }
        files::write_durably(&kept.with_extension(format!("{epoch}.txt")), note.as_bytes())
    });
    if let Err(error) = keep.await {
        tracing::error!("cannot keep the workspace of {}: {error}", spec.name);
    }
    let agent = spec.id;
    drop(node.user_outbox().act(move |user_outbox| {
        user_outbox.leave_note(agent, text);
        Ok(())
    }));
}

/// A child that was on its way when its parent was taken over is born here, to share a workspace that has since
/// been put aside. It gets a copy, since the user may delete the one that is kept. Whatever uses the folder
/// asks first, because a crash may come between the birth and the copy.
pub(crate) async fn restore_shared_folder(node: &Shared, profile: &Profile) {
    let spec = &profile.spec;
    let (true, Workspace::Folder(shared)) = (spec.replicated, &spec.workspace) else { return };
    let (sessions, aside) = (node.session_root(), folder(node));
    let Some(session) = Path::new(shared).ancestors().find(|path| path.parent() == Some(&sessions)) else {
        return;
    };
    let session = session.to_owned();
    let restore = blocking(move || {
        let workspace = session.join("workspace");
        let Some(kept) = (!workspace.exists()).then(|| kept_of(&aside, &session)).flatten() else {
            return Ok(());
        };
        let copy = Scratch(session.join(format!("{:x}.partial", clock::random_id())));
        files::create_private_dir(&session)?;
        Folder::open(&session)?.create(LEFT_BEHIND)?;
        files::copy_folder(&kept, &copy.0)?;
        files::make_durable(&copy.0)?;
        // A sibling may have been quicker.
        files::move_durably(&copy.0, &workspace)
            .or_else(|error| workspace.exists().then_some(()).ok_or(error))
    });
    if let Err(error) = restore.await {
        tracing::error!("cannot give {} the folder that it shares with its parent: {error}", spec.name);
    }
}

/// A session is named for the epoch that it began in, and its kept workspace for the one that it ended in.
fn kept_of(aside: &Path, session: &Path) -> Option<PathBuf> {
    let began = folder_epoch(session)?;
    files::entries(aside)
        .filter(|path| path.file_stem() == session.file_stem() && folder_epoch(path) >= Some(began))
        .min_by_key(|path| folder_epoch(path))
}

/// What `troupe status` tells the user, until they delete the notes.
pub(crate) fn unreplicated(node: &Shared) -> Vec<String> {
    let told = |path: PathBuf| {
        Some(format!("{} Delete {} once you have looked.", fs::read_to_string(&path).ok()?, path.display()))
    };
    files::entries(&folder(node))
        .filter(|path| path.extension().is_some_and(|extension| extension == "txt"))
        .filter_map(told)
        .collect()
}
