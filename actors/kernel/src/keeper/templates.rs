//! One template for each Python in use. Each starts when it is first needed, and again after it has died.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use tokio::sync::OnceCell;
use troupe_protocol::{Refusal, RefusalKind};

use crate::{Python, Template};

type Started = Arc<OnceCell<Result<Template, Refusal>>>;

pub(super) struct Templates {
    state_dir: PathBuf,
    by_python: HashMap<[Option<PathBuf>; 3], Started>,
}

impl Templates {
    pub(super) fn new(state_dir: PathBuf) -> Self {
        Self { state_dir, by_python: HashMap::new() }
    }

    /// Its start goes on even if the caller gives up.
    pub(super) fn get(&mut self, python: &Python) -> impl Future<Output = Result<Template, Refusal>> + use<> {
        let key = python.key();
        // The template of an earlier release's driver then ends with its last kernel.
        let is_superseded = |other: &[_; 3]| other[0] == key[0] && *other != key;
        self.by_python.retain(|other, started| {
            let is_usable = started
                .get()
                .is_none_or(|started| started.as_ref().is_ok_and(|template| !template.has_exited()));
            is_usable && !is_superseded(other)
        });
        let (started, python, state_dir) =
            (self.by_python.entry(key).or_default().clone(), python.clone(), self.state_dir.clone());
        let task = tokio::spawn(async move {
            let start = async || {
                let template = Template::start(&python, python.environment(), &state_dir).await;
                template.map_err(|error| RefusalKind::Config.because(error.to_string()))
            };
            started.get_or_init(start).await.clone()
        });
        async { task.await.map_err(|error| RefusalKind::Failed.because(error.to_string()))? }
    }

    pub(super) async fn stop(&mut self) {
        for (_, started) in self.by_python.drain() {
            if let Some(Ok(template)) = started.get() {
                template.stop().await;
            }
        }
    }
}
