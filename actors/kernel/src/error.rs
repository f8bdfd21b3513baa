//! Errors in finding Python or starting a kernel. Each message names the cause and the remedy.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum PythonError {
    #[error(
        "no Python 3.10 or newer is on PATH. Install one, or uv, or set TROUPE_KERNEL_PYTHON to a Python \
         that has IPython and cloudpickle"
    )]
    NotFound,
    #[error(
        "TROUPE_KERNEL_PYTHON is {python}, which {problem}. {remedy}, or unset it and Troupe builds its own \
         environment"
    )]
    Unusable { python: String, problem: String, remedy: String },
    #[error("--python is {}, which {problem}. Name a Python 3.10 or newer", python.display())]
    Project { python: PathBuf, problem: String },
    #[error("there is no folder for the Python environment. Set HOME or XDG_CACHE_HOME to an absolute path")]
    NoCache,
    #[error("cannot write to {}: {source}. Fix that, or point XDG_CACHE_HOME elsewhere", path.display())]
    Cache { path: PathBuf, source: io::Error },
    #[error(
        "the Python environment could not be built: {step} failed.\n{output}\n{remedy} and try again, or set \
         TROUPE_KERNEL_PYTHON to a Python that has IPython and cloudpickle"
    )]
    Build { step: &'static str, output: String, remedy: &'static str },
}

#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error(transparent)]
    Python(#[from] PythonError),
    #[error("{} did not start: {reason}\n`troupe doctor` checks the Python environment", python.display())]
    TemplateStart { python: PathBuf, reason: String },
    #[error("the process that kernels are forked from has ended; try again")]
    TemplateGone,
    #[error("the kernel did not start: {0}")]
    Start(String),
    #[error("the kernel did not start: {0}. Check the limits on open files and processes (`ulimit -a`)")]
    Resources(#[from] io::Error),
}
