//! Checks of a home and its machine. They need no node, and start none.

use serde::Serialize;
use troupe_kernel::Python;
use troupe_protocol::environment::Environment;

use crate::Home;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub check: String,
    pub health: Health,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Good,
    Warning,
    Bad,
    Fixed,
}

pub async fn examine(_home: &Home, environment: &Environment, _fix: bool) -> Vec<Finding> {
    let (health, detail) = match Python::check(environment).await {
        Ok(detail) => (Health::Good, detail),
        Err(error) => (Health::Bad, error.to_string()),
    };
    vec![Finding { check: "python".to_owned(), health, detail }]
}
