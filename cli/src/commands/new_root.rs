//! Turns command-line options into a `NewRoot`, checking them before a node is started.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use troupe_protocol::{
    client::{NewRoot, Request},
    conversation::Thinking,
    goals::Mission,
    limits::CONTEXT_BYTES,
    mail::Control,
    oversight::Permissions,
};

use crate::{
    arguments::Root,
    connection::{LocalHome, unpack},
    failure::{Context, Exit, Result},
    folders::absolute,
};

/// The root that the options describe, with no prompt yet. The context file must outlive the root's start.
pub(super) async fn describe(
    local: &LocalHome,
    options: Root,
    folder: String,
    mission: Mission,
    session_file: Option<String>,
) -> Result<(NewRoot, Option<ContextFile>)> {
    let (model, thinking) = model_and_level(local, &options).await?;
    let context = spawn_blocking(move || options.context.as_deref().map(ContextFile::open).transpose());
    let context = context.await.context("cannot read the context")??;
    let root = NewRoot {
        prompt: String::new(),
        images: Vec::new(),
        cwd: folder,
        name: options.name,
        node: options.node,
        model,
        thinking,
        context_file: context.as_ref().map(|context| context.path.clone()),
        session_file,
        system_prompt: options.system_prompt,
        append_system_prompt: Some(options.append_system_prompt.join("\n\n")).filter(|text| !text.is_empty()),
        skills: paths(&options.skills, "--skill", "a folder with a SKILL.md")?,
        no_skills: options.no_skills,
        no_context_files: options.no_context_files,
        prompt_templates: paths(
            &options.prompt_templates,
            "--prompt-template",
            "a .md file, or a folder of them",
        )?,
        budget: options.budget,
        max_cost: options.max_cost,
        replicated: options.replicas == Some(2),
        mission: Box::new(mission),
        sandbox: options.sandbox
            || options.read_only
            || !(options.sandbox_allow.is_empty() && options.sandbox_env.is_empty()),
        permissions: Box::new(Permissions {
            approve: options.approve,
            read_only: options.read_only,
            hosts: options.sandbox_allow,
            variables: options.sandbox_env,
        }),
        worktree: options.worktree,
        python: options.python.as_deref().map(python).transpose()?,
    };
    Ok((root, context))
}

/// What the options change about a root that exists, in the order to apply it.
pub(super) async fn controls(local: &LocalHome, options: &Root, mission: Mission) -> Result<Vec<Control>> {
    let (model, thinking) = model_and_level(local, options).await?;
    let retune = (model.is_some() || thinking.is_some()).then_some(Control::ChangeModel { model, thinking });
    let pursue = (mission != Mission::default()).then_some(Control::SetMission { mission });
    Ok(retune
        .into_iter()
        .chain(pursue)
        .chain(options.approve.then_some(Control::SetApproval { approve: true }))
        .collect())
}

pub(super) fn working_folder(given: Option<&Path>) -> Result<String> {
    let path = given.unwrap_or(Path::new("."));
    let folder = absolute(path).and_then(|folder| {
        if Path::new(&folder).is_dir() { Ok(folder) } else { Err(io::ErrorKind::NotADirectory.into()) }
    });
    folder.map_err(|error| {
        Exit::Usage.because(format!("cannot work in {}: {error}; choose a folder with --cwd", path.display()))
    })
}

/// Accepts a path, a name on `PATH` or a virtual environment. The last symlink is kept, since it leaves the venv.
fn python(given: &Path) -> Result<String> {
    let program = if given.is_dir() { Ok(given.join("bin/python")) } else { which::which(given) };
    let found = program.ok().filter(|program| program.is_file()).and_then(|program| {
        let folder = absolute(std::path::absolute(&program).ok()?.parent()?).ok()?;
        Some(format!("{folder}/{}", program.file_name()?.to_str()?))
    });
    found.ok_or_else(|| {
        Exit::Usage.because(format!(
            "--python {} is not a program; name one, such as .venv/bin/python",
            given.display()
        ))
    })
}

