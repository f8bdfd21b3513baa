//! The kernel actor's tasks: starting the Python process, and serving what it says.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable},
    stream::FuturesUnordered,
};
use ractor::ActorRef;
use tokio::sync::oneshot;
use troupe_core::Profile;
use troupe_kernel::{Kernel, KernelError, KernelEvent, KernelOptions, Keys, SnapshotOptions};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{ProjectPython, Workspace},
    conversation::{CellStatus, Restored},
    environment::Environment,
    kernel::FolderCopy,
};

use super::{kernel::KernelMessage, setup, slot::Slot};
use crate::{
    contexts, failover, families, files, host,
    node::Shared,
    secrets::{self, is_secret},
    worktrees,
};

/// Names the home in every kernel's environment, so that `doctor` can tell whose a stray process is.
pub(crate) const HOME_MARK: &str = "TROUPE_KERNEL_OF";
/// Host calls that one kernel has in flight.
const OPEN_CALLS: usize = 20_000;

/// All that a kernel of the agent needs, once its folders are ready.
pub(super) struct Launch {
    pub(super) options: KernelOptions,
    /// For the model.
    pub(super) remarks: Vec<String>,
}

pub(super) async fn start(
    node: &Shared,
    slot: &Slot,
    profile: &Profile,
) -> Result<(Kernel, Restored), Refusal> {
    let Launch { mut options, mut remarks } = prepare(node, slot, profile).await?;
    let mut program = None;
    if let Some(wanted) = &profile.spec.site.python {
        (options.python, program) = find_python(profile, wanted).unzip();
        if program.is_none() {
            remarks.push("The project's Python is missing here, so this kernel runs on Troupe's own, without the project's packages.".to_owned());
        }
    }
    let (kernel, mut restored) = fork(node, slot, &options, program.as_deref()).await?;
    restored.remarks.extend(remarks);
    Ok((kernel, restored))
}

/// The interpreter in the agent's own copy or else the one that was named, and the program that it links to.
fn find_python(profile: &Profile, wanted: &ProjectPython) -> Option<(PathBuf, PathBuf)> {
    [profile.redirect(&wanted.path), wanted.path.clone()].into_iter().map(PathBuf::from).find_map(|path| {
        // The template runs that program outside the sandbox.
        let is_allowed = |program: &PathBuf| !profile.spec.sandbox || *program == Path::new(&wanted.target);
        path.canonicalize().ok().filter(is_allowed).map(|program| (path, program))
    })
}

/// The variables of the agent's kernels.
pub(super) struct Variables {
    pub(super) environment: Environment,
    pub(super) secret_names: Vec<String>,
    lost_secrets: Vec<String>,
}

pub(super) async fn variables(node: &Shared, root: AgentId) -> Result<Variables, Refusal> {
    let (mut environment, lost_secrets) = node.families.environment(root, &node.settings).await?;
    environment.0.insert(HOME_MARK.to_owned(), node.home.path().to_string_lossy().into_owned());
    let secrets = environment.0.iter().filter(|(name, value)| is_secret(name, value));
    Ok(Variables { secret_names: secrets.map(|(name, _)| name.clone()).collect(), environment, lost_secrets })
}

/// Readies the agent's folders too.
pub(super) async fn prepare(node: &Shared, slot: &Slot, profile: &Profile) -> Result<Launch, Refusal> {
    let spec = &profile.spec;
    let Variables { environment, secret_names, lost_secrets } = variables(node, spec.root).await?;
    let current = node.settings.current();
    let config = &current.config;

    let session_dir = PathBuf::from(&profile.session_dir);
    let own_folder =
        if spec.workspace == Workspace::Empty { PathBuf::from(&profile.cwd) } else { session_dir.clone() };
    files::blocking(move || files::create_private_dir(&own_folder)).await.map_err(|error| {
        RefusalKind::Failed.because(format!(
            "cannot create the session folder {}: {error}. Check the disk, and `session_dir` in config.toml.",
            profile.session_dir
        ))
    })?;
    failover::restore_shared_folder(node, profile).await;
    let fence = crate::sandbox::of(node, profile).await?;
    if let Workspace::Worktree(worktree) = &spec.workspace {
        worktrees::ensure_checkout(node, worktree, &session_dir).await?;
    }

    let skills =
        crate::skills::for_kernel(node, profile, &environment, |reason| slot.set_blocked(reason)).await;
    let (keys, secrets) = (node.settings.changes(), node.settings.changes());
    // The node remembers only the latest values of each name, so a family's own may have dropped out.
    let own = secret_names.iter().flat_map(|name| secrets::appearances(name, &environment.0[name]));
    let own: Vec<_> = own.filter(|secret| !current.secrets().contains(secret)).collect();
    let is_copy = matches!(spec.workspace, Workspace::Worktree(_)) || !spec.site.copy_of.is_empty();
    let copy = profile.workspace_top().filter(|_| is_copy).map(|top| FolderCopy {
        top: top.to_owned(),
        sources: spec.site.copy_of.clone(),
        exempt: vec![node.home.path().to_owned(), session_dir.clone()],
    });
    let options = KernelOptions {
        cwd: PathBuf::from(&profile.cwd),
        start_in: profile.start_in().map(str::to_owned),
        copy,
        packages: Some(node.home.packages_dir(spec)),
        python: None,
        session_dir,
        context: spec.context.map(|context| (contexts::path(&node.home, spec.id), context.format)),
        snapshots: config
            .saves_variables()
            .then_some(SnapshotOptions { interval: config.session.auto_save_interval }),
        save_history: config.repl.save_history,
        skills,
        secret_names,
        keys: Keys::new(move || keys.borrow().keys().to_vec()),
        secrets: Keys::of_secrets(move || [secrets.borrow().secrets(), &own].concat()),
        environment,
        sandbox: fence.clone().map(|fence| fence.sandbox),
    };
    let mut launch = Launch { options, remarks: Vec::new() };
    if !lost_secrets.is_empty() {
        launch.remarks.push(format!(
            "A restart lost these secrets, so they are unset: {}. If you need one, say so: it comes back once the user runs any troupe command with it exported.",
            lost_secrets.join(", ")
        ));
    }
    if matches!(spec.workspace, Workspace::Worktree(_)) {
        let failure = setup::run_once(node, slot, profile, &launch, fence).await?;
        launch.remarks.extend(failure);
    }
    Ok(launch)
}

