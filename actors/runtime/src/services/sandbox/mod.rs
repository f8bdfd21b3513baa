//! `--sandbox`: what a family's kernels may touch. The node keeps to the same bounds when it works on files
//! that they control. `docs/security.md` has the whole model.

mod addresses;
mod git_folder;
mod kernel_bounds;
pub(crate) mod proxy;
mod toolchains;

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use troupe_core::Profile;
use troupe_kernel::{Python, Sandbox};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, ProjectPython, Workspace},
    environment::Environment,
};
use troupe_workspace::ObjectStores;

pub(crate) use self::kernel_bounds::check_permissions;
use super::environments::Environments;
use crate::{
    storage::{contexts, home::Home, session},
    support::{
        files::{self, blocking, resolved},
        settings::Settings,
    },
};

/// In the user's home. They stay hidden inside a workspace, and wherever their links lead.
const CREDENTIALS: [&str; 2] = [".ssh", ".aws"];
/// Where login sessions, containers and services are given their secrets.
const RUNTIME_SECRETS: [&str; 3] = ["/run/user", "/run/secrets", "/run/credentials"];

/// Only a success is remembered, so that a remedy needs no restart.
static HAS_NAMESPACES: AtomicBool = AtomicBool::new(false);

/// The bounds of one sandboxed agent.
#[derive(Clone)]
pub(crate) struct Confinement {
    pub(crate) family: AgentId,
    pub(crate) sandbox: Sandbox,
}

/// Works out agents' bounds.
pub(crate) struct Sandboxes {
    pub(crate) node_name: String,
    pub(crate) home: Home,
    pub(crate) settings: Settings,
    pub(crate) environments: Arc<Environments>,
}

impl Sandboxes {
    /// None for an agent that is not sandboxed.
    pub(crate) async fn of(&self, profile: &Profile) -> Result<Option<Confinement>, Refusal> {
        let spec = &profile.spec;
        if !spec.sandbox {
            return Ok(None);
        }
        let places = Places::of(self, self.environments.plain(spec.root).await?, spec.site.python.as_ref());
        let packages = self.home.packages_dir(spec);
        let mut readable = readable_stores(&self.home, spec);
        readable.push(contexts::path(&self.home, spec.id));
        let (session, workspace) = (PathBuf::from(&profile.session_dir), spec.workspace.clone());
        let projects: Vec<PathBuf> = spec.site.project.iter().map(PathBuf::from).collect();
        let sandbox = blocking(move || {
            // The rest of the repository, and the folders that a copy may borrow its Python from.
            readable.extend(projects.iter().flat_map(|project| places.project_folders(project)));
            let mut sandbox = places.closed()?;
            let session = resolved(&session);
            let sessions = [resolved(&places.sessions), session.parent().unwrap_or(&session).to_owned()];
            if let Workspace::Folder(folder) = &workspace {
                let folder = Path::new(folder);
                sandbox.writable.push(match shared_workspace(folder, &sessions) {
                    Some(workspace) => workspace,
                    None => places.users_folder(folder, &sandbox)?,
                });
            }
            sandbox.hidden.extend(sessions);
            sandbox.readable.extend(readable.iter().map(|path| resolved(path)));
            sandbox.temporary = session.join(session::TEMPORARY);
            sandbox.writable.push(session);
            // If this fails, so does `%pip`, which says why.
            let _ = files::create_private_dir(&packages);
            sandbox.writable.push(resolved(&packages));
            Ok::<_, Refusal>(sandbox)
        });
        Ok(Some(Confinement { family: spec.root, sandbox: sandbox.await? }))
    }