fn paths(paths: &[PathBuf], option: &str, expected: &str) -> Result<Vec<String>> {
    let unusable = |path: &Path, error| {
        Exit::Usage.because(format!("cannot use {option} {}: {error}; name {expected}", path.display()))
    };
    paths.iter().map(|path| absolute(path).map_err(|error| unusable(path, error))).collect()
}

/// Splits `ID:LEVEL`, unless a server has a model of that whole name, as Ollama has `phi3:medium`.
async fn model_and_level(local: &LocalHome, options: &Root) -> Result<(Option<String>, Option<Thinking>)> {
    let name = model(local, options)?;
    let split = name.as_deref().and_then(|name| name.rsplit_once(':'));
    if let (Some((id, Ok(level))), Some(whole)) = (split.map(|(id, level)| (id, level.parse())), &name) {
        let request = Request::Models { query: whole.rsplit('/').next().unwrap_or_default().to_owned() };
        let models = unpack!(local.call(request).await?, Models { models });
        if !models.iter().any(|model| model.selector == *whole || model.id == *whole) {
            return Ok((Some(id.to_owned()), options.thinking.or(Some(level))));
        }
    }
    Ok((name, options.thinking))
}

/// The model name to send to the node; `None` for the default.
fn model(local: &LocalHome, options: &Root) -> Result<Option<String>> {
    let Some(provider) = &options.provider else { return Ok(options.model.clone()) };
    let (prefix, id) = (format!("{provider}/"), options.model.as_deref().unwrap_or_default());
    let name = format!("{prefix}{}", id.strip_prefix(&prefix).unwrap_or(id));
    match local.config()?.model(Some(&name)) {
        // An unknown provider is read as part of a model id of the default provider.
        Ok(choice) if choice.provider.name != *provider => Err(Exit::Usage.because(format!(
            "there is no provider {provider:?}; the default is {:?}, and `troupe login` or [providers.NAME] \
             in config.toml adds others",
            choice.provider.name
        ))),
        // The node checks the rest, since it may have keys that this client lacks.
        _ => Ok(Some(name)),
    }
}

/// A regular file that the node can open.
pub(super) struct ContextFile {
    path: String,
    _copy: Option<NamedTempFile>,
}

impl ContextFile {
    fn open(path: &Path) -> Result<Self> {
        Self::open_or_copy(path)
            .map_err(|error| Exit::Usage.because(format!("cannot use --context {}: {error}", path.display())))
    }

    fn open_or_copy(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        if file.metadata()?.is_file()
            && let Ok(path) = absolute(path)
        {
            return Ok(Self { path, _copy: None });
        }
        // The node cannot open a pipe such as `<(git log)`, so copy it. The node refuses a copy over the limit.
        let mut copy = NamedTempFile::new()?;
        io::copy(&mut file.take(CONTEXT_BYTES + 1), &mut copy)?;
        Ok(Self { path: absolute(copy.path())?, _copy: Some(copy) })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use troupe_runtime::Home;

    use super::*;
    use crate::arguments::Arguments;

    #[test]
    fn a_provider_joins_the_model_and_must_exist() {
        let home = tempfile::tempdir().unwrap();
        let tables = "[provider]\nname='a'\nbase_url='http://127.0.0.1:1'\nmodel='big'\n\
                      [providers.b]\nbase_url='http://127.0.0.1:2'\nmodel='small'";
        std::fs::write(home.path().join("config.toml"), tables).unwrap();
        let local =
            LocalHome { home: Home::new(home.path()), environment: Default::default(), expects_root: false };
        let name = |line: &str| model(&local, &Arguments::parse_from(line.split(' ')).root);
        assert_eq!(name("troupe --provider b").unwrap().unwrap(), "b/");
        assert_eq!(name("troupe --provider b --model x/y").unwrap().unwrap(), "b/x/y");
        assert_eq!(name("troupe --provider b --model b/y").unwrap().unwrap(), "b/y");
        assert_eq!(name("troupe --provider c --model y").unwrap_err().exit, Exit::Usage);
    }
}
