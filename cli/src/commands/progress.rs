//! What a waiting command shows on stderr: a live tree on a terminal, and elsewhere only hindrances.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use troupe_protocol::{
    AgentId,
    client::{AgentInfo, Reply, Request},
};
use troupe_runtime::{Client, ClientError};

use crate::{
    session::Place,
    terminal::{self, family},
};

/// Quick work is over before it is worth a second connection. It is also the rest before a reconnection.
const DELAY: Duration = Duration::from_millis(150);

/// Runs until it is dropped. It never fails and never starts a node: that is for the waiting request.
pub(super) async fn show(place: &Place, agent: AgentId) -> Infallible {
    let (trees, latest) = watch::channel(Vec::new());
    let is_live = terminal::live_size().is_some();
    let follow = async {
        loop {
            sleep(DELAY).await;
            let Err(_) = follow(place, agent, |agents| {
                if is_live {
                    trees.send_replace(agents);
                } else {
                    remark_on_hindrances(&agents);
                }
            })
            .await;
            trees.send_replace(Vec::new());
        }
    };
    tokio::select! {
        never = follow => never,
        never = draw(latest), if is_live => never,
    }
}

async fn follow(
    place: &Place,
    agent: AgentId,
    changed: impl Fn(Vec<AgentInfo>),
) -> Result<Infallible, ClientError> {
    let mut client = Client::connect(&place.home, &place.environment).await?;
    client.send(&Request::Watch { agent: agent.to_string() }).await?;
    loop {
        match client.next().await? {
            Reply::Tree { agents } => changed(agents),
            Reply::Remark { text } => terminal::remark(&text),
            _ => {}
        }
    }
}

async fn draw(latest: watch::Receiver<Vec<AgentInfo>>) -> Infallible {
    let began = Instant::now();
    loop {
        sleep(family::FRAME).await;
        let agents = latest.borrow();
        match terminal::live_size() {
            Some(size) if !agents.is_empty() => {
                terminal::draw_live(&family::live(&agents, began.elapsed(), size.rows));
            }
            _ => terminal::clear_live(),
        }
    }
}

fn remark_on_hindrances(agents: &[AgentInfo]) {
    for agent in agents {
        if let Some(hindrance) = &agent.hindrance {
            terminal::remark(&format!("{}: {hindrance}", agent.name));
        }
    }
}
