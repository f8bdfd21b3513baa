//! Agents' worktrees: captured where the parent works, fetched by the child's node, and checked out when
//! its kernel first starts. `troupe-workspace` does the work, off the async threads.

mod peers;
mod returns;
pub(crate) mod unmerged;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, Status, Workspace, WorktreeSpec},
    environment::Environment,
    workspace::ObjectId,
};
use troupe_workspace::{Error, Git, MergeIntent, ObjectStores, Project, Worktree};

pub(crate) use self::{
    peers::{fetch, fetch_for_birth, is_lasting, serve},
    returns::{changed_paths, diff, finish_merges, merge},
};
use crate::{
    Home, files,
    node::Shared,
    sandbox::{self, Fence},
};

/// Pieces of git work that run at once.
const WORKERS: usize = 8;
/// How long a store outlives its last agent, so that the next family need not be sent everything again.
const STORE_IDLE: Duration = Duration::from_secs(24 * 3600);

/// A folder's latest capture, and when that began.
type Latest = tokio::sync::Mutex<Option<(Instant, WorktreeSpec)>>;

pub(crate) struct Worktrees {
    object_stores: ObjectStores,
    git: Arc<LazyGit>,
    workers: Semaphore,
    /// By folder, and by family if that is sandboxed.
    capturing: Queues<(PathBuf, Option<AgentId>), Latest>,
    /// By store, so that children who arrive together are sent their files once.
    fetching: Queues<String, tokio::sync::Mutex<()>>,
    /// By commit, why an agent was born without its files.
    unfetched: Mutex<HashMap<String, Refusal>>,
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
    pub(crate) fn new(home: &Home, environment: &Environment) -> Self {
        Self {
            object_stores: ObjectStores::new(home.path()),
            git: Arc::new(LazyGit { environment: environment.clone(), found: OnceLock::new() }),
            workers: Semaphore::new(WORKERS),
            capturing: Queues::default(),
            fetching: Queues::default(),
            unfetched: Mutex::default(),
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
        fence: Option<Fence>,
        stores: Stores,
        work: impl FnOnce(&ObjectStores, &Git) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Refusal> {
        let Some(Fence { family, mut sandbox }) = fence else { return self.run(work).await };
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
}

/// Puts the files around `cwd` into this node's store. Callers are answered in order, and those who waited
/// together share one capture.
pub(crate) async fn capture(
    node: &Shared,
    cwd: &Path,
    fence: Option<Fence>,
) -> Result<WorktreeSpec, Refusal> {
    let key = (cwd.to_owned(), fence.as_ref().map(|fence| fence.family));
    let (asked, queue) = (Instant::now(), node.worktrees.capturing.join(key));
    let mut latest = queue.lock().await;
    if let Some((_, spec)) = latest.as_ref().filter(|(began, _)| *began > asked) {
        return Ok(spec.clone());
    }
    let (began, cwd) = (Instant::now(), cwd.to_owned());
    let capture =
        move |object_stores: &ObjectStores, git: &Git| Project::around(object_stores, git, &cwd)?.capture();
    let spec = node.worktrees.run_within(fence, Stores::Written, capture).await?;
    *latest = Some((began, spec.clone()));
    Ok(spec)
}

/// A parent that moves or is taken over while a spawn is on its way leaves the capture behind. The child then
/// gets the files that its parent has now.
pub(crate) async fn recapture_for_birth(node: &Arc<Shared>, child: &mut AgentSpec) -> Result<(), Refusal> {
    let (Workspace::Worktree(spec), Some(parent)) = (&child.workspace, &child.parent) else { return Ok(()) };
    let (store, commit) = (spec.store.clone(), ObjectId::try_from(spec.commit.clone())?);
    let lacking = node
        .worktrees
        .run(move |object_stores, git| Ok(object_stores.store(git, &store, &commit)?.lacks(&[commit])));
    if lacking.await?.is_some() {
        let parent = node.profile(parent.id).await?;
        let fence = sandbox::of(node, &parent).await?;
        let source = parent.resolve(child.site.spawned_in.as_deref());
        child.workspace = Workspace::Worktree(capture(node, &source, fence).await?);
        child.site.copy_of = parent.site_for(&child.workspace).copy_of;
    }
    Ok(())
}

/// None outside a repository, or if git cannot tell.
pub(crate) async fn status(
    node: &Shared,
    cwd: &Path,
    fence: Option<Fence>,
) -> Option<troupe_workspace::Status> {
    // Most folders outside git are told without starting it.
    repository_around(cwd)?;
    let cwd = cwd.to_owned();
    let status =
        move |object_stores: &ObjectStores, git: &Git| troupe_workspace::status(object_stores, git, &cwd);
    node.worktrees.run_within(fence, Stores::Read, status).await.ok().flatten()
}

/// The nearest folder with a `.git`, be it `cwd` or one above.
pub(crate) fn repository_around(cwd: &Path) -> Option<&Path> {
    cwd.ancestors().find(|folder| folder.join(".git").exists())
}

/// A digest that changes when the files around `cwd` do. None if that cannot be told.
pub(crate) async fn fingerprint(node: &Shared, cwd: &Path) -> Option<String> {
    let _worker = node.worktrees.workers.acquire().await;
    let (object_stores, git) = (node.worktrees.object_stores.clone(), node.worktrees.git.clone());
    let (cwd, sessions) = (cwd.to_owned(), node.session_root());
    let digest = files::blocking(move || {
        troupe_workspace::fingerprint(&object_stores, git.get().ok(), &cwd, &sessions)
    });
    digest.await.inspect_err(|error| tracing::warn!("cannot tell whether a workspace changed: {error}")).ok()
}

/// Beside the session folder, where no sandboxed process can lay links in its way.
fn checkout_site(session_dir: &Path) -> PathBuf {
    session_dir.with_extension("checkout")
}

/// Removes what a crash left of a checkout for this session. It blocks.
pub(crate) fn discard_scraps(session_dir: &Path) {
    Worktree::scraps(&checkout_site(session_dir)).iter().for_each(|path| files::discard(path));
}

/// Makes `workspace/` in the session folder, whole or not at all, unless it exists.
pub(crate) async fn ensure_checkout(
    node: &Shared,
    spec: &WorktreeSpec,
    session_dir: &Path,
) -> Result<(), Refusal> {
    let top = top(session_dir);
    if tokio::fs::try_exists(&top).await.unwrap_or(false) {
        return Ok(());
    }
    let (given, session_dir) = (spec.clone(), session_dir.to_owned());
    let checkout = node.worktrees.run(move |object_stores, git| {
        files::create_private_dir(&session_dir)
            .map_err(|source| Error::Io { path: session_dir.clone(), source })?;
        let failed = |source| Error::Io { path: top.clone(), source };
        let beside = checkout_site(&session_dir);
        Worktree::check_out(object_stores, git, &given, &beside)?;
        if let Err(error) = std::fs::rename(&beside, &top) {
            files::discard(&beside);
            top.exists().then_some(()).ok_or_else(|| failed(error))?;
        }
        // It borrows from the store, however the agent came to be here.
        let agent = session_dir.file_name().and_then(|name| name.to_str()?.parse().ok());
        agent.map_or(Ok(()), |agent| object_stores.claim(&given.store, agent))
    });
    checkout.await.map_err(|refusal| match node.worktrees.unfetched.lock().get(&spec.commit) {
        Some(cause) if refusal.kind == RefusalKind::NotFound => {
            cause.kind.because(format!("{cause}\n{refusal}"))
        }
        _ => refusal,
    })
}

/// Makes a session's worktree, if it has one, work in a plain copy of the folder on any machine.
pub(crate) async fn detach(node: &Shared, session_dir: &Path, fence: Option<Fence>) -> Result<(), Refusal> {
    let top = top(session_dir);
    let looked_at = top.clone();
    if !files::blocking(move || Worktree::exists(&looked_at)).await {
        return Ok(());
    }
    node.worktrees.run_within(fence, Stores::Read, move |_, git| Worktree::open(git, &top).detach()).await
}

/// The stores that a sandboxed agent's git may borrow objects from.
pub(crate) fn readable_by(node: &Shared, agent: &AgentSpec) -> Vec<PathBuf> {
    let object_stores = &node.worktrees.object_stores;
    let mut stores = object_stores.reserved_for(agent.root).reserved_stores();
    // A fork may have its source's worktree.
    if let Workspace::Worktree(spec) = &agent.workspace {
        stores.extend(object_stores.path(&spec.store));
    }
    stores
}

/// Detaches a session's worktree, if it has one, and returns the paths in it that git ignores.
pub(crate) async fn prepare_for_copying(
    node: &Shared,
    session_dir: &Path,
    fence: Option<Fence>,
) -> Result<HashSet<PathBuf>, Refusal> {
    let top = top(session_dir);
    if !Worktree::exists(&top) {
        return Ok(HashSet::new());
    }
    let prepare = node.worktrees.run_within(fence, Stores::Read, move |_, git| {
        let worktree = Worktree::open(git, &top);
        worktree.detach().and_then(|()| worktree.ignored())
    });
    prepare.await
}

/// Keeps the store of an agent's worktree on this node for as long as the agent exists.
pub(crate) async fn claim(node: &Shared, agent: &AgentSpec) {
    if let Workspace::Worktree(spec) = &agent.workspace {
        claim_store(node, spec.store.clone(), agent.id).await;
    }
}

pub(crate) async fn claim_store(node: &Shared, store: String, agent: AgentId) {
    let object_stores = node.worktrees.object_stores.clone();
    if let Err(error) = files::blocking(move || object_stores.claim(&store, agent)).await {
        tracing::warn!("cannot keep a store for agent {agent}: {error}");
    }
}

/// Removes the stores that no agent needs. It blocks.
pub(crate) fn sweep(node: &Shared) {
    let exists = |agent: AgentId| node.directory.get(agent).is_some_and(|row| row.status != Status::Deleted);
    if let Err(error) = node.worktrees.object_stores.sweep(STORE_IDLE, exists) {
        tracing::warn!("cannot remove old stores: {error}");
    }
}

fn top(session_dir: &Path) -> PathBuf {
    session_dir.join("workspace")
}
