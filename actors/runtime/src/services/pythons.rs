//! Finds or builds the Pythons that kernels run on: the shared environment, each `TROUPE_KERNEL_PYTHON` and each
//! `--python` in use. The keeper starts a template for each.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use tokio::sync::{oneshot, watch};
use troupe_kernel::{Python, keeper::KeeperLink};
use troupe_protocol::{Refusal, environment::Environment};

use super::environments;
use crate::{
    storage::home::Home,
    support::{
        settings::{Current, misconfigured},
        supervision::{ChildSpec, Context, Handler, Port},
    },
};

/// Names the home in every kernel's environment, so that `doctor` can tell whose a stray process is.
pub(crate) const HOME_MARK: &str = "TROUPE_KERNEL_OF";

#[derive(Clone, Default)]
pub(crate) struct Pythons {
    port: Port<Message>,
}

#[derive(Clone)]
enum Stage {
    /// With the latest report of progress, once there is any.
    Finding(Option<String>),
    Found(Result<Python, Refusal>),
}

impl Pythons {
    pub(crate) fn spec(&self, home: Home, keeper: KeeperLink) -> ChildSpec {
        ChildSpec::handler("pythons", &self.port, move |context| Finder {
            context,
            home: home.clone(),
            keeper: keeper.clone(),
            by_choice: HashMap::new(),
        })
    }

    /// `environment` holds no secrets, since the Python's template serves every family.
    pub(crate) async fn get(
        &self,
        environment: &Environment,
        project_python: Option<&Path>,
        progress: impl Fn(String),
    ) -> Result<Python, Refusal> {
        loop {
            let find = |reply| Message::Find(environment.clone(), project_python.map(Path::to_owned), reply);
            let mut stages = self.port.ask(find).await;
            loop {
                let stage = stages.borrow_and_update().clone();
                match stage {
                    Stage::Found(found) => return found,
                    Stage::Finding(news) => news.into_iter().for_each(&progress),
                }
                if stages.changed().await.is_err() {
                    break;
                }
            }
        }
    }

    /// After a template did not start. The next request checks its Python again.
    pub(crate) fn forget(&self) {
        self.port.cast(Message::Forget);
    }
}

/// The Python of a home's first template, if it needs no build. The keeper starts it, so that its imports overlap the
/// node's own start. It blocks.
pub fn ready_python(home: &Home, environment: &Environment) -> Option<Python> {
    let current = Current::read(home.path(), environment.clone()).ok()?;
    Python::ready(&marked(environments::without_secrets(environment, &current), home))
}

/// From outside, a forked kernel shows its template's environment.
fn marked(mut environment: Environment, home: &Home) -> Environment {
    environment.0.insert(HOME_MARK.to_owned(), home.path().to_string_lossy().into_owned());
    environment
}

enum Message {
    /// The path is a project's Python, with no link in it.
    Find(Environment, Option<PathBuf>, oneshot::Sender<watch::Receiver<Stage>>),
    Forget,
}

struct Finder {
    home: Home,
    keeper: KeeperLink,
    by_choice: HashMap<(Option<String>, Option<PathBuf>), watch::Receiver<Stage>>,
    context: Context<Message>,
}

impl Handler for Finder {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        self.by_choice.retain(|_, stage| match &*stage.borrow() {
            Stage::Found(found) => found.is_ok() && !matches!(message, Message::Forget),
            Stage::Finding(_) => true,
        });
        let Message::Find(environment, project_python, reply) = message else { return };
        let choice = environment.get("TROUPE_KERNEL_PYTHON").map(str::to_owned);
        let stages = self.by_choice.entry((choice, project_python.clone())).or_insert_with(|| {
            let ((stage, stages), keeper) = (watch::channel(Stage::Finding(None)), self.keeper.clone());
            let environment = marked(environment, &self.home);
            self.context.spawn(async move {
                let report = |news: String| {
                    tracing::info!("{news}");
                    stage.send_replace(Stage::Finding(Some(news)));
                };
                let found = match project_python {
                    Some(executable) => Python::of_project(&executable, &environment, report).await,
                    None => Python::ensure(&environment, report).await,
                };
                match &found {
                    Ok(python) => keeper.prepare(python.clone()),
                    Err(error) => tracing::warn!("{error}"),
                }
                stage.send_replace(Stage::Found(found.map_err(misconfigured)));
            });
            stages
        });
        let _ = reply.send(stages.clone());
    }
}
