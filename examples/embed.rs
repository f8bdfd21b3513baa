//! A node as a library: start one, give a root a task, show its cells, and print its answer.
//!
//! ```sh
//! cargo run --example embed -- "How many Rust files are in this folder?" [HOME]
//! ```
//!
//! Without `HOME` the node lives in a temporary folder and uses the provider that `troupe` would.

use std::{convert::Infallible, env, error::Error, fs, process::ExitCode};

use troupe_runtime::{
    Client, ClientError, Home, Node, NodeOptions, new_command, process_environment,
    protocol::{
        agent::Outcome,
        client::{NewRoot, Reply, Request},
        environment::Environment,
        transcript::{Entry, Item},
    },
};

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Ok(answer) => {
            println!("{answer}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<String, Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let prompt = arguments.next().ok_or("usage: embed PROMPT [HOME]")?;
    let environment = process_environment();

    let scratch = tempfile::tempdir()?;
    let config = Home::from_environment(&environment)?.path().join("config.toml");
    if config.exists() {
        fs::copy(config, scratch.path().join("config.toml"))?;
    }
    let home = arguments.next().map_or_else(|| Home::new(scratch.path()), Home::new);

    let options = NodeOptions { environment: environment.clone(), ..NodeOptions::default() };
    let node = Node::start(home.clone(), options).await?;
    let answer = ask(&home, &environment, prompt).await;
    node.stop().await;
    answer
}

async fn ask(home: &Home, environment: &Environment, prompt: String) -> Result<String, Box<dyn Error>> {
    let mut client = Client::connect(home, environment).await?;
    let root = NewRoot { prompt, cwd: env::current_dir()?.display().to_string(), ..NewRoot::default() };
    let Reply::Agent { agent } = client.call(&Request::Start { command: new_command(), root }).await? else {
        return Err("the node did not start the root".into());
    };

    // A connection serves one request at a time, so following takes a second one.
    let follower = Client::connect(home, environment).await?;
    let wait = Request::Wait { agent: agent.id.to_string() };
    let settled = tokio::select! {
        settled = client.call(&wait) => settled?,
        Err(error) = show_cells(follower, agent.id.to_string()) => return Err(error.into()),
    };
    match settled {
        Reply::Settled { outcome: Outcome::Answered { answer } } => Ok(answer),
        Reply::Settled { outcome: Outcome::Failed { reason } | Outcome::Limited { reason } } => {
            Err(reason.into())
        }
        _ => Err("the root was ended before it answered".into()),
    }
}

async fn show_cells(mut client: Client, agent: String) -> Result<Infallible, ClientError> {
    client.send(&Request::Log { agent, after: 0, follow: true }).await?;
    loop {
        if let Reply::Entry { entry: Entry { item: Item::Reply { cells, .. }, .. } } = client.next().await? {
            cells.iter().flat_map(|cell| cell.code.lines()).for_each(|line| eprintln!(">>> {line}"));
        }
    }
}
