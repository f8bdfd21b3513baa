//! The UI's requests to its node. Each runs as a task, and reports through one channel.

use std::{path::Path, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc::UnboundedSender,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use troupe_config::{Login, Provider};
use troupe_protocol::{
    AgentId, CommandId,
    client::{AgentInfo, NewRoot, Reply, Request},
    conversation::Image,
    jobs::JobId,
};

use super::{
    app::{Event, is_users_command},
    status::Link,
};
use crate::{
    attachments,
    connection::{Backoff, Connection, Flow, LocalHome, call_once},
    export,
    failure::{Context, Exit, Result},
    prompt::Prompt,
};

/// How many entries are fetched at a time.
pub(super) const PAGE: usize = 200;
/// The first paint waits for these, so they are about a screenful.
const FIRST_PAGE: usize = 30;
/// How often the node is pinged, and how soon a refused request is retried.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Backend {
    pub local: LocalHome,
    pub events: UnboundedSender<Event>,
}

impl Backend {
    pub(super) fn report(&self, event: Event) {
        // Nobody listens once the UI has closed.
        let _ = self.events.send(event);
    }

    async fn connect(&self) -> Result<Connection<'_>> {
        Connection::open_unchecked(&self.local).await
    }

    /// Sends a request, first attaching the files in `folder` that its text mentions.
    pub(super) async fn call(
        &self,
        mut request: Request,
        folder: String,
        pastes: Vec<Arc<str>>,
    ) -> Result<Reply> {
        let mut warnings = Vec::new();
        if let Some((text, images)) = message_of(&mut request) {
            let typed = text.clone();
            let attach = move || attachments::with_mentions(typed, &pastes, Path::new(&folder));
            (Prompt { text: *text, images: *images }, warnings) =
                spawn_blocking(attach).await.context("cannot read the files")??;
        }
        let reply = self.connect().await?.call(&request).await?;
        warnings.into_iter().for_each(|warning| self.report(Event::Said(Err(Exit::Usage.because(warning)))));
        Ok(reply)
    }

    pub(super) async fn shell(self, command: CommandId, agent: AgentId, line: String, shown: bool) {
        let (job, request) =
            (JobId::new(agent, command.0), Request::Shell { command, agent: agent.to_string(), line, shown });
        let on_reply = |reply| {
            if let Reply::Output { text } = reply {
                self.report(Event::ShellOutput(job, text));
            }
            Ok(Flow::More)
        };
        let run = async {
            let last = self.connect().await?.attempt(&request, on_reply).await?;
            last.map(drop).ok_or_else(|| {
                Exit::Failed.because("the node restarted. If the command had begun it goes on, and its output shows when it ends")
            })
        };
        self.report(Event::ShellEnded(job, run.await));
    }

    pub(super) async fn resume(
        &self,
        agent: &str,
        template: &troupe_protocol::client::NewRoot,
    ) -> Result<Reply> {
        let mut node = self.connect().await?;
        let found = node.find(agent).await?;
        Ok(Reply::Agent { agent: Box::new(node.resume_like(found.id, template).await?) })
    }

    pub(super) async fn delete_if_empty(&self, agent: AgentId) -> Result {
        self.connect().await?.delete_if_empty(agent).await
    }

    pub(super) async fn export(&self, agent: AgentId, file: Option<String>) -> Result<String> {
        let path = export::write(&mut self.connect().await?, agent, file.as_deref()).await?;
        Ok(format!("Wrote {}", path.display()))
    }

    pub(super) async fn log_in(&self, login: &Login) -> Result<Provider> {
        let provider = login.store(self.local.home.path(), &self.local.environment)?;
        self.local.reload_node().await;
        Ok(provider)
    }

    pub(super) async fn remember_model(&self, provider: &str, id: &str) -> Result<String> {
        Login::remember_model(self.local.home.path(), provider, id)?;
        self.local.reload_node().await;
        Ok(format!("{provider}/{id} is now the default model of {provider}."))
    }

    /// Detects a frozen node, whose connection stays open, by asking it for its status.
    pub(super) async fn ping_node(self) {
        let (mut client, mut was_silent) = (None, false);
        loop {
            sleep(PING_INTERVAL).await;
            let ask = async {
                let mut connected = match client.take() {
                    Some(connected) => connected,
                    None => self.local.try_connect().await.ok()??,
                };
                call_once(&mut connected, &Request::Status).await.ok().map(|_| connected)
            };
            let answer = timeout(PING_TIMEOUT, ask).await;
            if answer.is_err() != was_silent {
                was_silent = answer.is_err();
                self.report(Event::Silence(was_silent));
            }
            client = answer.ok().flatten();
        }
    }

    pub(super) async fn follow_transcript(self, agent: AgentId, view: u64) {
        let request = |after| Request::Tail { agent: agent.to_string(), last: FIRST_PAGE, after };
        let on_reply = |reply| self.report(Event::Transcript { view, reply });
        // The family's stream reports connection problems. This one reports only refusals, each once.
        let mut told = None;
        let on_break = |link| {
            if let Link::Refused(reason) = link
                && told.replace(reason.clone()).as_ref() != Some(&reason)
            {
                self.report(Event::Said(Ok(format!("Cannot load the conversation yet: {reason}"))));
            }
        };
        self.stream(request, on_reply, on_break).await;
    }

    pub(super) async fn follow_family(self, agent: AgentInfo, view: u64) {
        let report_link = |link| self.report(Event::Link { view, link });
        let root = loop {
            match self.root_of(agent.clone()).await {
                Ok(root) => break root,
                Err(failure) => report_link(Link::Refused(failure.message)),
            }
            sleep(PING_INTERVAL).await;
        };
        let on_reply = |reply| {
            if let Reply::Tree { agents } = reply {
                self.report(Event::Family { view, agents });
            }
        };
        self.stream(|_| Request::Watch { agent: root.to_string() }, on_reply, report_link).await;
    }

    async fn root_of(&self, mut agent: AgentInfo) -> Result<AgentId> {
        while let Some(parent) = agent.parent {
            agent = self.connect().await?.find(&parent.to_string()).await?;
        }
        Ok(agent.id)
    }

    pub(super) async fn follow_cluster(self) {
        let on_reply = |reply| {
            if let Reply::Cluster { change } = reply {
                self.report(Event::Cluster(change));
            }
        };
        self.stream(|_| Request::WatchCluster, on_reply, |link| self.report(Event::ClusterLink(link))).await;
    }

    /// Streams a request, resuming after the last entry whenever it breaks. Never restarts a node that was shut down.
    async fn stream(
        &self,
        request: impl Fn(Option<u64>) -> Request,
        mut on_reply: impl FnMut(Reply),
        mut on_break: impl FnMut(Link),
    ) {
        let mut node = Connection::unconnected(&self.local);
        let (mut after, mut backoff) = (None, Backoff::default());
        loop {
            let request = request(after);
            let attempt = node.attempt(&request, |reply| {
                if let Reply::Entry { entry } = &reply {
                    after = Some(entry.seq);
                }
                backoff = Backoff::default();
                on_reply(reply);
                Ok(Flow::More)
            });
            match attempt.await {
                Ok(Some(reply)) => return on_reply(reply),
                Ok(None) => {
                    on_break(Link::Lost);
                    backoff.wait().await;
                }
                Err(failure) => {
                    on_break(Link::Refused(failure.message));
                    sleep(PING_INTERVAL).await;
                }
            }
        }
    }
}

/// The text and the pictures of a request that becomes a message.
fn message_of(request: &mut Request) -> Option<(&mut String, &mut Vec<Image>)> {
    match request {
        Request::Send { text, images, .. }
        | Request::Start { root: NewRoot { prompt: text, images, .. }, .. } => Some((text, images)),
        Request::Command { line, sending, .. } => {
            is_users_command(line).then_some((line, &mut sending.images))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_template_or_a_skill_takes_attachments() {
        let takes = |line: &str| {
            let (command, agent) = (troupe_runtime::new_command(), "lead".to_owned());
            let mut request =
                Request::Command { command, agent, line: line.to_owned(), sending: Default::default() };
            message_of(&mut request).is_some()
        };
        assert_eq!(
            ["/review @a", "/skill:x @a", "/Name @a", "/rename @a"].map(takes),
            [true, true, false, false]
        );
    }
}
