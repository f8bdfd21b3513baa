//! `troupe demo`: three real nodes survey the current folder, and one of them is killed halfway.
//!
//! The demo is an ordinary client of its nodes. Only the model is played by a script.

mod cluster;
mod dashboard;
mod model_server;
mod scenario;
mod scratch;
mod script;
mod view;

use std::path::Path;

pub(crate) use scratch::hold_scratch_folder;
use serde_json::json;
use toml::{Table, Value, toml};
use troupe_config::{APIS, ModelChoice};
use troupe_protocol::client::{NewRoot, Request};
use troupe_runtime::new_command;

use self::{
    cluster::{Cluster, NODES, VICTIM},
    scenario::{Barriers, Scenario},
    scratch::Scratch,
    view::View,
};
use crate::{
    connection::{LocalHome, call_once, unpack},
    failure::{Context, Exit, Result, answer_of},
    folders,
    os::Interrupts,
    terminal,
};

const TASK: &str = include_str!("task.md");
const ROOT: &str = "survey";
/// Carries a stored key to the nodes, so that it is not written to their homes.
const KEY_VARIABLE: &str = "TROUPE_DEMO_API_KEY";

pub(crate) async fn run(local: &LocalHome, live: bool, web: bool) -> Result {
    let mut interrupts = Interrupts::catch()?;
    let folder = folders::absolute(Path::new(".")).context("cannot survey the current folder")?;
    let mut local = local.clone();
    let (config, model) = if live { own_model(&mut local)? } else { scripted_model().await? };

    let scratch = Scratch::create()?;
    let mut cluster = Cluster::prepare(&local, &scratch, &config)?;
    let view = View::default();
    view.title(&folder, &model);
    let surveying = async {
        cluster.start().await?;
        view.event(&format!("started {} and joined them over QUIC with mutual TLS", NODES.join(", ")));
        if web {
            dashboard::open(cluster.home(), &scratch).await?;
        }
        survey(&mut cluster, &scratch, &view, folder, live).await
    };
    let answer = interrupts.or_interrupted(surveying).await;
    terminal::clear_live();
    terminal::print_line(&answer?)?;
    if web {
        terminal::note("The dashboard stays up until you press Ctrl-C.");
        interrupts.race(std::future::pending::<()>()).await;
    }
    Ok(())
}

async fn survey(
    cluster: &mut Cluster,
    scratch: &Scratch,
    view: &View,
    folder: String,
    live: bool,
) -> Result<String> {
    let barriers = Barriers::create(&scratch.path)?;
    let context = scratch.path.join("context.json");
    // The first child goes to the node that is killed, so that even an empty folder puts one there.
    let mut nodes = NODES;
    nodes.rotate_left(VICTIM);
    let facts = json!({ "folder": folder, "nodes": nodes, "barriers": (!live).then_some(&barriers.0) });
    std::fs::write(&context, facts.to_string()).context("cannot write the survey's context")?;
    // The root works elsewhere, so that nothing its kernel does can touch the surveyed folder.
    let workspace = scratch.path.join("workspace");
    std::fs::create_dir(&workspace).context("cannot make the root's workspace")?;
    let root = NewRoot {
        prompt: TASK.to_owned(),
        cwd: workspace.display().to_string(),
        name: Some(ROOT.to_owned()),
        context_file: Some(context.display().to_string()),
        ..NewRoot::default()
    };

    let (mut waiter, watcher) = (cluster.client().await?, cluster.client().await?);
    call_once(&mut waiter, &Request::Start { command: new_command(), root }).await?;
    let mut scenario = Scenario { cluster, view, has_killed: false };
    let wait = Request::Wait { agent: ROOT.to_owned() };
    let settled = tokio::select! {
        settled = call_once(&mut waiter, &wait) => settled?,
        Err(failure) = view.follow(watcher) => return Err(failure),
        Err(failure) = scenario.run((!live).then_some(&barriers)) => return Err(failure),
    };
    let answer = answer_of(ROOT, unpack!(settled, Settled { outcome }))?;
    view.finish(&mut waiter, scenario.conclusion()).await?;
    Ok(answer)
}

/// The nodes' configuration, and a sentence on the model.
async fn scripted_model() -> Result<(Table, String)> {
    let base_url = format!("http://{}/v1", model_server::start().await.context("cannot start the stand-in")?);
    let config = toml! {
        [provider]
        name = "demo"
        base_url = base_url
        model = "scripted"
    };
    Ok((config, "The model is a scripted stand-in; all else is real. --live uses your own model.".to_owned()))
}

/// Only the provider is taken from the user's home: its other settings may name folders there.
fn own_model(local: &mut LocalHome) -> Result<(Table, String)> {
    local.check_config()?;
    let mut provider = local.config()?.provider_of(None)?.clone();
    if !provider.headers.is_empty() {
        return Err(Exit::Usage.because(format!(
            "the demo cannot pass on the `headers` of {}. Leave out --live.",
            provider.name
        )));
    }
    let choice = ModelChoice { provider: provider.clone(), id: provider.model.clone().unwrap_or_default() };
    let name = match provider.model {
        Some(_) => choice.to_string(),
        None => format!("the one that {} lists", provider.name),
    };
    let sentence = format!("The model is {name}. Its code runs with your permissions.");
    let (context_window, max_output_tokens) = (choice.context_window(), choice.max_output_tokens());
    if let Some(key) = provider.stored_key {
        local.environment.0.insert(KEY_VARIABLE.to_owned(), key);
        provider.api_key_env = Some(KEY_VARIABLE.to_owned());
    }
    let number = |number: u64| Value::Integer(number.try_into().unwrap_or(i64::MAX));
    let keys = [
        ("name", Some(provider.name.into())),
        ("base_url", Some(provider.base_url.into())),
        ("api", APIS.into_iter().find(|&(_, api)| api == provider.api).map(|(name, _)| name.into())),
        ("proxy", provider.proxy.map(Value::from)),
        ("model", provider.model.map(Value::from)),
        ("api_key_env", provider.api_key_env.map(Value::from)),
        ("api_key_command", provider.api_key_command.map(Value::from)),
        ("context_window", context_window.map(number)),
        ("max_output_tokens", max_output_tokens.map(number)),
        ("max_concurrent_requests", Some(number(provider.max_concurrent_requests as u64))),
    ];
    let keys: Table = keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    Ok((toml! { provider = keys }, sentence))
}
