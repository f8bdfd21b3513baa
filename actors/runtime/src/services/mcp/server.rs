//! One server: a supervisor with its own restart budget, and under it the actor that holds the connection.

use std::{future::pending, sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde_json::Value;
use tokio::{sync::watch, time::timeout};
use troupe_protocol::mcp::{McpFault, McpFaultKind};

use super::{
    McpServers,
    launch::{Launch, Target},
    process::{EXIT_WAIT, Process},
    sdk::{Client, Session},
};
use crate::{
    storage::home::Home,
    support::{
        settings::Settings,
        supervision::{self, ChildSpec, FINISHED},
    },
};

/// It covers a launcher that first downloads the server.
const START_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Server {
    pub(super) launch: Arc<Launch>,
    stage: watch::Receiver<Stage>,
}

#[derive(Clone)]
enum Stage {
    Starting,
    /// The receiver gives the cause once this connection is lost.
    Ready(Client, watch::Receiver<Option<McpFault>>),
    /// The next call starts afresh.
    Ended(McpFault),
}

impl Server {
    pub(super) fn new(servers: &McpServers, name: &str, launch: Launch) -> (Self, ChildSpec) {
        let (stage, stages) = watch::channel(Stage::Starting);
        let (launch, on_crash, label) =
            (Arc::new(launch), stage.clone(), format!("mcp {}", name.escape_debug()));
        let instance = Instance {
            home: servers.home.clone(),
            settings: servers.settings.clone(),
            name: name.to_owned(),
            launch: launch.clone(),
            stage,
        };
        let connection = format!("connection to {}", name.escape_debug());
        let children = move |_: &_| {
            let instance = instance.clone();
            vec![ChildSpec::actor(connection.clone(), || Connection, move || instance.clone())]
        };
        let spec = ChildSpec::supervisor(label, supervision::MCP_SERVER, children).temporary(move |reason| {
            on_crash.send_replace(Stage::Ended(unavailable(format!("keeps crashing: {reason}"))));
        });
        (Self { launch, stage: stages }, spec)
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(*self.stage.borrow(), Stage::Ready(..))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stage.has_changed().is_err() || matches!(*self.stage.borrow(), Stage::Ended(_))
    }

    /// Waits out a start or a restart, and then does the work once.
    pub(super) async fn ask<F>(&self, work: impl FnOnce(Client) -> F) -> Result<Value, McpFault>
    where
        F: Future<Output = Result<Value, McpFault>>,
    {
        let mut stages = self.stage.clone();
        let is_decided = |stage: &Stage| match stage {
            Stage::Starting => false,
            Stage::Ready(client, _) => !client.is_closed(),
            Stage::Ended(_) => true,
        };
        let stage = stages.wait_for(is_decided).await.ok().map(|stage| stage.clone());
        let (client, mut loss) = match stage {
            Some(Stage::Ready(client, loss)) => (client, loss),
            Some(Stage::Ended(fault)) => return Err(fault),
            _ => return Err(unavailable("was stopped with its node")),
        };
        let outcome = tokio::select! {
            biased;
            outcome = work(client.clone()) => Some(outcome),
            _ = loss.wait_for(Option::is_some) => None,
        };
        // When the connection is lost, its actor has the more precise cause.
        if let Some(outcome) = outcome.filter(|outcome| outcome.is_ok() || !client.is_closed()) {
            return outcome;
        }
        let cause = loss.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        let cause = cause.unwrap_or_else(|| unavailable("was stopped"));
        Err(cause.kind.because(format!("gave no answer, and the call may have had effects. It {cause}")))
    }
}

fn unavailable(message: impl Into<String>) -> McpFault {
    McpFaultKind::Unavailable.because(message)
}

struct Connection;

#[derive(Clone)]
struct Instance {
    home: Home,
    settings: Settings,
    name: String,
    launch: Arc<Launch>,
    stage: watch::Sender<Stage>,
}

enum End {
    /// The supervisor starts it again.
    Crashed(McpFault),
    /// Another start would not help.
    Final(McpFault),
}

impl Actor for Connection {
    type Msg = ();
    type State = Instance;
    type Arguments = Instance;

    async fn pre_start(&self, _: ActorRef<()>, instance: Instance) -> Result<Instance, ActorProcessingErr> {
        Ok(instance)
    }

    async fn post_start(
        &self,
        myself: ActorRef<()>,
        instance: &mut Instance,
    ) -> Result<(), ActorProcessingErr> {
        let (lost, loss) = watch::channel(None);
        let end = tokio::select! {
            biased;
            () = instance.outdated() => End::Final(unavailable("was stopped, because its settings changed")),
            () = instance.stage.closed() => End::Final(unavailable("was replaced")),
            end = instance.serve(loss) => end,
        };
        match end {
            End::Crashed(fault) => {
                let reason = instance.launch.blank(&format!("it {fault}"));
                instance.stage.send_replace(Stage::Starting);
                lost.send_replace(Some(fault));
                Err(reason.into())
            }
            End::Final(fault) => {
                tracing::info!(
                    "the MCP server {:?} {}",
                    instance.name,
                    instance.launch.blank(&fault.message)
                );
                instance.stage.send_replace(Stage::Ended(fault.clone()));
                lost.send_replace(Some(fault));
                if let Some(supervisor) = myself.try_get_supervisor() {
                    supervisor.stop(Some(FINISHED.to_owned()));
                }
                Ok(())
            }
        }
    }
}

impl Instance {
    async fn outdated(&self) {
        let mut changes = self.settings.changes();
        loop {
            let current = changes.borrow_and_update().clone();
            let server = current.config.mcp_servers.get(&self.name);
            let launch = server.and_then(|server| Launch::of(&self.name, server, &current, &self.home).ok());
            if launch.as_ref() != Some(&*self.launch) || changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn serve(&self, loss: watch::Receiver<Option<McpFault>>) -> End {
        let mut process = None;
        let late =
            || McpFaultKind::Timeout.because(format!("did not start within {} s", START_LIMIT.as_secs()));
        let session =
            match timeout(START_LIMIT, self.connect(&mut process)).await.unwrap_or_else(|_| Err(late())) {
                Ok(session) => session,
                Err(fault) => return End::Final(with_exit_report(fault, process).await),
            };
        self.stage.send_replace(Stage::Ready(session.client(), loss));
        let fault = tokio::select! {
            fault = session.closed() => fault,
            () = exited(process.as_mut()) => unavailable("ended"),
        };
        End::Crashed(with_exit_report(fault, process).await)
    }

    async fn connect(&self, process: &mut Option<Process>) -> Result<Session, McpFault> {
        match &self.launch.target {
            Target::Web { url, headers } => Session::over_http(url, headers).await,
            Target::Program(program) => {
                let (started, stdin, stdout) = Process::start(program).map_err(|error| {
                    unavailable(format!(
                        "cannot run {:?} in {}: {error}. Check its `command` and `cwd` in settings.json.",
                        program.command,
                        program.cwd.display()
                    ))
                })?;
                tokio::select! {
                    session = Session::over_pipes(stdin, stdout) => session,
                    () = exited(Some(process.insert(started))) => Err(unavailable("ended as it started")),
                }
            }
        }
    }
}

/// Detects a server's exit even if its child process keeps the pipes open. The last answer gets time to arrive.
async fn exited(process: Option<&mut Process>) {
    match process {
        Some(process) => process.exited().await,
        None => pending().await,
    }
    tokio::time::sleep(EXIT_WAIT).await;
}

async fn with_exit_report(mut fault: McpFault, process: Option<Process>) -> McpFault {
    if let Some(mut process) = process {
        fault.message += &process.exit_report().await;
    }
    fault
}
