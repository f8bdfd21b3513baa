//! `interrupt`, `stop`, `delete`, `rename` and `actors kill`.

use serde_json::json;
use troupe_protocol::{client::Request, mail::Control};

use crate::{
    arguments::Target,
    failure::{Exit, Result},
    session::{Flow, Place, Session},
    terminal,
};

pub(super) async fn run(place: &Place, Target { agent, format }: Target, control: Control) -> Result {
    let mut session = match control {
        Control::Interrupt | Control::Stop => Session::open_unchecked(place).await?,
        Control::Delete | Control::Rename { .. } | Control::Retune { .. } | Control::Pursue { .. } => {
            Session::open(place).await?
        }
    };
    let (found, pending) = session.control(agent.clone(), control.clone()).await?;
    let done = match control {
        Control::Interrupt => format!("interrupted {}", found.name),
        Control::Stop => format!("stopped {}", found.name),
        Control::Delete => format!("deleted {}", found.name),
        Control::Rename { name } => format!("renamed {agent} to {name}"),
        Control::Pursue { .. } => format!("{} has its mission", found.name),
        Control::Retune { .. } => format!("{} uses {}", found.name, found.model),
    };
    format.print(&json!({ "agent": found, "pending": pending }), &done)
}

pub(super) async fn kill_worker(place: &Place, agent: String) -> Result {
    let request = Request::KillWorker { agent: agent.clone() };
    match Session::open(place).await?.attempt(&request, |_| Ok(Flow::More)).await? {
        Some(_) => terminal::print_line(&format!("crashed the session worker of {agent}")),
        None => Err(Exit::Failed.because("the node or the agent is restarting already; try again")),
    }
}
