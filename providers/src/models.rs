//! The handle that requests go through, and its loop of attempts.

use std::{env, fmt, sync::Arc, time::Duration};

use troupe_protocol::{
    conversation::{Delta, ModelReply},
    environment::Environment,
};

use crate::{Endpoint, Fault, Prompt, RetryPolicy, chat::Chat, connections::Connections};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Delta(Delta),
    /// `attempt`, counted from 1, has failed and its deltas are void. The next starts after `delay`.
    Retrying {
        attempt: u32,
        delay: Duration,
        fault: Fault,
    },
}

/// Clones share their connections, and what they have learned about each server.
#[derive(Clone)]
pub struct Models {
    connections: Arc<Connections>,
    chat: Arc<Chat>,
}

impl Models {
    /// Takes its proxies from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` in `environment`.
    pub fn new(environment: &Environment) -> Self {
        Self { connections: Arc::new(Connections::new(environment)), chat: Arc::default() }
    }

    /// Asks for one whole reply, trying again where that can help. Dropping the future ends the request.
    pub async fn complete(
        &self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        retry: &RetryPolicy,
        mut progress: impl FnMut(Progress) + Send,
    ) -> Result<ModelReply, Fault> {
        let mut attempt = 1;
        loop {
            let mut on_delta = |delta| progress(Progress::Delta(delta));
            let failure = match self.chat.attempt(&self.connections, endpoint, prompt, &mut on_delta).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let fault = failure.explain(endpoint);
            if !fault.kind.is_retryable() || attempt >= retry.max_attempts {
                return Err(fault);
            }
            let delay = retry.delay(attempt, failure.retry_after);
            progress(Progress::Retrying { attempt, delay, fault });
            tokio::time::sleep(delay).await;
            attempt += 1;
        }
    }
}

/// Takes its proxies from this process's environment.
impl Default for Models {
    fn default() -> Self {
        let text =
            env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::new(&text.collect())
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Models").finish_non_exhaustive()
    }
}
