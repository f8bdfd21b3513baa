//! Turning a worktree's work into a branch of the user's repository.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use troupe_protocol::workspace::{Changes, Edit, ObjectId};

use crate::{
    Error, Project, Worktree, diff,
    git::{as_path, fields},
    ignored::holds_any,
    pack,
    store::STRICT,
    worktree::START,
};

impl Worktree {
    /// From `head`, the user's commit, to the agent's last with one more for what it has not committed. Changes that
    /// the user had not committed are left out, except in the files that the agent changed too.
    pub fn branch(&self, head: Option<&ObjectId>, message: &str) -> Result<Changes, Error> {
        let changes = self.changes(&[])?;
        let _lock = self.lock()?;
        let last = self.own.run(&["rev-parse", "--verify", "HEAD^{commit}"]).id()?;
        let start =
            self.own.run(&["rev-parse", "--verify", START]).id().unwrap_or_else(|_| changes.base.clone());
        let head =
            self.own.existing_commits(head.cloned().as_slice())?.pop().unwrap_or_else(|| start.clone());
        let mut paths: BTreeSet<PathBuf> = BTreeSet::new();
        for edit in
            [Edit { from: start, to: changes.now.clone() }, Edit { from: head.clone(), to: last.clone() }]
        {
            paths.extend(diff::entries(&self.own, &edit)?.into_keys());
        }

        let listed = self.own.run(&["ls-tree", "-r", "-z", last.as_str()]).bytes()?;
        let submodules = fields(&listed)
            .filter_map(|entry| entry.strip_prefix(b"160000 ")?.splitn(2, |&byte| byte == b'\t').nth(1));
        if let Some(submodule) = submodules.map(as_path).find(|submodule| holds_any(&paths, submodule)) {
            return Err(Error::InSubmodule(submodule.to_owned()));
        }

        // In the agent's own repository, so that line ends are converted as `.gitattributes` asks.
        let view = crate::view::View { repository: self.own.clone(), ..self.view.with_index("branch") };
        view.remove_index();
        view.run(&["read-tree", last.as_str()]).done()?;
        let (kept, gone): (Vec<&Path>, Vec<&Path>) = paths
            .iter()
            .map(PathBuf::as_path)
            .partition(|path| fs::symlink_metadata(view.top.join(path)).is_ok_and(|file| !file.is_dir()));
        let tree = view.update(gone, kept)?;
        view.remove_index();
        if tree == self.own.run(&["rev-parse", &format!("{last}^{{tree}}")]).id()? {
            return Ok(Changes { base: head, now: last, ..changes });
        }
        let date = format!("{} +0000", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let commit = self.own.run(&["commit-tree", "-p", last.as_str(), tree.as_str()]).input(message);
        Ok(Changes {
            base: head,
            now: commit.env("GIT_AUTHOR_DATE", &date).env("GIT_COMMITTER_DATE", &date).id()?,
            ..changes
        })
    }
}

impl Project {
    /// Fails unless `name` can be a new branch of the user's repository.
    pub fn check_branch(&self, name: &str) -> Result<(), Error> {
        let origin = self.origin.as_ref().ok_or_else(|| Error::NoRepository(self.view.top.clone()))?;
        if origin.git.run(&self.view.top, &["rev-parse", "--verify", "HEAD"]).done().is_err() {
            return Err(Error::NoRepository(self.view.top.clone()));
        }
        let full = format!("refs/heads/{name}");
        if name.starts_with('-') || name == "HEAD" || origin.run(&["check-ref-format", &full]).done().is_err()
        {
            return Err(Error::invalid("name of a branch", name));
        }
        match origin.run(&["show-ref", "--verify", "--quiet", &full]).done() {
            Ok(()) => Err(Error::BranchExists(name.to_owned())),
            Err(_) => Ok(()),
        }
    }

    /// Those of these that the user's repository has.
    pub fn own_commits(&self, commits: &[ObjectId]) -> Result<Vec<ObjectId>, Error> {
        self.origin.as_ref().map_or(Ok(Vec::new()), |origin| origin.existing_commits(commits))
    }

    /// Adds the pack's objects and the branch to the user's repository. Returns how many commits it is past `HEAD`.
    pub fn add_branch(&self, name: &str, tip: &ObjectId, pack: &Path) -> Result<usize, Error> {
        let origin = self.origin.as_ref().ok_or_else(|| Error::NoRepository(self.view.top.clone()))?;
        origin.run(&["index-pack", "--stdin", STRICT]).input_file(pack::open(pack)?.1).done()?;
        origin.run(&["rev-list", "--objects", "--quiet", tip.as_str(), "--not", "--all"]).done()?;
        // The empty old value makes this fail if the branch has appeared meanwhile.
        origin.run(&["update-ref", &format!("refs/heads/{name}"), tip.as_str(), ""]).done()?;
        let count = origin
            .git
            .run(&self.view.top, &["rev-list", "--count", "--ignore-missing", tip.as_str(), "^HEAD", "--"]);
        Ok(count.text()?.parse().unwrap_or_default())
    }
}
