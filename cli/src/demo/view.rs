//! What the demo shows on stderr: its events, and below them the cluster as a live tree.

use std::{convert::Infallible, time::Duration};

use console::{Style, style};
use itertools::Itertools;
use smart_default::SmartDefault;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use troupe_protocol::{
    agent::Status,
    client::{AgentInfo, NodeHealth, NodeInfo, Request},
};
use troupe_runtime::Client;

use crate::{
    connection::{call_once, unpack},
    failure::Result,
    terminal::{self, family, text::one_line},
};

/// How long a person gets to take in each event.
const READING_TIME: Duration = Duration::from_millis(900);
/// The lines of the live view that are not the family's.
const HEADER_LINES: usize = 3;

/// The cluster as the first node sees it.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub nodes: Vec<NodeInfo>,
    pub agents: Vec<AgentInfo>,
}

impl Snapshot {
    pub(super) fn children(&self) -> impl Iterator<Item = &AgentInfo> {
        self.agents.iter().filter(|agent| agent.parent.is_some())
    }

    pub(super) fn on(&self, node: &str) -> impl Iterator<Item = &AgentInfo> {
        self.children().filter(move |child| child.node == node)
    }
}

#[derive(SmartDefault)]
pub(super) struct View {
    #[default(Instant::now())]
    began: Instant,
    snapshot: watch::Sender<Snapshot>,
}

impl View {
    pub(super) fn title(&self, folder: &str, model: &str) {
        let title = style("Troupe demo:").bold().for_stderr();
        terminal::note_rendered(&format!("{title} three nodes survey {}", one_line(folder)));
        terminal::note_rendered(&format!("{}\n", style(one_line(model)).dim().for_stderr()));
    }

    pub(super) fn event(&self, text: &str) {
        self.line(Style::new(), text);
    }

    pub(super) fn alarm(&self, text: &str) {
        self.line(Style::new().red().bold(), text);
    }

    pub(super) async fn pause_for_reader(&self) {
        if terminal::live_size().is_some() {
            sleep(READING_TIME).await;
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.snapshot.borrow().clone()
    }

    /// Waits for a snapshot taken after this call.
    pub(super) async fn refreshed(&self) -> Snapshot {
        let mut snapshots = self.snapshot.subscribe();
        // Wait twice, as the first may have been requested earlier. `self` holds the sender, so neither can fail.
        let _ = snapshots.changed().await;
        let _ = snapshots.changed().await;
        self.snapshot()
    }

    /// Keeps the snapshot and the screen up to date. Returns only if the node is lost.
    pub(super) async fn follow(&self, mut client: Client) -> Result<Infallible> {
        loop {
            self.update(&mut client).await?;
            if let Some(size) = terminal::live_size() {
                terminal::draw_live(&self.lines(size.rows));
            }
            sleep(family::FRAME / 2).await;
        }
    }

    /// Prints the last snapshot so that it stays on the screen.
    pub(super) async fn finish(&self, client: &mut Client, conclusion: &str) -> Result {
        self.update(client).await?;
        self.line(Style::new().green().bold(), conclusion);
        if let Some(size) = terminal::live_size() {
            for line in self.lines(usize::MAX) {
                terminal::note_rendered(&console::truncate_str(&line, size.columns, "…"));
            }
        }
        terminal::note("");
        Ok(())
    }

    async fn update(&self, client: &mut Client) -> Result {
        let nodes = unpack!(call_once(client, &Request::Nodes).await?, Nodes { nodes });
        let agents = unpack!(call_once(client, &Request::List { all: true }).await?, Agents { agents });
        let before = self.snapshot.send_replace(Snapshot { nodes, agents });
        if terminal::live_size().is_none() {
            self.tell_changes(&before);
        }
        Ok(())
    }

    fn tell_changes(&self, before: &Snapshot) {
        for agent in &self.snapshot.borrow().agents {
            let old = before.agents.iter().find(|old| old.id == agent.id);
            if agent.status != Status::Queued && old.is_none_or(|old| old.status != agent.status) {
                self.event(&format!("  {}@{} is {}", agent.name, agent.node, agent.status.as_str()));
            }
            if let Some(blocked_reason) = &agent.blocked_reason {
                terminal::note_once(&format!("{}: {blocked_reason}", agent.name));
            }
        }
    }

    fn lines(&self, height: usize) -> Vec<String> {
        let snapshot = self.snapshot.borrow();
        let mut nodes = snapshot.nodes.iter().map(|node| {
            let light = match node.status {
                NodeHealth::Up | NodeHealth::Draining => style("● up  ").green(),
                NodeHealth::Down => style("○ down").red(),
            };
            format!("{} {}", style(one_line(&node.name)).bold().for_stderr(), light.for_stderr())
        });
        let header: [String; HEADER_LINES] = [String::new(), nodes.join("   "), String::new()];
        let family =
            family::live(&snapshot.agents, self.began.elapsed(), height.saturating_sub(HEADER_LINES));
        header.into_iter().chain(family).collect()
    }

    fn line(&self, colour: Style, text: &str) {
        let time = style(format!("{:5.1}s", self.began.elapsed().as_secs_f32())).dim().for_stderr();
        let text = colour.for_stderr().apply_to(terminal::text::escape(text));
        terminal::note_rendered(&format!("{time}  {text}"));
    }
}
