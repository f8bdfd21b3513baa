//! A node's return after its agents were taken over. It gives them up, and keeps their files for the user.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use troupe_core::Profile;
use troupe_protocol::{NodeId, Refusal, agent::Workspace};

use super::{
    heir,
    ward::{self, Ward},
};
use crate::{
    agents,
    files::{self, blocking},
    node::Shared,
};

/// Beside the session folders, so that keeping a workspace is a rename.
fn folder(node: &Shared) -> PathBuf {
    node.session_root().join("unreplicated")
}

/// Has each lost agent's worker see itself off. Returns whether all are gone.
pub(super) async fn give_up(node: &Arc<Shared>, ward: &Ward) -> Result<bool, Refusal> {
    let mut lost = ward::stored_here(node, ward).await?;
    lost.retain(|&id| heir(node, ward.root, id, node.id).is_some());
    for &id in &lost {
        match node.agents.damage(id) {
            Some(_) => agents::drop_damaged(node, id).await?,
            None => agents::rouse(node, id),
        }
    }
    Ok(lost.is_empty())
}

/// No one knows what the last cell changed after the last copy, so the whole workspace is kept.
pub(crate) async fn keep_workspace(node: &Arc<Shared>, profile: &Profile, epoch: u64, heir: NodeId) {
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
        node.node_name(heir),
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
    drop(node.desk().act(move |desk| {
        desk.leave_note(agent, text);
        Ok(())
    }));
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
