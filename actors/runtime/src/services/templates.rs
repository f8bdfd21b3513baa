//! The Python processes that kernels fork from: one for the shared environment, and one for each
//! `TROUPE_KERNEL_PYTHON` and each `--python` in use. Each starts when it is first needed.

use std::{
    collections::HashMap,
    convert::Infallible,
    path::{Path, PathBuf},
};

use futures_util::FutureExt;
use tokio::sync::{oneshot, watch};
use troupe_kernel::{Python, Template};
use troupe_protocol::{Refusal, environment::Environment};

use crate::{
    storage::home::Home,
    support::{
        settings::misconfigured,
        supervision::{ChildSpec, Context, Handler, Port},
    },
};

/// Names the home in every kernel's environment, so that `doctor` can tell whose a stray process is.
pub(crate) const HOME_MARK: &str = "TROUPE_KERNEL_OF";

#[derive(Clone, Default)]
pub(crate) struct Templates {
    port: Port<Watch>,
}

#[derive(Clone)]
enum Stage {
    /// With the latest report of progress, once there is any.
    FindingPython(Option<String>),
    Importing,
    Ready(Template),
    /// The next request starts afresh.
    Ended(Refusal),
}

impl Templates {
    pub(crate) fn spec(&self, home: Home) -> ChildSpec {
        ChildSpec::handler("kernel templates", &self.port, move |context| Running {
            context,
            home: home.clone(),
            by_python: HashMap::new(),
        })
    }

    /// Starts the template and returns once its Python is known to be good, which may mean building it.
    pub(crate) async fn prepare(
        &self,
        environment: &Environment,
        project_python: Option<&Path>,
        progress: impl Fn(String),
    ) -> Result<(), Refusal> {
        let has_python = |stage: &Stage| matches!(stage, Stage::Importing | Stage::Ready(_)).then_some(());
        self.until(environment, project_python, progress, has_python).await
    }

    /// `environment` holds no secrets, since the template serves every family.
    pub(crate) async fn get(
        &self,
        environment: &Environment,
        project_python: Option<&Path>,
        progress: impl Fn(String),
    ) -> Result<Template, Refusal> {
        let ready =
            |stage: &Stage| if let Stage::Ready(template) = stage { Some(template.clone()) } else { None };
        self.until(environment, project_python, progress, ready).await
    }

    async fn until<T>(
        &self,
        environment: &Environment,
        project_python: Option<&Path>,
        progress: impl Fn(String),
        reached: impl Fn(&Stage) -> Option<T>,
    ) -> Result<T, Refusal> {
        loop {
            let mut stages = self
                .port
                .ask(|reply| Watch {
                    environment: environment.clone(),
                    project_python: project_python.map(Path::to_owned),
                    reply,
                })
                .await;
            loop {
                let stage = stages.borrow_and_update().clone();
                match (reached(&stage), stage) {
                    (Some(found), _) => return Ok(found),
                    (_, Stage::Ended(refusal)) => return Err(refusal),
                    (_, Stage::FindingPython(Some(news))) => progress(news),
                    _ => {}
                }
                if stages.changed().await.is_err() {
                    break;
                }
            }
        }
    }
}

struct Watch {
    environment: Environment,
    /// With no link in its path.
    project_python: Option<PathBuf>,
    reply: oneshot::Sender<watch::Receiver<Stage>>,
}

struct Running {
    home: Home,
    by_python: HashMap<(Option<String>, Option<PathBuf>), watch::Receiver<Stage>>,
    context: Context<Watch>,
}

impl Handler for Running {
    type Message = Watch;

    async fn handle(&mut self, request: Watch) {
        self.by_python.retain(|_, stage| match &*stage.borrow() {
            Stage::Ended(_) => false,
            Stage::Ready(template) => template.exited().now_or_never().is_none(),
            Stage::FindingPython(_) | Stage::Importing => true,
        });
        let python = request.environment.get("TROUPE_KERNEL_PYTHON").map(str::to_owned);
        let stages = self.by_python.entry((python, request.project_python.clone())).or_insert_with(|| {
            let (stage, stages) = watch::channel(Stage::FindingPython(None));
            let home = self.home.clone();
            self.context.spawn(async move {
                let Err(refusal) = run(&request.environment, request.project_python, home, &stage).await;
                tracing::warn!("{refusal}");
                stage.send_replace(Stage::Ended(refusal));
            });
            stages
        });
        let _ = request.reply.send(stages.clone());
    }
}

/// Runs for as long as the template does, and returns the error for callers that still wait for it.
async fn run(
    environment: &Environment,
    project_python: Option<PathBuf>,
    home: Home,
    stage: &watch::Sender<Stage>,
) -> Result<Infallible, Refusal> {
    let report = |news: String| {
        tracing::info!("{news}");
        stage.send_replace(Stage::FindingPython(Some(news)));
    };
    let python = match project_python {
        Some(executable) => Python::of_project(&executable, environment, report).await,
        None => Python::ensure(environment, report).await,
    };
    let python = python.map_err(misconfigured)?;
    stage.send_replace(Stage::Importing);
    // From outside, a forked kernel shows its template's environment.
    let mut marked = environment.clone();
    marked.0.insert(HOME_MARK.to_owned(), home.path().to_string_lossy().into_owned());
    let template = Template::start(&python, &marked, &home.kernels_dir()).await.map_err(misconfigured)?;
    stage.send_replace(Stage::Ready(template.clone()));
    template.exited().await;
    Err(troupe_protocol::RefusalKind::Restarting.because("the process that kernels fork from has died"))
}
