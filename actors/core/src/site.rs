//! Where an agent works: in the user's folder or in a copy, and how paths carry over from one to the other.

use std::path::{Component, Path, PathBuf};

use troupe_protocol::{
    AgentId, NodeId,
    agent::{Site, Workspace, WorktreeSpec},
};

use crate::Profile;

impl Profile {
    /// The `workspace` folder that the agent works in, which may be a relative's. None in a user's own folder.
    pub fn workspace_top(&self) -> Option<&Path> {
        workspace_top(Path::new(&self.cwd))
    }

    /// For an agent that shares its parent's folder, where it starts if that is elsewhere.
    pub fn start_in(&self) -> Option<&str> {
        self.spec.site.spawned_in.as_deref().filter(|_| matches!(self.spec.workspace, Workspace::Folder(_)))
    }

    pub fn start_folder(&self) -> String {
        self.resolve(self.start_in()).to_string_lossy().into_owned()
    }

    /// Makes `path` absolute, from the agent's folder. `None` gives the folder itself.
    pub fn resolve(&self, path: Option<&str>) -> PathBuf {
        let mut resolved = PathBuf::from(&self.cwd);
        for part in Path::new(path.unwrap_or_default()).components() {
            match part {
                Component::ParentDir => drop(resolved.pop()),
                Component::CurDir => {}
                part => resolved.push(part),
            }
        }
        resolved
    }

    /// The site of a child that this agent gives `workspace` to.
    pub fn site_for(&self, workspace: &Workspace) -> Site {
        let copy_of = match workspace {
            Workspace::Folder(_) => self.spec.site.copy_of.clone(),
            Workspace::Empty => Vec::new(),
            Workspace::Worktree(worktree) => self.sources_of(worktree),
        };
        Site { copy_of, spawned_in: None, ..self.spec.site.clone() }
    }

    /// Updates the paths after a move, a takeover, or a change of working folder on the same node.
    pub(crate) fn arrive(&mut self, node: NodeId, workspace: &Workspace, session_dir: &str) {
        match (&self.spec.workspace, workspace) {
            (Workspace::Folder(old), Workspace::Folder(new)) if node == self.spec.node => {
                let paths = self.spec.site.python.iter_mut().map(|python| &mut python.path);
                paths.for_each(|path| *path = rebase(path, std::slice::from_ref(old), new));
            }
            (Workspace::Folder(old), Workspace::Folder(_)) => self.spec.began_in = Some(old.clone()),
            (Workspace::Folder(old), _) => {
                (self.spec.began_in, self.spec.site) = (Some(old.clone()), self.site_for(workspace));
            }
            _ => {}
        }
        if node != self.spec.node {
            self.spec.origin.get_or_insert(self.spec.node);
        }
        (self.spec.node, self.spec.workspace) = (node, workspace.clone());
        (self.cwd, self.session_dir) = (workspace.cwd(session_dir), session_dir.to_owned());
    }

    pub(crate) fn relocate(&mut self, from: &str, to: &str) {
        let Site { spawned_in, python, .. } = &mut self.spec.site;
        let mut paths = vec![&mut self.cwd, &mut self.session_dir];
        paths.extend(spawned_in.iter_mut().chain(python.iter_mut().map(|python| &mut python.path)));
        if let Workspace::Folder(shared) = &mut self.spec.workspace {
            paths.push(shared);
        }
        paths.into_iter().for_each(|path| *path = rebase(path, &[from.to_owned()], to));
    }

    /// A copy of a copy is a copy of the first folder too.
    fn sources_of(&self, worktree: &WorktreeSpec) -> Vec<String> {
        let Some(source) = &worktree.source else { return Vec::new() };
        // `source` is canonical and the session's path may not be, so compare from the session's name on.
        let session = self.workspace_top().and_then(Path::parent).and_then(Path::file_name);
        let marker = session.map(|session| format!("/{}/workspace", session.to_string_lossy()));
        let below = marker.and_then(|marker| source.split_once(&marker)).map(|(_, below)| below);
        let earlier = below
            .into_iter()
            .flat_map(|below| self.spec.site.copy_of.iter().map(move |top| [top, below].concat()));
        earlier.chain([source.clone()]).collect()
    }

    /// Rewrites paths into the original folder as paths into this agent's copy.
    pub fn redirect(&self, text: &str) -> String {
        match self.workspace_top().and_then(Path::to_str) {
            Some(top) => rebase(text, &self.spec.site.copy_of, top),
            None => text.to_owned(),
        }
    }
}

/// A session folder is named `ID`, or `ID.EPOCH` after a move or a takeover.
pub fn agent_of_session(folder: &Path) -> Option<AgentId> {
    folder.file_stem()?.to_str()?.parse().ok()
}

/// The `workspace` folder of the session that `path` is in, if any.
pub fn workspace_top(path: &Path) -> Option<&Path> {
    let is_session = |folder: &Path| agent_of_session(folder).is_some();
    path.ancestors().filter(|top| top.ends_with("workspace") && top.parent().is_some_and(is_session)).last()
}

/// Replaces whole paths only: `/a/shop` is not in `/a/shop2` or `/b/a/shop`. `to` may lie inside one of `from`.
pub(crate) fn rebase(text: &str, from: &[String], to: &str) -> String {
    let is_in_a_name = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
    // A full stop may end the sentence.
    let goes_on = |rest: &str| rest.strip_prefix('.').unwrap_or(rest).starts_with(is_in_a_name);
    let (mut rebased, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices('/') {
        if start < copied || text[..start].ends_with(|letter| is_in_a_name(letter) || letter == '.') {
            continue;
        }
        let is_here = |top: &&str| text[start..].strip_prefix(top).is_some_and(|rest| !goes_on(rest));
        if let Some(top) =
            from.iter().map(String::as_str).chain([to]).filter(is_here).max_by_key(|top| top.len())
        {
            rebased.extend([&text[copied..start], to]);
            copied = start + top.len();
        }
    }
    rebased + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_rebased() {
        let rebased = |text| rebase(text, &["/a/shop".to_owned()], "/a/shop/.home/copy");
        assert_eq!(
            rebased("See /a/shop/x.py, `/a/shop` and /a/shop."),
            "See /a/shop/.home/copy/x.py, `/a/shop/.home/copy` and /a/shop/.home/copy."
        );
        for kept in ["/a/shop2", "/b/a/shop", "/a/shop.old", "/a/shop/.home/copy/é"] {
            assert_eq!(rebased(kept), kept);
        }
    }
}
