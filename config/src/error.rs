//! Configuration errors, worded for the user who has to fix them.

use std::{io, path::PathBuf};

use crate::presets;

/// No message repeats text from a file's values, since that may be a key pasted in the wrong place.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },

    #[error("cannot write {}: {cause}", file.display())]
    Unwritable { file: PathBuf, cause: io::Error },

    /// A login or an edit that cannot be made, or stored logins that cannot be used.
    #[error("{0}")]
    Refused(String),

    #[error("{}, line {line}: {problem}", file.display())]
    Syntax { file: PathBuf, line: usize, problem: String },

    #[error("{}: `{key}` must be {expected}", file.display())]
    Value { file: PathBuf, key: String, expected: String },

    #[error("the environment variable {name} must be {expected}")]
    Variable { name: &'static str, expected: String },

    #[error(
        "no model provider is set up. Run `troupe login`, or export one of {}, or {} for a server that needs no key. \
         Or write this to {}:\n\n\
         [provider]\n\
         name = \"local\"\n\
         base_url = \"http://localhost:8080/v1\"\n\
         model = \"MODEL_ID\"\n\
         api_key_env = \"MY_API_KEY\"  # only if the server needs a key",
        presets::vendors().map(|preset| preset.key_variable).collect::<Vec<_>>().join(", "),
        presets::BASE_URL_VARIABLE,
        file.display()
    )]
    NoProvider { file: PathBuf },

    #[error("the provider `{provider}` needs a key: export {variable}, or run `troupe login {provider}`")]
    NoKey { provider: &'static str, variable: &'static str },

    #[error(
        "no model is chosen for the provider `{provider}`. Pass `--model {provider}/MODEL_ID`{}, \
         or add this to {}:\n\n\
         [{table}]\n\
         model = \"MODEL_ID\"",
        variable.map(|name| format!(", export {name}")).unwrap_or_default(),
        file.display()
    )]
    NoModel { provider: String, variable: Option<&'static str>, table: String, file: PathBuf },

    #[error("a model's name must be {expected}, written as `ID` or `PROVIDER/ID`")]
    ModelName { expected: String },
}

pub(crate) fn refuse<T>(problem: String) -> Result<T, ConfigError> {
    Err(ConfigError::Refused(problem))
}
