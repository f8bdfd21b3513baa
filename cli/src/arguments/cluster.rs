//! The arguments of `troupe serve` and `troupe node`.

use std::time::Duration;

use clap::{
    Args, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use troupe_protocol::peer::Role;

use super::{
    Format,
    parsing::{label, seconds, text},
};

#[derive(Debug, Args)]
#[command(
    after_help = "The home remembers these options. Every member of a cluster can run code on every other."
)]
pub(crate) struct Serve {
    /// The node's name in the cluster
    #[arg(long)]
    pub name: Option<String>,
    /// Accept peers on this UDP address, such as 192.0.2.1:7400
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The address that peers dial, if it is not the one listened on, as behind a port forward
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<String>,
    /// Label the node (repeatable)
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// A client, such as a laptop, never votes and gets only the agents sent to it by name [default: server]
    #[arg(long, value_parser = role())]
    pub role: Option<Role>,
    /// Join a cluster with a token from `troupe node invite`
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true, value_parser = text)]
    pub join: Option<String>,
    /// Run in the background, for the client that holds the keeper's lock as stdin
    #[arg(long, hide = true)]
    pub kept: bool,
    /// That client is about to start a root, so get Python ready at once
    #[arg(long, hide = true)]
    pub expects_root: bool,
    /// Exit when stdin closes
    #[arg(long, hide = true)]
    pub tethered: bool,
}

/// A keeper of an earlier release passes these to a later binary, so they never change.
#[derive(Debug, Args)]
pub(crate) struct KeptNode {
    /// The version of the keeper's protocol
    #[arg(long)]
    pub keeper_version: u32,
    #[command(flatten)]
    pub serve: Serve,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Cluster {
    /// Print a token for `troupe serve --join`: single use, good for an hour
    Invite,
    /// Show the nodes of the cluster
    List(Format),
    /// Move all of a node's agents to other nodes, and place no more on it
    Drain {
        node: String,
        /// Let the node take agents again
        #[arg(long)]
        cancel: bool,
        /// Interrupt the cells that still run after this many seconds [default: 1800]
        #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "cancel")]
        timeout: Option<Duration>,
    },
    /// Take nodes out of the cluster for good; the agents still on them fail
    Remove {
        node: String,
        #[arg(value_name = "NODE")]
        others: Vec<String>,
        /// Also if they are up and have agents, or are most of the voters and gone for good
        #[arg(long)]
        force: bool,
    },
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(["server", "client"])
        .map(|name| if name == "client" { Role::Client } else { Role::Server })
}
