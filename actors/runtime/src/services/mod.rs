//! What agents use: models, skills, MCP servers, worktrees, the sandbox and the templates of kernels.
//!
//! A service is given an agent's spec or profile. It never calls on the agent itself.

pub(crate) mod environments;
pub(crate) mod folder_facts;
mod front_matter;
pub(crate) mod gateway;
pub(crate) mod hooks;
pub(crate) mod instructions;
pub(crate) mod mcp;
pub(crate) mod models;
pub(crate) mod pictures;
mod project_places;
pub(crate) mod pythons;
pub(crate) mod sandbox;
pub(crate) mod skills;
pub(crate) mod templates;
pub(crate) mod tools;
pub(crate) mod worktrees;
