//! `--mode acp`: the Agent Client Protocol on stdin and stdout, for editors. A session is an agent, and
//! has its id. This module is the only user of the protocol's crate.

mod auth;
mod conversation;
mod diffs;
mod prompt;
mod servers;
mod turns;
mod updates;

use std::{collections::HashMap, io, path::Path, sync::Arc};

use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, JsonRpcResponse, Lines, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo, Responder,
        schema::{
            AgentCapabilities, AuthenticateRequest, AuthenticateResponse, CancelNotification, Implementation,
            InitializeRequest, InitializeResponse, LoadSessionRequest, LoadSessionResponse, McpCapabilities,
            NewSessionRequest, NewSessionResponse, PromptCapabilities, PromptRequest, PromptResponse,
            SessionId,
        },
    },
};
use futures_util::{Sink, Stream, sink, stream};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use troupe_protocol::{
    RELEASE,
    client::{NewRoot, Request},
    goals::Mission,
    limits::FRAME_BYTES,
    mail::Control,
};

pub(crate) use self::auth::LOGIN;
use self::{conversation::Conversation, servers::Servers};
use crate::{
    connection::{Connection, LocalHome},
    failure::{Context, Exit, Failure, Result},
    folders, terminal,
};

type Editor = ConnectionTo<Client>;

/// The most open sessions. Each holds a connection to the node.
const SESSIONS: usize = 256;

struct Server {
    local: LocalHome,
    /// The options for each new session's root. The editor supplies the folder.
    template: NewRoot,
    sessions: Mutex<HashMap<SessionId, Arc<Conversation>>>,
}

