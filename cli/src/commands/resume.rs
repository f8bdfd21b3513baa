//! Which agent `-c` and `--resume` continue.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use troupe_config::ResumeStrategy;
use troupe_protocol::client::AgentInfo;

use crate::{
    arguments::Root,
    connection::Connection,
    failure::{Exit, Result},
    folders::{self, absolute, roots_in},
    terminal::{
        self, family, table,
        text::{self, one_line},
    },
};

/// The most roots that are offered to choose from.
const CHOICES: usize = 20;

/// If `--resume` names a session file, removes it from the options and returns it. They then describe a new root.
pub(super) fn take_session_file(options: &mut Root) -> Result<Option<String>> {
    let is_file = |named: &str| {
        let path = Path::new(named);
        let is_jsonl = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"));
        // A sentence that ends in a file's name is a prompt.
        is_jsonl && (path.exists() || !options.prompt.is_empty() || !named.contains(char::is_whitespace))
    };
    let Some(Some(file)) = options.resume.take_if(|named| named.as_deref().is_some_and(is_file)) else {
        return Ok(None);
    };
    absolute(Path::new(&file)).map(Some).map_err(|error| {
        Exit::Usage.because(format!("cannot resume {file}: {error}; name a session file that exists"))
    })
}

pub(super) fn refuse_new_root_options(options: &Root) -> Result {
    let given = [
        ("--name", options.name.is_some()),
        ("--node", options.node.is_some()),
        ("--worktree", options.worktree),
        ("--read-only", options.read_only),
        ("--sandbox-allow", !options.sandbox_allow.is_empty()),
        ("--sandbox-env", !options.sandbox_env.is_empty()),
        ("--replicas", options.replicas.is_some()),
        ("--context", options.context.is_some()),
        ("--python", options.python.is_some()),
        ("--skill", !options.skills.is_empty()),
        ("--system-prompt", options.system_prompt.is_some()),
        ("--append-system-prompt", !options.append_system_prompt.is_empty()),
        ("--no-skills", options.no_skills),
        ("--no-context-files", options.no_context_files),
        ("--prompt-template", !options.prompt_templates.is_empty()),
        // Without an agent's name, `--cwd` is allowed: it picks the folder whose roots are offered.
        ("--cwd", options.cwd.is_some() && matches!(options.resume, Some(Some(_)))),
    ];
    match given.iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => Err(Exit::Usage.because(format!(
            "{option} applies only to a new root; leave out either it, or -c and --resume"
        ))),
        None => Ok(()),
    }
}

/// In `--resume "and the tests?"` the sentence is the prompt, unless an agent has that name.
pub(super) async fn reclaim_prompt(node: &mut Connection<'_>, options: &mut Root) {
    if let Some(named) = &mut options.resume
        && options.prompt.is_empty()
        && let Some(sentence) = named.as_deref().filter(|named| named.contains(char::is_whitespace))
        && node.find(sentence).await.is_err()
    {
        options.prompt.extend(named.take());
    }
}

pub(super) async fn choose(node: &mut Connection<'_>, options: &Root, folder: &str) -> Result<AgentInfo> {
    let agent = select(node, options, folder).await?;
    if options.sandbox {
        node.require_sandbox(agent.id).await?;
    }
    node.resume(agent.id, folder).await
}

async fn select(node: &mut Connection<'_>, options: &Root, folder: &str) -> Result<AgentInfo> {
    if let Some(Some(agent)) = &options.resume {
        return node.find(agent).await;
    }
    let mut roots = candidates(node, folder).await?;
    roots.truncate(CHOICES);
    let wants_latest =
        options.latest || node.local().config()?.session.resume_strategy == ResumeStrategy::Latest;
    let chosen = if wants_latest { 0 } else { pick(&roots).await? };
    Ok(roots.swap_remove(chosen))
}

/// The folder's roots. Fails if there is none.
pub(super) async fn candidates(node: &mut Connection<'_>, folder: &str) -> Result<Vec<AgentInfo>> {
    let agents = node.roots(folder).await?;
    let folder_is_gone =
        |agent: &&AgentInfo| agent.parent.is_none() && !Path::new(folders::of(agent)).exists();
    let rename_hint = agents.iter().filter(folder_is_gone).max_by_key(|root| root.updated).map(|root| {
        format!(". If this is {} renamed, `--resume {}` goes on here", folders::of(root), root.name)
    });
    let roots = roots_in(agents, folder);
    if roots.is_empty() {
        return Err(Exit::Failed.because(format!(
            "no root has worked in {folder}; start one, or name one from `troupe list --all` after --resume{}",
            rename_hint.unwrap_or_default()
        )));
    }
    Ok(roots)
}

/// Numbered from one.
pub(super) fn listing(roots: &[AgentInfo]) -> String {
    let rows = roots.iter().zip(1..).map(|(root, number)| {
        [
            format!("{number:>3}"),
            one_line(&root.name),
            family::short_id(root.id),
            root.status.as_str().to_owned(),
            format!("{} ago", text::time_since(root.updated)),
            one_line(if root.task.is_empty() { &root.activity } else { &root.task }),
        ]
    });
    table::align(&rows.collect::<Vec<_>>()).join("\n")
}

async fn pick(roots: &[AgentInfo]) -> Result<usize> {
    let choices = listing(roots);
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(Exit::Usage.because(format!(
            "--resume needs a terminal to ask which root; give it a name or id, or use -c for the \
             latest:\n{choices}"
        )));
    }
    terminal::note(&choices);
    loop {
        let line = terminal::ask(&format!("Continue which root? [1-{}, Enter for 1] ", roots.len())).await?;
        let Some(line) = line else { return Err(Exit::Interrupted.because("no root was chosen")) };
        match line.trim().parse() {
            Ok(number) if (1..=roots.len()).contains(&number) => return Ok(number - 1),
            _ if line.trim().is_empty() => return Ok(0),
            _ => {}
        }
    }
}
