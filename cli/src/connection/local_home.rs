//! The home and environment that a command works with.

use troupe_config::Config;
use troupe_protocol::{
    client::{Reply, Request},
    environment::Environment,
};
use troupe_runtime::Home;

use super::Connection;
use crate::{failure::Result, terminal};

#[derive(Clone)]
pub(crate) struct LocalHome {
    pub home: Home,
    pub environment: Environment,
}

impl LocalHome {
    pub(crate) fn from_process() -> Result<Self> {
        let environment = troupe_runtime::process_environment();
        Ok(Self { home: Home::from_environment(&environment)?, environment })
    }

    pub(crate) fn config(&self) -> Result<Config> {
        Ok(Config::load(self.home.path(), &self.environment)?)
    }

    /// One request on a connection of its own.
    pub(crate) async fn call(&self, request: Request) -> Result<Reply> {
        Connection::open(self).await?.call(&request).await
    }

    /// Shows the configuration's warnings, and fails on a wrong value.
    pub(crate) fn check_config(&self) -> Result {
        self.home.check_config(&self.environment)?.iter().for_each(|warning| terminal::warn(warning));
        Ok(())
    }
}
