//! The session that commands apply to, and the commands that replace it with another.

use std::{path::Path, rc::Rc};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};
use troupe_protocol::{
    AgentId,
    agent::Outcome,
    client::{AgentInfo, NewRoot, Request},
    command::ClientAction,
    mail::{Control, Sender},
    transcript::Item,
};

use super::{Server, lines::Output, prompts, questions, refuse};
use crate::{
    connection::{Connection, unpack},
    events::{history, runs::Runs},
    failure::{Exit, Failure, Result},
    folders,
};

pub(super) struct Session {
    pub runs: Rc<Runs>,
    /// This process made the agent, and it has no name of the user's.
    is_disposable: bool,
    /// Dropping it ends the events.
    _task: JoinSet<()>,
}

/// A user's message that began a turn.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ForkPoint {
    entry_id: String,
    text: String,
    #[serde(skip)]
    turn: u64,
}

impl Session {
    /// Returns once no event of the agent can be missed.
    pub(super) async fn open(
        node: &mut Connection<'_>,
        agent: AgentId,
        is_disposable: bool,
        output: &Rc<Output>,
        lost: &watch::Sender<Option<String>>,
    ) -> Result<Self> {
        let (local, events) = (node.local().clone(), output.clone());
        let agent = node.find(&agent.to_string()).await?;
        let runs = Rc::new(Runs::new(agent, local.config()?, move |event| events.event(event)));
        let (mut task, followed, output, lost) = (JoinSet::new(), runs.clone(), output.clone(), lost.clone());
        let mut loss = lost.subscribe();
        task.spawn_local(async move {
            tokio::select! {
                failure = followed.follow(&local) => drop(lost.send_replace(Some(failure.message))),
                () = questions::pass_on(&local, &followed, &output) => {}
                () = prompts::report_queue(&followed, &output) => {}
            }
        });
        tokio::select! {
            () = runs.follower.attached() => {}
            Ok(reason) = loss.wait_for(Option::is_some) => {
                return Err(Exit::Failed.because(reason.clone().unwrap_or_default()));
            }
        }
        Ok(Self { runs, is_disposable, _task: task })
    }
}

/// The file that stands for a session. It is on the agent's node.
pub(super) fn file_of(agent: &AgentInfo) -> String {
    format!("{}/transcript.jsonl", agent.session_dir)
}

impl Server<'_> {
    /// Goes on with the root that a slash command makes.
    pub(super) async fn branch(&mut self, line: &str) -> Result<Value> {
        match self.node.command(self.id(), line.to_owned()).await? {
            (_, Some(ClientAction::Switch { agent })) => self.switch_to(agent.id, true).await,
            _ => Err(Failure::unexpected_reply()),
        }
    }

    pub(super) async fn fork(&mut self, entry_id: &str) -> Result<Value> {
        let Some(point) = self.fork_points().await?.into_iter().find(|point| point.entry_id == entry_id)
        else {
            return refuse(format!(
                "{entry_id:?} is not a message that began a turn with a checkpoint. get_fork_messages lists those."
            ));
        };
        let mut data = self.branch(&format!("/fork --at {}", point.turn)).await?;
        data["text"] = point.text.into();
        Ok(data)
    }

    pub(super) async fn fork_points(&mut self) -> Result<Vec<ForkPoint>> {
        let agent = self.id();
        let mut turns =
            unpack!(self.node.call(&Request::Turns { agent: agent.to_string() }).await?, Turns { turns });
        let entries = history::read(&mut self.node, agent, u64::MAX).await?;
        let points = entries.into_iter().filter_map(|entry| match entry.item {
            // A turn's checkpoint and its first messages are one commit, so they have the same time.
            Item::Heard(letter) if letter.from == Sender::User => {
                let turn = turns.remove(turns.iter().position(|turn| turn.at == entry.at)?).turn;
                Some(ForkPoint { entry_id: entry.seq.to_string(), text: letter.text, turn })
            }
            _ => None,
        });
        Ok(points.collect())
    }

    /// Takes the `sessionFile` of an agent, any other session file, or an agent's name or id.
    pub(super) async fn switch_session(&mut self, named: &str) -> Result<Value> {
        let file = folders::absolute(Path::new(named)).ok().filter(|file| Path::new(file).is_file());
        let is_meant = |agent: &AgentInfo| {
            let own = file_of(agent);
            own == named || (file.is_some() && folders::absolute(Path::new(&own)).ok() == file)
        };
        let agent = match (self.node.agents(true).await?.into_iter().find(is_meant), file) {
            (Some(agent), _) => agent,
            (None, Some(file)) => {
                let root =
                    self.node.start(NewRoot { session_file: Some(file), ..self.template.clone() }).await?;
                return self.switch_to(root.id, false).await;
            }
            (None, None) => self.node.find(named).await.map_err(|failure| {
                Exit::Usage.because(format!("There is no file {named:?}, and {}", failure.message))
            })?,
        };
        self.continue_with(agent.id).await
    }

    pub(super) async fn continue_with(&mut self, agent: AgentId) -> Result<Value> {
        self.node.resume_like(agent, &self.template).await?;
        self.switch_to(agent, false).await
    }

    async fn switch_to(&mut self, agent: AgentId, is_disposable: bool) -> Result<Value> {
        if agent != self.id() {
            self.end_work().await?;
            self.session.runs.close(Outcome::Interrupted);
            self.output.hold();
            let next = Session::open(&mut self.node, agent, is_disposable, &self.output, &self.lost).await?;
            let left = std::mem::replace(&mut self.session, next);
            let unused = left.is_disposable.then_some(left.runs.follower.agent);
            drop(left);
            if let Some(unused) = unused {
                let _ = self.node.delete_if_empty(unused).await;
            }
        }
        Ok(json!({ "cancelled": false }))
    }

    pub(super) async fn rename(&mut self, name: &str) -> Result {
        self.node.control(self.id().to_string(), Control::Rename { name: name.to_owned() }).await?;
        self.session.is_disposable = false;
        self.output.event(json!({ "type": "session_info_changed", "name": name }));
        Ok(())
    }

    /// Programs often start one only to list models. Its root would be the one that `-c` continues.
    pub(super) async fn delete_if_unused(&mut self) {
        if self.session.is_disposable {
            let agent = self.id();
            let _ = self.node.delete_if_empty(agent).await;
        }
    }
}
