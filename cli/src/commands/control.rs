//! `interrupt`, `stop`, `delete`, `rename` and `actors kill`.

use serde_json::json;
use troupe_protocol::{client::Request, mail::Control};

use crate::{
    arguments::Target,
    connection::{Connection, Flow, LocalHome},
    failure::{Exit, Result},
    terminal,
};

pub(super) async fn run(local: &LocalHome, Target { agent, format }: Target, control: Control) -> Result {
    let mut node = match control {
        Control::Interrupt | Control::Stop => Connection::open_unchecked(local).await?,
        _ => Connection::open(local).await?,
    };
    let (found, pending) = node.control(agent.clone(), control.clone()).await?;
    let done = match control {
        Control::Interrupt => format!("interrupted {}", found.name),
        Control::Stop => format!("stopped {}", found.name),
        Control::Delete => format!("deleted {}", found.name),
        Control::Rename { name } => format!("renamed {agent} to {name}"),
        _ => format!("changed {}", found.name),
    };
    format.print(&json!({ "agent": found, "pending": pending }), &done)
}

pub(super) async fn kill_worker(local: &LocalHome, agent: String) -> Result {
    let request = Request::KillWorker { agent: agent.clone() };
    match Connection::open(local).await?.attempt(&request, |_| Ok(Flow::More)).await? {
        Some(_) => terminal::print_line(&format!("crashed the session worker of {agent}")),
        None => Err(Exit::Failed.because("the node or the agent is restarting already; try again")),
    }
}