/// `program` is the one that `options.python` links to.
pub(super) async fn fork(
    node: &Shared,
    slot: &Slot,
    options: &KernelOptions,
    program: Option<&Path>,
) -> Result<(Kernel, Restored), Refusal> {
    let shared = families::without_secrets(&options.environment, &node.settings.current());
    let fork = async || {
        let before = slot.blocked_reason();
        let template =
            node.templates.get(&shared, program, |progress| slot.set_blocked(Some(progress))).await?;
        slot.set_blocked(before);
        Ok::<_, Refusal>(template.fork(options.clone()).await)
    };
    let mut forked = fork().await?;
    if matches!(forked, Err(KernelError::TemplateGone)) {
        forked = fork().await?;
    }
    forked.map_err(|error| RefusalKind::Failed.because(error.to_string()))
}

/// Host calls are answered here, so they work whatever the kernel actor and the cell are doing. Each is
/// polled once on arrival, which hands it to the worker in the order that Python made them.
pub(super) async fn serve(
    node: Arc<Shared>,
    caller: Arc<Profile>,
    kernel: Arc<Kernel>,
    actor: ActorRef<KernelMessage>,
) {
    let spawn_order = tokio::sync::Mutex::new(());
    let mut calls = FuturesUnordered::new();
    let mut cancels: HashMap<u64, AbortHandle> = HashMap::new();
    loop {
        let event = tokio::select! {
            biased;
            Some((id, answer)) = calls.next() => {
                cancels.remove(&id);
                if let Ok(answer) = answer {
                    kernel.answer(id, answer);
                }
                continue;
            }
            event = kernel.next() => event,
        };
        match event {
            KernelEvent::Call { id, .. } if calls.len() >= OPEN_CALLS => {
                let message =
                    format!("{OPEN_CALLS} calls to the node are already open. Await some of them first.");
                kernel.answer(id, Err(RefusalKind::Limit.because(message)));
            }
            KernelEvent::Call { id, call } => {
                let (cancel, registration) = AbortHandle::new_pair();
                cancels.insert(id, cancel);
                calls.push(
                    Abortable::new(host::answer(&node, &caller, *call, &spawn_order), registration)
                        .map(move |answer| (id, answer)),
                );
            }
            KernelEvent::Cancelled { id } => cancels.remove(&id).iter().for_each(AbortHandle::abort),
            KernelEvent::Output(text) => {
                let (taken, is_taken) = oneshot::channel();
                let _ = actor.cast(KernelMessage::Output(text, taken));
                let _ = is_taken.await;
            }
            KernelEvent::Finished(result) => {
                let kernel_ended = result.status == CellStatus::Interrupted && kernel.has_ended();
                let _ = actor.cast(KernelMessage::Finished { result, kernel_ended });
            }
            KernelEvent::StaysAwake { reason } => {
                tracing::debug!("the kernel of {} stays awake: {reason}", caller.spec.id);
                let _ = actor.cast(KernelMessage::StaysAwake);
            }
            KernelEvent::Saving => drop(actor.cast(KernelMessage::Saving)),
            KernelEvent::Gone { asleep } => return drop(actor.cast(KernelMessage::Gone { asleep })),
        }
    }
}
