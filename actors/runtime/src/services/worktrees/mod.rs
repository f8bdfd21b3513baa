//! Agents' worktrees: captured where the parent works, fetched by the child's node, and checked out when
//! its kernel first starts. `troupe-workspace` does the work, off the async threads.

mod checkpoints;
mod merges;
mod peers;
mod questions;
mod sharers;
mod to_user;
mod unmerged;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, Status, Workspace, WorktreeSpec},
    environment::Environment,
    workspace::ObjectId,
};
use troupe_workspace::{Error, Git, MergeIntent, ObjectStores, Project, Worktree};

pub(crate) use self::{questions::ChildWorktree, to_user::Destination};
use super::sandbox::{self, Confinement, Sandboxes};
use crate::{
    cluster::Cluster,
    storage::{home::Home, session::SessionDir},
    support::{files, settings::Settings},
};

/// Pieces of git work that run at once.
const WORKERS: usize = 8;
/// How long a store outlives its last agent, so that the next family need not be sent everything again.
const STORE_IDLE: Duration = Duration::from_secs(24 * 3600);

/// A checkpoint is claimed a moment after it is made or has arrived.
const CHECKPOINT_IDLE: Duration = Duration::from_secs(1800);

/// A folder's latest capture, and when that began.
type Latest = tokio::sync::Mutex<Option<(Instant, WorktreeSpec)>>;

pub(crate) struct Worktrees {
    home: Home,
    settings: Settings,
    cluster: Arc<Cluster>,
    sandboxes: Arc<Sandboxes>,
    object_stores: ObjectStores,
    git: Arc<LazyGit>,
    workers: Semaphore,
    /// By folder, and by family if that is sandboxed.
    capturing: Queues<(PathBuf, Option<AgentId>), Latest>,
    /// By store, so that children who arrive together are sent their files once.
    fetching: Queues<String, tokio::sync::Mutex<()>>,
    /// By commit, why an agent was born without its files.
    unfetched: Mutex<HashMap<String, Refusal>>,
    recent: checkpoints::Recent,
}

/// Looked for when first needed, and again for as long as that fails.
struct LazyGit {
    environment: Environment,
    found: OnceLock<Git>,
}

impl LazyGit {
    /// It blocks.
    fn get(&self) -> Result<&Git, Error> {
        match self.found.get() {
            Some(git) => Ok(git),
            None => Git::find(&self.environment).map(|git| self.found.get_or_init(|| git)),
        }
    }
}

/// What confined work does with its family's stores.
enum Stores {
    Read,
    Written,
}

/// One value for each key, for as long as somebody holds it.
#[derive(Default)]
struct Queues<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + std::hash::Hash, V: Default> Queues<K, V> {
    fn join(&self, key: K) -> Arc<V> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let known = queues.entry(key).or_default();
        let queue = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&queue);
        queue
    }
}

impl Worktrees {
    pub(crate) fn new(
        home: Home,
        settings: Settings,
        cluster: Arc<Cluster>,
        sandboxes: Arc<Sandboxes>,
    ) -> Self {
        let environment = settings.current().vault.own().clone();
        Self {
            object_stores: ObjectStores::new(home.path()),
            git: Arc::new(LazyGit { environment, found: OnceLock::new() }),
            workers: Semaphore::new(WORKERS),
            capturing: Queues::default(),
            fetching: Queues::default(),
            unfetched: Mutex::default(),
            recent: Default::default(),
            home,
            settings,
            cluster,
            sandboxes,
        }
    }

    pub(crate) fn open_merges(&self) -> Vec<MergeIntent> {
        self.object_stores.open_merges()
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ObjectStores, &Git) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Refusal> {
        let _worker = self.workers.acquire().await;
        let (object_stores, git) = (self.object_stores.clone(), self.git.clone());
        Ok(files::blocking(move || work(&object_stores, git.get()?)).await?)
    }

