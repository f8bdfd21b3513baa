//! The kernel actor's tasks: starting the Python process, and serving what it says.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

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
    Refusal, RefusalKind,
    agent::Workspace,
    conversation::{CellStatus, Restored},
};

use super::{kernel::KernelMessage, slot::Slot};
use crate::{contexts, failover, families, files, host, node::Shared, secrets::is_secret, worktrees};

/// Names the home in every kernel's environment, so that `doctor` can tell whose a stray process is.
pub(crate) const HOME_MARK: &str = "TROUPE_KERNEL_OF";
/// Host calls that one kernel has in flight.
const OPEN_CALLS: usize = 20_000;

pub(super) async fn start(
    node: &Shared,
    slot: &Slot,
    profile: &Profile,
) -> Result<(Kernel, Restored), Refusal> {
    fork(node, slot, &options(node, slot, profile).await?).await
}

/// Readies the agent's folders too.
pub(super) async fn options(node: &Shared, slot: &Slot, profile: &Profile) -> Result<KernelOptions, Refusal> {
    let spec = &profile.spec;
    let mut environment =
        node.families.environment(spec.root, &node.settings, |reason| slot.hinder(reason)).await?;
    environment.0.insert(HOME_MARK.to_owned(), node.home.path().to_string_lossy().into_owned());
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

    let skills = crate::skills::for_kernel(node, profile, &environment, |reason| slot.hinder(reason)).await;
    let secrets = environment.0.iter().filter(|(name, value)| is_secret(name, value));
    let settings = node.settings.changes();
    Ok(KernelOptions {
        cwd: PathBuf::from(&profile.cwd),
        session_dir,
        context: spec.context.map(|context| (contexts::path(&node.home, spec.id), context.format)),
        snapshots: config
            .saves_variables()
            .then_some(SnapshotOptions { interval: config.session.auto_save_interval }),
        save_history: config.repl.save_history,
        skills,
        secret_names: secrets.map(|(name, _)| name.clone()).collect(),
        keys: Keys::new(move || settings.borrow().keys().to_vec()),
        environment,
        sandbox: fence.map(|fence| fence.sandbox),
    })
}

pub(super) async fn fork(
    node: &Shared,
    slot: &Slot,
    options: &KernelOptions,
) -> Result<(Kernel, Restored), Refusal> {
    let shared = families::without_secrets(&options.environment, &node.settings.current());
    let fork = async || {
        let template = node.templates.get(&shared, |progress| slot.hinder(Some(progress))).await?;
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
                    Abortable::new(host::answer(&node, &caller, call), registration)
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
                tracing::debug!("the kernel of {} stays awake: {reason}", caller.spec.id)
            }
            KernelEvent::Gone { asleep } => return drop(actor.cast(KernelMessage::Gone { asleep })),
        }
    }
}
