//! Real repositories and the real git. `PATH` decides which release.

#![allow(clippy::unwrap_used, reason = "the support code is test code too")]

mod capturing;
mod checkpoints;
mod merging;
mod stores;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use tempfile::TempDir;
use troupe_protocol::{
    agent::WorktreeSpec,
    changes::{MergeOptions, Merged},
    environment::Environment,
    workspace::ObjectId,
};

use crate::{Error, Git, ObjectStores, Project, Worktree};

/// A user's folder `work`, their home `user`, and nodes beside them.
struct Scene {
    root: PathBuf,
    work: PathBuf,
    git: Git,
    object_stores: ObjectStores,
    sessions: AtomicUsize,
    _folder: TempDir,
}

impl Scene {
    fn plain() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["work", "user", "near", "far"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        let environment = Environment::from_iter([
            ("PATH", std::env::var("PATH").unwrap()),
            ("HOME", root.join("user").display().to_string()),
            ("GIT_DIR", root.join("elsewhere").display().to_string()),
            ("GIT_INDEX_FILE", root.join("elsewhere").display().to_string()),
        ]);
        let (git, object_stores) = (Git::find(&environment).unwrap(), ObjectStores::new(&root.join("near")));
        Self {
            work: root.join("work"),
            root,
            git,
            object_stores,
            sessions: AtomicUsize::new(0),
            _folder: folder,
        }
    }

    /// A repository with these files in its one commit.
    fn with(files: &[(&str, &str)]) -> Self {
        let scene = Self::plain();
        repository(&scene.work, files);
        scene
    }

    fn project(&self, cwd: &Path) -> Project {
        Project::around(&self.object_stores, &self.git, cwd).unwrap()
    }

    fn capture(&self) -> WorktreeSpec {
        self.project(&self.work).capture().unwrap()
    }

    fn check_out(&self, object_stores: &ObjectStores, spec: &WorktreeSpec) -> Result<PathBuf, Error> {
        let top = self.root.join(format!("child-{}", self.sessions.fetch_add(1, Ordering::Relaxed)));
        Worktree::check_out(object_stores, &self.git, spec, &top).map(|()| top)
    }

    fn child_of(&self, cwd: &Path) -> PathBuf {
        self.check_out(&self.object_stores, &self.project(cwd).capture().unwrap()).unwrap()
    }

    fn child(&self) -> PathBuf {
        self.child_of(&self.work)
    }

    /// Checks the capture out on another node. Also returns the bytes that were sent.
    fn far_child(&self, spec: &WorktreeSpec) -> (PathBuf, u64) {
        let far = ObjectStores::new(&self.root.join("far"));
        let mut sent = 0;
        for commit in spec.head.iter().chain([&spec.commit]).map(|commit| id(commit)) {
            let [from, to] = [&self.object_stores, &far]
                .map(|object_stores| object_stores.store(&self.git, &spec.store, &commit).unwrap());
            if let Some(wanted) = to.lacks(&[commit]) {
                let pack = far.scratch().unwrap();
                from.export(&wanted, &pack).unwrap();
                to.import(&wanted, &pack).unwrap();
                sent += pack.metadata().unwrap().len();
            }
        }
        (self.check_out(&far, spec).unwrap(), sent)
    }

    fn diff(&self, child: &Path) -> String {
        Worktree::open(&self.git, child).diff().unwrap().patch
    }

    fn merge_into(&self, cwd: &Path, child: &Path) -> Result<Vec<String>, Error> {
        self.merge_with(cwd, child, MergeOptions::default()).map(|merged| merged.paths)
    }

    fn merge_with(&self, cwd: &Path, child: &Path, options: MergeOptions) -> Result<Merged, Error> {
        let (worktree, project) = (Worktree::open(&self.git, child), self.project(cwd));
        let changes = worktree.changes(&options.paths)?;
        if let Some(wanted) = project.store().lacks(&[changes.base.clone(), changes.now.clone()]) {
            let pack = self.object_stores.scratch()?;
            worktree.export(&wanted, &pack)?;
            project.store().import(&wanted, &pack)?;
        }
        let paths = project.merge(&changes, options.conflicts, troupe_protocol::AgentId(1))?;
        worktree.mark_merged(&changes).map(|()| paths)
    }

    fn merge(&self, child: &Path) -> Result<Vec<String>, Error> {
        self.merge_into(&self.work, child)
    }
}

fn id(text: &str) -> ObjectId {
    ObjectId::parse(text).unwrap()
}

#[track_caller]
fn git(folder: &Path, line: &str) -> String {
    let mut command = Command::new("git");
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    command.args([
        "-c",
        "user.name=Ada",
        "-c",
        "user.email=ada@example.com",
        "-c",
        "protocol.file.allow=always",
    ]);
    let output = command.args(line.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "git {line}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

fn repository(folder: &Path, files: &[(&str, &str)]) {
    fs::create_dir_all(folder).unwrap();
    git(folder, "init -q");
    commit(folder, files);
}

fn commit(folder: &Path, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, content)| write(folder.join(name), content));
    git(folder, "add -A");
    git(folder, "commit -qm step");
}

fn write(path: PathBuf, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

#[track_caller]
fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap()
}

fn set_mode(path: PathBuf, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Bytes that do not compress.
fn noise(seed: &str, length: usize) -> Vec<u8> {
    let block = |n: usize| ring::digest::digest(&ring::digest::SHA256, format!("{seed}{n}").as_bytes());
    (0..length / 32).flat_map(|n| block(n).as_ref().to_vec()).collect()
}

/// Each file's kind and content, outside `.git`.
fn files(top: &Path) -> BTreeMap<String, (&'static str, Vec<u8>)> {
    let mut found = BTreeMap::new();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.file_name() != ".git") {
            let (path, file) = (entry.path(), entry.metadata().unwrap());
            let name = path.strip_prefix(top).unwrap().to_string_lossy().into_owned();
            if file.is_dir() {
                folders.push(path);
            } else if file.is_symlink() {
                found.insert(name, ("link", path.read_link().unwrap().into_os_string().into_encoded_bytes()));
            } else {
                let kind = if file.permissions().mode() & 0o100 == 0 { "file" } else { "program" };
                found.insert(name, (kind, fs::read(path).unwrap()));
            }
        }
    }
    found
}

fn names(top: &Path) -> Vec<String> {
    files(top).into_keys().collect()
}
