//! What a waiting command shows on stderr: a live tree on a terminal, and elsewhere only blocked reasons.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use troupe_protocol::{
    AgentId,
    client::{AgentInfo, Reply, Request},
};
use troupe_runtime::{Client, ClientError};

use super::blocked_reasons::BlockedReasons;
use crate::{
    connection::LocalHome,
    terminal::{self, family},
};

/// The wait before each connection. Quick work ends sooner, and needs none.
const DELAY: Duration = Duration::from_millis(150);

/// The warnings already shown, so that each is printed once.
#[derive(Default)]
pub(super) struct Warnings(Mutex<HashSet<String>>);

impl Warnings {
    pub(super) fn show(&self, agent: &AgentInfo) {
        if let Some(warning) = agent.warning.as_ref().filter(|&warning| self.0.lock().insert(warning.clone()))
        {
            terminal::warn(warning);
        }
    }
}

/// Runs until it is dropped. It never fails or starts a node; the request that waits does both.
pub(super) async fn show(local: &LocalHome, agent: AgentId, warnings: &Warnings) -> Infallible {
    let (trees, latest) = watch::channel(Vec::new());
    let is_live = terminal::live_size().is_some();
    let follow = async {
        let mut blocked_reasons = BlockedReasons::default();
        loop {
            sleep(DELAY).await;
            let Err(_) = follow(local, agent, |agents| {
                agents.iter().for_each(|agent| warnings.show(agent));
                if is_live {
                    trees.send_replace(agents);
                } else {
                    note_blocked(&mut blocked_reasons, &agents);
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
    local: &LocalHome,
    agent: AgentId,
    mut changed: impl FnMut(Vec<AgentInfo>),
) -> Result<Infallible, ClientError> {
    let mut client = Client::connect(&local.home, &local.environment).await?;
    client.send(&Request::Watch { agent: agent.to_string() }).await?;
    loop {
        match client.next().await? {
            Reply::Tree { agents } => changed(agents),
            Reply::Remark { text } => terminal::note_once(&text),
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

fn note_blocked(blocked_reasons: &mut BlockedReasons, agents: &[AgentInfo]) {
    let blocked =
        agents.iter().filter_map(|agent| Some((agent.name.as_str(), agent.blocked_reason.as_deref()?)));
    for line in blocked_reasons.new_lines(&blocked.collect::<Vec<_>>(), Instant::now().into_std()) {
        terminal::note(&line);
    }
}
