//! A new root's folder, model and context, checked before a node is started for them.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use troupe_config::Config;
use troupe_protocol::limits::CONTEXT_BYTES;

use crate::failure::{Context, Exit, Result};

pub(super) fn working_folder(given: Option<&Path>) -> Result<String> {
    let path = given.unwrap_or(Path::new("."));
    let folder = absolute(path).and_then(|folder| {
        if Path::new(&folder).is_dir() { Ok(folder) } else { Err(io::ErrorKind::NotADirectory.into()) }
    });
    folder.map_err(|error| {
        Exit::Usage.because(format!("cannot work in {}: {error}; choose a folder with --cwd", path.display()))
    })
}

/// A path that exists, in the form that the protocol carries.
pub(crate) fn absolute(path: &Path) -> io::Result<String> {
    let path = path.canonicalize()?.into_os_string();
    path.into_string().map_err(|_| io::Error::other("its path is not UTF-8"))
}

pub(super) fn skills(paths: &[PathBuf]) -> Result<Vec<String>> {
    let unusable = |path: &Path, error| {
        Exit::Usage
            .because(format!("cannot use --skill {}: {error}; name a folder with a SKILL.md", path.display()))
    };
    paths.iter().map(|path| absolute(path).map_err(|error| unusable(path, error))).collect()
}

/// The model's name for the node; none for the default.
pub(super) fn model(config: &Config, provider: Option<String>, id: Option<String>) -> Result<Option<String>> {
    let Some(provider) = provider else { return Ok(id) };
    let (prefix, id) = (format!("{provider}/"), id.unwrap_or_default());
    let name = format!("{prefix}{}", id.strip_prefix(&prefix).unwrap_or(&id));
    match config.model(Some(&name)) {
        // An unknown prefix passes for part of an id of the default provider.
        Ok(choice) if choice.provider.name != provider => Err(Exit::Usage.because(format!(
            "there is no provider {provider:?}; the default is {:?}, and `troupe login` or [providers.NAME] \
             in config.toml adds others",
            choice.provider.name
        ))),
        // The rest is for the node to judge, since it may hold keys that this client lacks.
        _ => Ok(Some(name)),
    }
}

/// A regular file that the node can open.
pub(super) struct ContextFile {
    pub path: String,
    _copy: Option<NamedTempFile>,
}

impl ContextFile {
    pub(super) async fn open(path: PathBuf) -> Result<Self> {
        let opening = tokio::task::spawn_blocking(move || {
            Self::open_blocking(&path).map_err(|error| {
                Exit::Usage.because(format!("cannot use --context {}: {error}", path.display()))
            })
        });
        opening.await.context("cannot read the context")?
    }

    fn open_blocking(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        if file.metadata()?.is_file()
            && let Ok(path) = absolute(path)
        {
            return Ok(Self { path, _copy: None });
        }
        // A pipe, as from `<(git log)`, is open to this process alone. The node refuses a copy past the limit.
        let mut copy = NamedTempFile::new()?;
        io::copy(&mut file.take(CONTEXT_BYTES + 1), &mut copy)?;
        Ok(Self { path: absolute(copy.path())?, _copy: Some(copy) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_joins_the_model_and_must_exist() {
        let home = tempfile::tempdir().unwrap();
        let tables = "[provider]\nname='a'\nbase_url='http://127.0.0.1:1'\nmodel='big'\n\
                      [providers.b]\nbase_url='http://127.0.0.1:2'\nmodel='small'";
        std::fs::write(home.path().join("config.toml"), tables).unwrap();
        let config = Config::load(home.path(), &Default::default()).unwrap();
        let name =
            |provider: &str, id: Option<&str>| model(&config, Some(provider.into()), id.map(Into::into));
        assert_eq!(name("b", None).unwrap().unwrap(), "b/");
        assert_eq!(name("b", Some("x/y")).unwrap().unwrap(), "b/x/y");
        assert_eq!(name("b", Some("b/y")).unwrap().unwrap(), "b/y");
        assert_eq!(name("c", Some("y")).unwrap_err().exit, Exit::Usage);
    }
}