    /// For work in a folder whose links and git settings a sandboxed kernel may have chosen.
    async fn run_within<T: Send + 'static>(
        &self,
        confinement: Option<Confinement>,
        stores: Stores,
        work: impl FnOnce(&ObjectStores, &Git) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Refusal> {
        let Some(Confinement { family, mut sandbox }) = confinement else { return self.run(work).await };
        let confined = self.run(move |object_stores, git| {
            let object_stores = object_stores.reserved_for(family);
            let paths = object_stores.prepare_reserved(git)?;
            match stores {
                Stores::Read => sandbox.readable.extend(paths),
                Stores::Written => sandbox.writable.extend(paths),
            }
            Ok(sandbox.run(|| work(&object_stores, git)))
        });
        Ok(confined.await?.map_err(sandbox::unenforceable)??)
    }

    /// Puts the files around `cwd` into this node's store. Callers are answered in order, and those who waited
    /// together share one capture.
    pub(crate) async fn capture(
        &self,
        cwd: &Path,
        confinement: Option<Confinement>,
    ) -> Result<WorktreeSpec, Refusal> {
        let key = (cwd.to_owned(), confinement.as_ref().map(|confinement| confinement.family));
        let (asked, queue) = (Instant::now(), self.capturing.join(key));
        let mut latest = queue.lock().await;
        if let Some((_, spec)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(spec.clone());
        }
        let (began, cwd) = (Instant::now(), cwd.to_owned());
        let capture = move |object_stores: &ObjectStores, git: &Git| {
            Project::around(object_stores, git, &cwd)?.capture()
        };
        let spec = self.run_within(confinement, Stores::Written, capture).await?;
        *latest = Some((began, spec.clone()));
        Ok(spec)
    }

    /// As [`Self::capture`], for a root that goes on from the agent whose folder this is.
    pub(crate) async fn capture_for_sibling(
        &self,
        cwd: PathBuf,
        confinement: Option<Confinement>,
    ) -> Result<WorktreeSpec, Refusal> {
        self.run_within(confinement, Stores::Written, move |object_stores, git| {
            Project::around(object_stores, git, &cwd)?.capture_for_sibling()
        })
        .await
    }

    /// A parent that moves or is taken over while a spawn is on its way leaves the capture behind. The child then
    /// gets the files that its parent has now.
    pub(crate) async fn recapture_for_birth(
        &self,
        child: &mut AgentSpec,
        parent: &Profile,
    ) -> Result<(), Refusal> {
        let Workspace::Worktree(spec) = &child.workspace else { return Ok(()) };
        let (store, commit) = (spec.store.clone(), ObjectId::try_from(spec.commit.clone())?);
        let lacking = self
            .run(move |object_stores, git| Ok(object_stores.store(git, &store, &commit)?.lacks(&[commit])));
        if lacking.await?.is_some() {
            let confinement = self.sandboxes.of(parent).await?;
            let source = parent.resolve(child.site.spawned_in.as_deref());
            child.workspace = Workspace::Worktree(self.capture(&source, confinement).await?);
            child.site.copy_of = parent.site_for(&child.workspace).copy_of;
        }
        Ok(())
    }

    /// None outside a repository, or if git cannot tell.
    pub(crate) async fn status(
        &self,
        cwd: &Path,
        confinement: Option<Confinement>,
    ) -> Option<troupe_workspace::Status> {
        // Avoids starting git for most folders that are outside a repository.
        troupe_config::repository_around(cwd)?;
        let cwd = cwd.to_owned();
        let status =
            move |object_stores: &ObjectStores, git: &Git| troupe_workspace::status(object_stores, git, &cwd);
        self.run_within(confinement, Stores::Read, status).await.ok().flatten()
    }

    /// A digest that changes when the files around `cwd` do. None if that cannot be told.
    pub(crate) async fn fingerprint(&self, cwd: &Path) -> Option<String> {
        let _worker = self.workers.acquire().await;
        let (object_stores, git) = (self.object_stores.clone(), self.git.clone());
        let (cwd, sessions) = (cwd.to_owned(), self.settings.session_root());
        let digest = files::blocking(move || {
            troupe_workspace::fingerprint(&object_stores, git.get().ok(), &cwd, &sessions)
        });
        digest
            .await
            .inspect_err(|error| tracing::warn!("cannot tell whether a workspace changed: {error}"))
            .ok()
    }