    /// For a root that has no session folder yet. `cwd` leads through no link.
    pub(crate) async fn of_new_root(
        &self,
        family: AgentId,
        cwd: PathBuf,
        client: &Environment,
        python: Option<&ProjectPython>,
    ) -> Result<Confinement, Refusal> {
        let places = Places::of(self, Some(client.clone()), python);
        blocking(move || {
            let mut sandbox = places.closed()?;
            if !HAS_NAMESPACES.load(Ordering::Relaxed) {
                Sandbox::probe_namespaces()
                    .map_err(|reason| unenforceable(format!("on node {} {reason}", places.node_name)))?;
                HAS_NAMESPACES.store(true, Ordering::Relaxed);
            }
            sandbox.writable.push(places.users_folder(&cwd, &sandbox)?);
            let project = troupe_config::repository_around(&cwd);
            sandbox.readable.extend(project.into_iter().flat_map(|project| places.project_folders(project)));
            Ok(Confinement { family, sandbox })
        })
        .await
    }
}

/// Does blocking work inside the confinement, if there is one.
pub(crate) async fn within<T: Send + 'static>(
    confinement: Option<Confinement>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    blocking(move || match confinement {
        Some(confinement) => confinement.sandbox.run(work).map_err(unenforceable),
        None => Ok(work()),
    })
    .await
}

/// The paths from which the bounds are derived.
struct Places {
    node_name: String,
    home: PathBuf,
    sessions: PathBuf,
    harnesses: PathBuf,
    /// The node's and the family's, which may differ on where the user's home and Python are.
    environments: Vec<Environment>,
    /// The program behind `--python`, which the template runs outside the sandbox.
    python: Option<PathBuf>,
}

impl Places {
    fn of(sandboxes: &Sandboxes, family: Option<Environment>, python: Option<&ProjectPython>) -> Self {
        let current = sandboxes.settings.current();
        Self {
            node_name: sandboxes.node_name.clone(),
            home: sandboxes.home.path().to_owned(),
            sessions: current.config.runtime.session_dir.clone(),
            harnesses: current.config.refine.state_dir.clone(),
            environments: family.into_iter().chain([current.vault.own().clone()]).collect(),
            python: python.map(|python| python.target.clone().into()),
        }
    }

    /// A sandbox with nowhere to write yet.
    fn closed(&self) -> Result<Sandbox, Refusal> {
        Sandbox::support().map_err(|reason| unenforceable(format!("on node {} {reason}", self.node_name)))?;
        let mut hidden = with_aliases(&self.home);
        // Such as a `config.toml` that is kept with the user's other settings.
        hidden.extend(link_targets(&self.home).filter(|target| target.is_file()));
        hidden.extend(with_aliases(&self.sessions));
        // The folder holds other families' entries, and the node would follow a link there when it writes.
        hidden.extend(with_aliases(&self.harnesses));
        hidden.extend(self.credentials());
        hidden.extend(self.runtime_secrets());
        let homes = self.user_homes();
        hidden.extend(homes.iter().cloned());
        // Kernels that are not sandboxed run this code too.
        let python = self
            .environments
            .iter()
            .flat_map(Python::folders)
            .chain(self.python.iter().flat_map(|python| Python::folders_of(python)));
        let protected: Vec<PathBuf> = python.map(|folder| resolved(&folder)).collect();
        let is_hidden =
            |folder: &&PathBuf| hidden.iter().any(|path| folder.starts_with(path) && *folder != path);
        let tools = toolchains::in_homes(&homes, &self.environments);
        // Nothing that is hidden for its own sake comes back as part of a toolchain.
        let is_guarded =
            |tool: &PathBuf| hidden.iter().any(|path| tool.starts_with(path) && !homes.contains(path));
        let tools =
            tools.into_iter().chain(toolchains::git_settings(&homes)).filter(|tool| !is_guarded(tool));
        let readable = protected.iter().filter(is_hidden).cloned().chain(tools).collect();
        Ok(Sandbox { hidden, protected, readable, ..Sandbox::default() })
    }

    /// An account with no folder of its own has `/` for a home.
    fn user_homes(&self) -> Vec<PathBuf> {
        let named = self.environments.iter().filter_map(|environment| environment.get("HOME"));
        let homes = named.map(PathBuf::from).chain(account_home()).filter(|home| home.is_absolute());
        homes.map(|home| resolved(&home)).filter(|home| home.parent().is_some()).collect()
    }