/// Serves until stdin closes. The agents go on.
pub(crate) async fn serve(local: &LocalHome, template: NewRoot) -> Result {
    let server = Arc::new(Server { local: local.clone(), template, sessions: Mutex::default() });
    let [starter, loader, prompter, canceller, authenticator] = [(); 5].map(|()| server.clone());
    // A running handler blocks all other messages, so work that waits for the node is spawned as a task.
    let agent = Agent
        .v1()
        .name("troupe")
        .on_receive_request(
            async |request: InitializeRequest, responder, _| responder.respond(initialize_response(&request)),
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: AuthenticateRequest, responder, _| {
                let Server { local, template, .. } = &*authenticator;
                let checked =
                    auth::authenticate(local, template.model.as_deref(), &request.method_id.to_string());
                responder
                    .respond_with_result(checked.map(|()| AuthenticateResponse::new()).map_err(Error::from))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: NewSessionRequest, responder, editor: Editor| {
                let starting = starter.clone().start(request, editor.clone());
                editor.spawn(respond(starting, responder, |session| {
                    NewSessionResponse::new(session.id.clone())
                }))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: LoadSessionRequest, responder, editor: Editor| {
                let loading = loader.clone().load(request, editor.clone());
                editor.spawn(respond(loading, responder, |_| LoadSessionResponse::new()))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: PromptRequest, responder, editor: Editor| {
                // The turn begins outside the task, so that a cancel right after the prompt finds it.
                let turn =
                    prompter.session(&request.session_id).and_then(|session| Ok(session.begin_turn()?));
                editor.spawn(async move {
                    let ended = async { Ok(PromptResponse::new(turn?.take(request.prompt).await?)) };
                    responder.respond_with_result(ended.await)
                })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _| {
                match canceller.session(&cancel.session_id) {
                    Ok(session) => session.cancel(),
                    Err(failure) => terminal::warn(&failure.message),
                }
                Ok(())
            },
            on_receive_notification!(),
        );
    agent.connect_to(stdio()).await.context("the connection to the editor failed")
}

/// Answers a request that opens a session. The commands follow, since the editor must know the session first.
async fn respond<R: JsonRpcResponse>(
    opening: impl Future<Output = Result<Arc<Conversation>, Error>>,
    responder: Responder<R>,
    response: fn(&Conversation) -> R,
) -> Result<(), Error> {
    match opening.await {
        Ok(session) => {
            responder.respond(response(&session))?;
            session.advertise_commands().await;
            Ok(())
        }
        Err(error) => responder.respond_with_error(error),
    }
}

/// Always offers version 1. An editor that asked for another decides whether to continue.
fn initialize_response(request: &InitializeRequest) -> InitializeResponse {
    let prompts = PromptCapabilities::new().embedded_context(true).image(true);
    let capabilities = AgentCapabilities::new().load_session(true).prompt_capabilities(prompts);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities.mcp_capabilities(McpCapabilities::new().http(true)))
        .auth_methods(vec![auth::method(request.client_capabilities.auth.terminal)])
        .agent_info(Implementation::new("troupe", RELEASE).title("Troupe".to_owned()))
}

impl Server {
    async fn start(
        self: Arc<Self>,
        request: NewSessionRequest,
        editor: Editor,
    ) -> Result<Arc<Conversation>, Error> {
        self.admit()?;
        let mut root = NewRoot { cwd: folder(&request.cwd)?, ..self.template.clone() };
        let mission = std::mem::take(&mut *root.mission);
        let mut node = Connection::open(&self.local).await?;
        let agent = node.start(root).await?;
        if mission != Mission::default() {
            // Sent as a control, so that the mission does not start before the first prompt.
            node.control(agent.id.to_string(), Control::SetMission { mission }).await?;
        }
        let id = SessionId::new(agent.id.to_string());
        let servers = Servers::new(request.mcp_servers);
        Ok(self.keep(Conversation::open(self.local.clone(), editor, id, &agent, servers)?).await?)
    }

    async fn load(
        self: Arc<Self>,
        request: LoadSessionRequest,
        editor: Editor,
    ) -> Result<Arc<Conversation>, Error> {
        self.admit()?;
        let mut node = Connection::open(&self.local).await?;
        let agent = match node.find(&request.session_id.to_string()).await {
            // Editors drop a session that is unknown, so a node that fails must not pass for that.
            Err(failure) if failure.exit == Exit::Failed && node.call(&Request::Status).await.is_ok() => {
                return Err(Error::new(ErrorCode::RESOURCE_NOT_FOUND, failure.message));
            }
            found => found?,
        };
        let template = NewRoot { cwd: folder(&request.cwd)?, ..self.template.clone() };
        let agent = node.resume_like(agent.id, &template).await?;
        let (id, servers) = (request.session_id, Servers::new(request.mcp_servers));
        Ok(self.keep(Conversation::open(self.local.clone(), editor, id, &agent, servers)?).await?)
    }

    fn admit(&self) -> Result {
        if self.sessions.lock().len() >= SESSIONS {
            return Err(Exit::Failed
                .because(format!("{SESSIONS} sessions are open; start another `troupe --mode acp`")));
        }
        Ok(())
    }

    async fn keep(&self, session: Arc<Conversation>) -> Result<Arc<Conversation>> {
        if let Some(earlier) = self.sessions.lock().insert(session.id.clone(), session.clone()) {
            earlier.close("the session was loaded again");
        }
        session.replayed().await.map(|()| session)
    }

    fn session(&self, id: &SessionId) -> Result<Arc<Conversation>, Error> {
        self.sessions.lock().get(id).cloned().ok_or_else(|| {
            let message = format!("the session {id} is not open; send session/new or session/load first");
            Error::new(ErrorCode::RESOURCE_NOT_FOUND, message)
        })
    }
}

fn folder(path: &Path) -> Result<String> {
    folders::absolute(path).ok().filter(|_| path.is_absolute() && path.is_dir()).ok_or_else(|| {
        Exit::Usage
            .because(format!("cannot work in {}; give the absolute path of a folder as cwd", path.display()))
    })
}

impl From<Failure> for Error {
    fn from(Failure { exit, message }: Failure) -> Self {
        let code = match exit {
            _ if auth::needs_login(&message) => ErrorCode::AUTH_REQUIRED,
            Exit::Usage => ErrorCode::INVALID_PARAMS,
            _ => ErrorCode::INTERNAL_ERROR,
        };
        Self::new(code, message)
    }
}

/// Stdin and stdout as lines of a bounded length.
fn stdio() -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send>
{
    let outgoing = sink::unfold(tokio::io::stdout(), async |mut stdout, line: String| {
        stdout.write_all((line + "\n").as_bytes()).await?;
        stdout.flush().await.map(|()| stdout)
    });
    let incoming = stream::try_unfold(BufReader::new(tokio::io::stdin()), async |mut stdin| {
        loop {
            let mut bytes = Vec::new();
            if (&mut stdin).take(FRAME_BYTES as u64 + 1).read_until(b'\n', &mut bytes).await? == 0 {
                return Ok(None);
            }
            if bytes.len() > FRAME_BYTES {
                return Err(io::Error::other(format!("a message is larger than {} MiB", FRAME_BYTES >> 20)));
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                return Ok(Some((line.to_owned(), stdin)));
            }
        }
    });
    Lines::new(outgoing, incoming)
}
