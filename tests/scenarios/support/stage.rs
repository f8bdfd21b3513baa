//! A test's own world: a temporary folder with a home, a working folder, gates and a model.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    sync::LazyLock,
    thread,
};

use tempfile::TempDir;
use troupe_kernel::Python;

use super::{Home, Process, gate::Gates, model::Model, processes_naming, until};

/// It stands for its first home. The fields are dropped in this order.
pub(crate) struct Stage {
    home: Home,
    pub(crate) model: Model,
    pub(crate) gates: Gates,
    pub(crate) root: PathBuf,
    _folder: Folder,
}

/// Every process of a stage names its folder in its environment, and none may outlive the test.
struct Folder(TempDir);

impl Drop for Folder {
    fn drop(&mut self) {
        if !thread::panicking() {
            let name = self.0.path().file_name().unwrap().to_str().unwrap();
            until("no process is left", || processes_naming(name).is_empty());
        }
    }
}

impl Stage {
    pub(crate) fn new() -> Self {
        python();
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["work", "user", "tmp"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        let gates = Gates::within(root.join("gates"));
        let model = Model::start(gates.clone());
        let home = Home {
            path: root.join("home"),
            work: root.join("work"),
            model_url: model.url(),
            environment: environment(&root, &gates),
        };
        home.configure("");
        Self { home, model, gates, root, _folder: Folder(folder) }
    }

    /// Another home, with the same model and working folder.
    pub(crate) fn home(&self, name: &str) -> Home {
        let home = Home {
            path: self.root.join(name),
            work: self.work.clone(),
            model_url: self.model_url.clone(),
            environment: self.environment.clone(),
        };
        home.configure("");
        home
    }

    /// Serves the first home as the node `near`, which accepts peers.
    pub(crate) fn listen(&self) -> Process {
        self.serve(&["--name", "near", "--listen", "127.0.0.1:0"])
    }

    /// Serves a new home as a member of the first one's cluster.
    pub(crate) fn join(&self, name: &str) -> (Home, Process) {
        let (home, invite) = (self.home(name), self.ok(&["node", "invite"]));
        let node = home.serve(&["--name", name, "--listen", "127.0.0.1:0", "--join", &invite]);
        self.until_node(name, "up");
        home.until_node("near", "up");
        (home, node)
    }
}

impl Deref for Stage {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

/// Of the developer's own environment only the tools and the Python cache get through, and no key or proxy.
fn environment(root: &Path, gates: &Gates) -> BTreeMap<&'static str, OsString> {
    let cache = env::home_dir().map(|home| home.join(".cache"));
    let mut environment = BTreeMap::from([
        ("HOME", root.join("user").into()),
        ("TMPDIR", root.join("tmp").into()),
        ("PYTHONPATH", gates.folder().into()),
        ("XDG_CACHE_HOME", cache.unwrap_or_default().into()),
    ]);
    for name in ["PATH", "XDG_CACHE_HOME", "TROUPE_KERNEL_PYTHON"] {
        environment.extend(env::var_os(name).filter(|value| !value.is_empty()).map(|value| (name, value)));
    }
    environment
}

/// The kernels' interpreter. It is built in the developer's own environment, which has any proxy settings.
pub(crate) fn python() -> &'static Path {
    static PYTHON: LazyLock<Python> = LazyLock::new(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(Python::ensure(&troupe_runtime::process_environment(), drop)).unwrap()
    });
    PYTHON.executable()
}
