//! The workspaces of agents that another node took over while this one was away.
//!
//! Nobody knows what the last cell changed after the last copy to the standby, so each is kept whole, with a note.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use troupe_core::Profile;
use troupe_protocol::agent::{AgentSpec, Workspace};

use super::session::SessionDir;
use crate::support::{
    clock,
    files::{self, Scratch, blocking},
    settings::Settings,
};

pub(crate) struct Unreplicated {
    sessions: PathBuf,
    /// Beside the session folders, so that keeping a workspace is a rename.
    folder: PathBuf,
}

impl Unreplicated {
    pub(crate) fn of(settings: &Settings) -> Self {
        let sessions = settings.session_root();
        Self { folder: sessions.join("unreplicated"), sessions }
    }

    /// Puts the agent's workspace aside. `describe` makes the user's note from the folder that holds the changes.
    /// Returns the note, unless there is nothing to tell.
    pub(crate) async fn keep(
        self,
        profile: &Profile,
        epoch: u64,
        describe: impl FnOnce(&Path) -> String,
    ) -> Option<String> {
        let spec = &profile.spec;
        let (own, kept) =
            (SessionDir::of(profile).workspace(), self.folder.join(format!("{}.{epoch}", spec.id)));
        let text = match &spec.workspace {
            // Its parent's note covers the folder that they share.
            Workspace::Folder(_) if spec.parent.is_some() => return None,
            Workspace::Folder(folder) => describe(folder.as_ref()),
            _ if own.exists() || kept.exists() => describe(&kept),
            _ => return None,
        };
        let note = text.clone();
        let keep = blocking(move || {
            files::create_private_dir(&self.folder)?;
            if own.exists() {
                files::move_durably(&own, &kept)?;
            }
            files::write_durably(&kept.with_extension(format!("{epoch}.txt")), note.as_bytes())
        });
        if let Err(error) = keep.await {
            tracing::error!("cannot keep the workspace of {}: {error}", spec.name);
        }
        Some(text)
    }

    /// A child that was on its way when its parent was taken over is born here, to share a workspace that has since
    /// been put aside. It gets a copy, since the user may delete the one that is kept. Whatever uses the folder
    /// calls this first, because a crash may come between the birth and the copy.
    pub(crate) async fn restore_shared_folder(self, spec: &AgentSpec) {
        let (true, Workspace::Folder(shared)) = (spec.replicated, &spec.workspace) else { return };
        let session = Path::new(shared).ancestors().find(|path| path.parent() == Some(&self.sessions));
        let Some(session) = session.map(SessionDir::new) else { return };
        let restore = blocking(move || {
            let workspace = session.workspace();
            let Some(kept) = (!workspace.exists()).then(|| self.kept_of(session.path())).flatten() else {
                return Ok(());
            };
            let copy = Scratch(session.path().join(format!("{:x}.partial", clock::random_id())));
            files::create_private_dir(session.path())?;
            session.mark_left_behind()?;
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

    /// A session folder is named `ID.EPOCH` for the epoch that it began in, and its kept workspace for the epoch that
    /// it ended in. The agent's records are gone, so only the names link the two.
    fn kept_of(&self, session: &Path) -> Option<PathBuf> {
        let epoch =
            |folder: &Path| folder.extension().map_or(Some(0), |epoch| epoch.to_str()?.parse::<u64>().ok());
        let began = epoch(session)?;
        files::entries(&self.folder)
            .filter(|path| path.file_stem() == session.file_stem() && epoch(path) >= Some(began))
            .min_by_key(|path| epoch(path))
    }

    /// Leaves the user a note that belongs to no workspace. It replaces an earlier one of that name.
    pub(crate) async fn leave_note(self, name: String, text: String) -> io::Result<()> {
        blocking(move || {
            files::create_private_dir(&self.folder)?;
            files::write_durably(&self.folder.join(name).with_extension("txt"), text.as_bytes())
        })
        .await
    }

    /// What `troupe status` tells the user, until they delete the notes.
    pub(crate) fn notes(&self) -> Vec<String> {
        let told = |path: PathBuf| {
            Some(format!(
                "{} Delete {} once you have looked.",
                fs::read_to_string(&path).ok()?,
                path.display()
            ))
        };
        files::entries(&self.folder)
            .filter(|path| path.extension() == Some("txt".as_ref()))
            .filter_map(told)
            .collect()
    }
}
