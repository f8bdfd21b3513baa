//! What the demo does to the family while it works: a steer, a kill and a restart.

use std::{
    fs, future,
    path::{Path, PathBuf},
};

use troupe_protocol::{
    agent::Status,
    client::{AgentInfo, NodeHealth, Request},
    mail::Mode,
};
use troupe_runtime::new_command;

use super::{
    ROOT,
    cluster::{Cluster, NODES, VICTIM},
    view::{Scene, View},
};
use crate::{
    failure::{Context, Failure, Result, answer_of},
    session::{call_once, unpack},
    terminal::text,
};

pub(super) const STEER: &str = "Sort the table by lines, most first.";

/// Counting takes milliseconds, so scripted cells wait at a gate, and the kill is sure to land in them.
/// `survey.py` has the other half.
pub(super) struct Gates(PathBuf);

impl Gates {
    pub(super) fn create(scratch: &Path) -> Result<Self> {
        let path = scratch.join("gates");
        fs::create_dir(&path).context("cannot make the gates").map(|()| Self(path))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// How many of the agent's cells have come to its gate.
    fn arrivals(&self, agent: &AgentInfo) -> u64 {
        self.0.join(format!("{}.arrivals", agent.name)).metadata().map_or(0, |file| file.len())
    }

    fn open(&self, agent: &str) -> Result {
        fs::write(self.0.join(format!("{agent}.open")), "").context("cannot open a gate")
    }
}

pub(super) struct Director<'a> {
    cluster: &'a mut Cluster,
    view: &'a View,
    /// A real model's cells have none.
    gates: Option<Gates>,
    has_killed: bool,
}

impl<'a> Director<'a> {
    pub(super) fn new(cluster: &'a mut Cluster, view: &'a View, gates: Option<Gates>) -> Self {
        Self { cluster, view, gates, has_killed: false }
    }

    /// Returns only if something goes wrong.
    pub(super) async fn run(&mut self) -> Failure {
        let played = match self.gates.take() {
            Some(gates) => self.scripted(&gates).await,
            None => self.live().await,
        };
        match played {
            Ok(()) => future::pending().await,
            Err(failure) => failure,
        }
    }

    pub(super) fn verdict(&self) -> &'static str {
        if self.has_killed {
            "the survey is complete, although a node was killed in the middle of it"
        } else {
            "the survey is complete; no child was at work on the node to be killed, so it was spared"
        }
    }

    async fn scripted(&mut self, gates: &Gates) -> Result {
        // The root comes to its gate last of all, after it has spawned and broadcast.
        self.until_sound(|scene| scene.agents.iter().any(|a| a.parent.is_none() && gates.arrivals(a) > 0))
            .await?;
        let family = self.view.refreshed().await;
        let children = text::count(family.children().count(), "part");
        self.view.event(&format!("{ROOT} split the folder into {children}, with a child for each"));
        self.view.event(&format!("{ROOT} broadcast: \"{}\"", super::script::BROADCAST));
        self.until_sound(|scene| scene.children().all(|child| gates.arrivals(child) > 0)).await?;
        self.view.linger().await;
        self.steer().await?;
        gates.open(ROOT)?;

        self.release(gates, &family, NODES[0]).await?;
        self.kill()?;
        self.release(gates, &family, NODES[2]).await?;
        self.revive().await?;
        self.until_sound(|scene| scene.on(NODES[VICTIM]).all(|child| gates.arrivals(child) > 1)).await?;
        self.view.event("its children were told that their cells were interrupted, and ran them again");
        self.view.linger().await;
        self.release(gates, &family, NODES[VICTIM]).await
    }

    async fn live(&mut self) -> Result {
        self.until(|scene| scene.children().next().is_some()).await?;
        self.steer().await?;
        self.until(|scene| scene.on(NODES[VICTIM]).any(|child| child.status == Status::Running)).await?;
        self.kill()?;
        self.revive().await
    }

    async fn steer(&mut self) -> Result {
        let (agent, text) = (ROOT.to_owned(), STEER.to_owned());
        let request = Request::Send { command: new_command(), agent, text, mode: Mode::Steer, all: false };
        call_once(&mut self.cluster.client().await?, &request).await?;
        self.view.event(&format!("steered {ROOT} while it works: \"{STEER}\""));
        Ok(())
    }

    /// Lets a node's children count, and waits for their answers.
    async fn release(&mut self, gates: &Gates, family: &Scene, node: &str) -> Result {
        family.on(node).try_for_each(|child| gates.open(&child.name))?;
        self.until_sound(|scene| scene.on(node).all(|child| child.settled)).await?;
        self.view.linger().await;
        Ok(())
    }

    fn kill(&mut self) -> Result {
        self.cluster.kill_victim()?;
        self.has_killed = true;
        self.view.alarm(&format!("killed {} with SIGKILL while its children were at work", NODES[VICTIM]));
        Ok(())
    }

    async fn revive(&mut self) -> Result {
        let victim = NODES[VICTIM];
        self.until(|scene| scene.nodes.iter().any(|n| n.name == victim && n.status == NodeHealth::Down))
            .await?;
        self.view.event(&format!("{victim} is down and its agents are unreachable; the other nodes go on"));
        self.view.linger().await;
        self.cluster.revive_victim().await?;
        self.view.event(&format!("started {victim} again, from its journal"));
        Ok(())
    }

    /// As [`Self::until`], for the script, which cannot go on without each of its agents.
    async fn until_sound(&mut self, condition: impl Fn(&Scene) -> bool) -> Result {
        let failed = |scene: &Scene| scene.children().find(|child| child.status == Status::Failed).cloned();
        self.until(|scene| condition(scene) || failed(scene).is_some()).await?;
        let Some(child) = failed(&self.view.scene()) else { return Ok(()) };
        let wait = Request::Wait { agent: child.id.to_string() };
        let settled = call_once(&mut self.cluster.client().await?, &wait).await?;
        answer_of(&child.name, unpack!(settled, Settled { outcome })).map(drop)
    }

    async fn until(&mut self, condition: impl Fn(&Scene) -> bool) -> Result {
        while !condition(&self.view.refreshed().await) {
            self.cluster.check()?;
        }
        Ok(())
    }
}
