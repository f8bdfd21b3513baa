//! The arguments of `troupe mcp`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Format;

#[derive(Debug, Subcommand)]
pub(crate) enum McpServers {
    /// Add a server to this home's settings.json: `add NAME -- COMMAND...`, or `add NAME --url URL`
    Add(NewMcpServer),
    /// Show this home's servers, with no value of a variable or header
    List(Format),
    /// Remove a server, and end it if it runs
    Remove {
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Debug, Args)]
pub(crate) struct NewMcpServer {
    pub name: String,
    /// The program that serves on stdio, and its arguments
    #[arg(required_unless_present = "url", conflicts_with = "url")]
    pub command: Vec<String>,
    /// The address of a streamable HTTP server
    #[arg(long)]
    pub url: Option<String>,
    /// A variable for the program. NAME alone passes on yours; in VALUE, ${OTHER} does
    #[arg(short, long, value_name = "NAME[=VALUE]", conflicts_with = "url")]
    pub env: Vec<String>,
    /// The folder that the program runs in
    #[arg(long, conflicts_with = "url")]
    pub cwd: Option<PathBuf>,
    /// A header for each request, such as 'Authorization: Bearer ${TOKEN}'
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// Let sandboxed agents call it, although it runs outside their sandbox
    #[arg(long)]
    pub allow_sandboxed: bool,
    /// Replace a server of the same name
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub format: Format,
}