    /// Makes `workspace/` in the session folder, whole or not at all, unless it exists.
    pub(crate) async fn ensure_checkout(
        &self,
        spec: &WorktreeSpec,
        session: &SessionDir,
    ) -> Result<(), Refusal> {
        let top = session.workspace();
        if tokio::fs::try_exists(&top).await.unwrap_or(false) {
            return Ok(());
        }
        let (given, beside, session_dir) = (spec.clone(), session.checkout_site(), session.path().to_owned());
        let checkout = self.run(move |object_stores, git| {
            files::create_private_dir(&session_dir)
                .map_err(|source| Error::Io { path: session_dir.clone(), source })?;
            let failed = |source| Error::Io { path: top.clone(), source };

            Worktree::check_out(object_stores, git, &given, &beside)?;
            if let Err(error) = std::fs::rename(&beside, &top) {
                files::discard(&beside);
                top.exists().then_some(()).ok_or_else(|| failed(error))?;
            }
            // The checkout borrows objects from the store, so claim the store however the agent got here.
            let agent = troupe_core::agent_of_session(&session_dir);
            agent.map_or(Ok(()), |agent| object_stores.claim(&given.store, agent))
        });
        checkout.await.map_err(|refusal| match self.unfetched.lock().get(&spec.commit) {
            Some(cause) if refusal.kind == RefusalKind::NotFound => {
                cause.kind.because(format!("{cause}\n{refusal}"))
            }
            _ => refusal,
        })
    }

    /// Makes a session's worktree, if it has one, work in a plain copy of the folder on any machine.
    pub(crate) async fn detach(
        &self,
        session: &SessionDir,
        confinement: Option<Confinement>,
    ) -> Result<(), Refusal> {
        let top = session.workspace();
        let looked_at = top.clone();
        if !files::blocking(move || Worktree::exists(&looked_at)).await {
            return Ok(());
        }
        self.run_within(confinement, Stores::Read, move |_, git| Worktree::open(git, &top).detach()).await
    }

    /// Detaches a session's worktree, if it has one, and returns the paths in it that git ignores.
    pub(crate) async fn prepare_for_copying(
        &self,
        session: &SessionDir,
        confinement: Option<Confinement>,
    ) -> Result<HashSet<PathBuf>, Refusal> {
        let top = session.workspace();
        if !Worktree::exists(&top) {
            return Ok(HashSet::new());
        }
        let prepare = self.run_within(confinement, Stores::Read, move |_, git| {
            let worktree = Worktree::open(git, &top);
            worktree.detach().and_then(|()| worktree.ignored())
        });
        prepare.await
    }

    /// Keeps the store of an agent's worktree on this node for as long as the agent exists.
    pub(crate) async fn claim(&self, agent: &AgentSpec) {
        if let Workspace::Worktree(spec) = &agent.workspace {
            self.claim_store(spec.store.clone(), agent.id).await;
        }
    }

    pub(crate) async fn claim_store(&self, store: String, agent: AgentId) {
        let object_stores = self.object_stores.clone();
        if let Err(error) = files::blocking(move || object_stores.claim(&store, agent)).await {
            tracing::warn!("cannot keep a store for agent {agent}: {error}");
        }
    }

    /// Removes the stores and the checkpoints that no agent needs. It blocks.
    pub(crate) fn sweep(&self) {
        let exists = |agent: AgentId| {
            self.cluster.directory.get(agent).is_some_and(|row| row.status != Status::Deleted)
        };
        if let Err(error) = self.object_stores.sweep(STORE_IDLE, exists) {
            tracing::warn!("cannot remove old stores: {error}");
        }
        let is_here = |agent| {
            exists(agent) && self.cluster.directory.get(agent).is_some_and(|row| row.node == self.cluster.id)
        };
        if let Ok(git) = self.git.get()
            && let Err(error) = self.object_stores.prune(git, CHECKPOINT_IDLE, is_here)
        {
            tracing::warn!("cannot remove old checkpoints: {error}");
        }
    }
}