    fn holds_a_home(&self, folder: &Path) -> bool {
        let folder = resolved(folder);
        self.user_homes().iter().any(|home| home.starts_with(&folder))
    }

    fn project_folders(&self, project: &Path) -> Vec<PathBuf> {
        let folders = [project.to_owned()].into_iter().chain(git_folder::outside(project));
        folders.filter(|folder| !self.holds_a_home(folder)).collect()
    }

    fn runtime_secrets(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.environments.iter().filter_map(|environment| environment.get("XDG_RUNTIME_DIR"));
        let folders = named.chain(RUNTIME_SECRETS).map(Path::new).filter(|folder| folder.is_absolute());
        folders.filter(|folder| !self.holds_a_home(folder)).map(resolved)
    }

    fn credentials(&self) -> Vec<PathBuf> {
        let folders = self.user_homes().into_iter().flat_map(|home| CREDENTIALS.map(|name| home.join(name)));
        folders.flat_map(|folder| link_targets(&folder).chain(with_aliases(&folder))).collect()
    }

    fn users_folder(&self, folder: &Path, sandbox: &Sandbox) -> Result<PathBuf, Refusal> {
        let fault = if resolved(folder) != folder {
            "has become a link to another folder"
        } else if self.credentials().iter().any(|hidden| folder.starts_with(hidden))
            || sandbox.hidden.iter().chain(&sandbox.protected).any(|closed| closed == folder)
        {
            "is one that the sandbox guards"
        } else {
            return Ok(folder.to_owned());
        };
        Err(RefusalKind::Usage.because(format!(
            "the working folder {} {fault}, so --sandbox cannot be used there. Choose another with --cwd.",
            folder.display()
        )))
    }
}

/// The workspace of another agent that `folder` is in. That agent can turn any of it into links, so nothing
/// below its session folder is resolved.
fn shared_workspace(folder: &Path, sessions: &[PathBuf]) -> Option<PathBuf> {
    let tops: Vec<&Path> = folder.ancestors().filter(|top| top.ends_with(session::WORKSPACE)).collect();
    tops.into_iter().rev().find_map(|top| {
        let session = top.parent()?;
        let (root, agent) = (resolved(session.parent()?), session.file_name()?);
        troupe_core::agent_of_session(session)?;
        sessions.contains(&root).then(|| root.join(agent).join(session::WORKSPACE))
    })
}

/// The path's target and the links that lead there, which must not be redirected.
fn with_aliases(path: &Path) -> Vec<PathBuf> {
    let links = path.ancestors().filter(|step| step.is_symlink());
    let links = links.filter_map(|link| Some(resolved(link.parent()?).join(link.file_name()?)));
    links.chain([resolved(path)]).collect()
}

fn link_targets(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    files::entries(folder).filter(|path| path.is_symlink()).filter_map(|link| link.canonicalize().ok())
}

/// ssh uses the account's home folder, whatever `HOME` says.
fn account_home() -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw().to_string();
    fs::read_to_string("/etc/passwd").ok()?.lines().find_map(|line| {
        let mut fields = line.split(':');
        (fields.nth(2)? == user).then(|| fields.nth(2).map(PathBuf::from))?
    })
}

pub(crate) fn unenforceable(reason: impl Display) -> Refusal {
    RefusalKind::Config.because(format!(
        "the sandbox cannot be enforced: {reason}. Use a machine where `troupe doctor` finds it available."
    ))
}

/// The stores that a sandboxed agent's git may borrow objects from.
fn readable_stores(home: &Home, agent: &AgentSpec) -> Vec<PathBuf> {
    let object_stores = ObjectStores::new(home.path());
    let mut stores = object_stores.reserved_for(agent.root).reserved_stores();
    // A fork may have its source's worktree.
    if let Workspace::Worktree(spec) = &agent.workspace {
        stores.extend(object_stores.path(&spec.store));
    }
    stores
}
