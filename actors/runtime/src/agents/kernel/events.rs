//! Handling a live kernel's events: its output, results and host calls.

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable},
    stream::FuturesUnordered,
};
use ractor::ActorRef;
use tokio::sync::oneshot;
use troupe_core::Profile;
use troupe_kernel::{Kernel, KernelEvent};
use troupe_protocol::{RefusalKind, conversation::CellStatus};

use super::{actor::KernelMessage, saves};
use crate::{
    agents::{hooks::HostCalls, slot::Slot},
    storage::session::SessionDir,
};

/// Host calls that one kernel has in flight.
const OPEN_CALLS: usize = 20_000;

/// Host calls are answered here, so they work whatever the kernel actor and the cell are doing. Each is
/// polled once on arrival, which hands it to the worker in the order that Python made them.
pub(super) async fn serve(
    host: Arc<dyn HostCalls>,
    slot: Arc<Slot>,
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
                    Abortable::new(host.answer(&caller, *call, &spawn_order), registration)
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
            KernelEvent::Saved => slot.note_save(),
            KernelEvent::Gone { asleep } => {
                let _ = actor.cast(KernelMessage::Gone { asleep });
                if caller.spec.replicated {
                    saves::until_saved(SessionDir::of(&caller)).await;
                    slot.note_save();
                }
                return;
            }
        }
    }
}
