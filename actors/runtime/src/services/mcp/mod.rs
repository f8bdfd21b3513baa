//! This node's MCP servers. Each starts on first use, under a supervisor of its own, and all agents here
//! share it. Calls run in their callers' tasks, so a server that hangs holds up only those who wait for it.

mod launch;
mod process;
mod sdk;
mod server;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use troupe_config::{Config, McpServer};
use troupe_protocol::{
    Refusal, RefusalKind,
    mcp::{McpAnswer, McpFault, McpServerInfo},
};

use self::{launch::Launch, server::Server};
use crate::{
    storage::home::Home,
    support::{
        settings::Settings,
        supervision::{self, ChildSpec, Plan, Port, Supervisor, SupervisorMessage},
    },
};

/// One message in either direction, and a whole list of tools.
const MESSAGE_BYTES: usize = 16 << 20;

pub(crate) struct McpServers {
    node_name: String,
    home: Home,
    settings: Settings,
    supervisor: Port<SupervisorMessage>,
    started: Mutex<BTreeMap<String, Server>>,
}

impl McpServers {
    pub(crate) fn new(node_name: String, home: Home, settings: Settings) -> Self {
        Self { node_name, home, settings, supervisor: Port::default(), started: Mutex::default() }
    }

    pub(crate) fn spec(&self) -> ChildSpec {
        let port = self.supervisor.clone();
        let plan = move || Plan { policy: supervision::NODE, children: Vec::new(), port: port.clone() };
        ChildSpec::actor("mcp servers", || Supervisor, plan)
    }
}

/// The servers that an agent may call.
fn open_to(config: &Config, sandboxed: bool) -> impl Iterator<Item = (&String, &McpServer)> {
    config.mcp_servers.iter().filter(move |(_, server)| server.allow_sandboxed || !sandboxed)
}

/// One agent's access to the servers.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) servers: &'a McpServers,
    pub(crate) sandboxed: bool,
}

impl Access<'_> {
    pub(crate) fn list(self) -> Vec<McpServerInfo> {
        let (current, started) = (self.servers.settings.current(), self.servers.started.lock());
        let describe = |(name, server): (&String, &McpServer)| McpServerInfo {
            name: name.clone(),
            transport: server.transport.name().to_owned(),
            running: started.get(name).is_some_and(Server::is_ready),
        };
        open_to(&current.config, self.sandboxed).map(describe).collect()
    }

    pub(crate) fn check(self, name: &str) -> Result<(), Refusal> {
        self.launch(name).map(drop)
    }

    pub(crate) async fn list_tools(self, name: &str) -> Result<McpAnswer, Refusal> {
        self.ask(name, sdk::Client::list_tools).await
    }

    pub(crate) async fn call_tool(
        self,
        name: &str,
        tool: String,
        arguments: &str,
    ) -> Result<McpAnswer, Refusal> {
        if arguments.len() > MESSAGE_BYTES {
            let limit = MESSAGE_BYTES >> 20;
            return Err(
                RefusalKind::Limit.because(format!("the arguments are past the limit of {limit} MiB"))
            );
        }
        let arguments: Map<String, Value> = serde_json::from_str(arguments)
            .map_err(|error| RefusalKind::Usage.because(format!("the arguments cannot be sent: {error}")))?;
        self.ask(name, |client| client.call_tool(tool, arguments)).await
    }

    async fn ask<F>(self, name: &str, work: impl FnOnce(sdk::Client) -> F) -> Result<McpAnswer, Refusal>
    where
        F: Future<Output = Result<Value, McpFault>>,
    {
        let supervisor = self.servers.supervisor.actor().await;
        let server = {
            let mut started = self.servers.started.lock();
            let launch = self.launch(name)?;
            started.retain(|_, server| !server.has_ended());
            started.get(name).filter(|server| *server.launch == launch).cloned().unwrap_or_else(|| {
                let (server, spec) = Server::new(self.servers, name, launch);
                let _ = supervisor.cast(SupervisorMessage::Add(spec));
                started.insert(name.to_owned(), server.clone());
                server
            })
        };
        Ok(match server.ask(work).await {
            Ok(value) => McpAnswer::Value(value),
            Err(fault) => {
                let message = format!("the MCP server {name:?} {}", server.launch.blank(&fault.message));
                McpAnswer::Fault(McpFault { message, ..fault })
            }
        })
    }

    fn launch(self, name: &str) -> Result<Launch, Refusal> {
        let (current, node) = (self.servers.settings.current(), &self.servers.node_name);
        let Some(server) = current.config.mcp_servers.get(name) else {
            let known: Vec<_> = open_to(&current.config, self.sandboxed).map(|(name, _)| name).collect();
            return Err(RefusalKind::NotFound.because(format!(
                "node {node} has no MCP server named {name:?}; it has {known:?}. The user adds one there with `troupe mcp add`."
            )));
        };
        if self.sandboxed && !server.allow_sandboxed {
            return Err(RefusalKind::Config.because(format!(
                "the MCP server {name:?} runs outside the sandbox, so a sandboxed agent may not call it. The user can allow that with `allow_sandboxed` in its entry in settings.json."
            )));
        }
        Launch::of(name, server, &current, &self.servers.home)
    }
}
