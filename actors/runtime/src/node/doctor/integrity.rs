//! The journal's check and its repair, in words for the user.

use troupe_core::Context;
use troupe_net::local::HomeLock;
use troupe_protocol::{NodeId, environment::Environment, peer::Member, text::count};

use super::{
    Check, Finding,
    Health::{Bad, Fixed, Good},
    list,
    node::{self, Presence},
};
use crate::{
    node::identity::NodeFile,
    storage::{
        home::Home,
        journal::{self, Inspection, JournalError, Repair},
    },
    support::{clock, files::blocking, settings, system},
};

const JOURNAL: Check = Check("journal");

pub(super) async fn check(
    home: &Home,
    environment: &Environment,
    presence: &Presence,
    fix: bool,
) -> Vec<Finding> {
    let member = match NodeFile::read(home) {
        Ok(Some(file)) => file.member,
        Ok(None) => return vec![without_identity(home).await],
        Err(refusal) => return vec![JOURNAL.finds(Bad, refusal.to_string())],
    };
    let damage = match inspect(home, member.id).await {
        Ok(Inspection { agents, records, damage }) if damage.is_empty() => {
            let (records, agents) = (count(records as usize, "record"), count(agents, "agent"));
            return vec![JOURNAL.finds(Good, format!("sound: {records}, {agents}"))];
        }
        Ok(inspection) => format!("{} is damaged:{}", home.journal_path().display(), list(inspection.damage)),
        Err(error) => return vec![JOURNAL.finds(Bad, error.to_string())],
    };
    let unmended = |remedy: &str| JOURNAL.finds(Bad, format!("{damage}\n{remedy}"));
    if !fix {
        return vec![unmended("Run `troupe doctor --fix`, which saves what it can and keeps the original.")];
    }
    if matches!(presence, Presence::Silent(_) | Presence::Unknown(_)) {
        return vec![unmended("A repair needs the home's lock. Free it as told above, and try again.")];
    }
    let lock = match node::take_over(home, environment).await {
        Ok(lock) => lock,
        Err(cause) => return vec![unmended(&format!("It cannot be repaired now: {cause}"))],
    };
    let outcome = match repair(home, environment, member, lock).await {
        Ok(Some(repair)) => JOURNAL.finds(Fixed, format!("{damage}\n{}", describe(repair))),
        Ok(None) => JOURNAL.finds(Fixed, "an interrupted repair is now finished"),
        Err(JournalError::Full) => unmended(
            "The disk is too full for a repair, which needs room for three copies. Free some and try again.",
        ),
        Err(error) => unmended(&format!("The repair failed and lost nothing: {error}")),
    };
    vec![outcome]
}

async fn inspect(home: &Home, node: NodeId) -> Result<Inspection, JournalError> {
    let path = home.journal_path();
    blocking(move || journal::inspect(&path, node.user_outbox())).await
}

async fn repair(
    home: &Home,
    environment: &Environment,
    member: Member,
    lock: HomeLock,
) -> Result<Option<Repair>, JournalError> {
    // The settings affect only the wording of rebuilt system prompts, so the defaults are good enough.
    let config = settings::load(home.path(), environment).unwrap_or_default();
    let limits = settings::limits(&config, None);
    let path = home.journal_path();
    blocking(move || {
        let (node_name, session_root) = (&member.name, &member.session_dir);
        let context = Context {
            now: clock::now(),
            today: clock::date(clock::now()),
            node_name,
            system: system::description(),
            is_clustered: false,
            sibling_in_need: None,
            is_shutting_down: false,
            session_root,
            kernel_live: false,
            limits,
            mcp_servers: &[],
        };
        journal::repair(&path, member.id, context, &lock)
    })
    .await
}

/// A first start that failed early leaves a journal with nothing in it.
async fn without_identity(home: &Home) -> Finding {
    let has_content = home.journal_path().metadata().is_ok_and(|file| file.len() > 0);
    let is_unused = |found: Inspection| found.records == 0 && found.damage.is_empty();
    if !has_content || inspect(home, NodeId(0)).await.is_ok_and(is_unused) {
        return JOURNAL.finds(Good, "none yet; the first node creates it");
    }
    let (identity, journal) = (home.node_file(), home.journal_path());
    JOURNAL.finds(
        Bad,
        format!(
            "{} is missing, and the journal is of no use without it. Restore it from a backup, or move {} away to start afresh.",
            identity.display(),
            journal.display()
        ),
    )
}

fn describe(Repair { original, losses }: Repair) -> String {
    let mut text = format!("It is repaired, with {} saved.", count(losses.saved, "agent"));
    if !losses.records.is_empty() {
        let lines = losses
            .records
            .into_iter()
            .map(|(agent, lost)| format!("{agent}: {}", count(lost as usize, "record")));
        text += &format!("\nThese go on without some of their records:{}", list(lines));
    }
    if !losses.gone.is_empty() {
        text += "\nThese lost every record of their birth and cannot be saved. They count as deleted, their parents are \
                 told, and their session folders stay:";
        text += &list(losses.gone);
    }
    if !losses.environments.is_empty() {
        text += "\nThese families have no stored environment, so their kernels start in the node's:";
        text += &list(losses.environments);
    }
    if !losses.members.is_empty() {
        text += "\nThese nodes are no longer known here. If `troupe node list` goes on lacking them, join again with \
                 a new invite:";
        text += &list(losses.members.iter().map(NodeId::to_string));
    }
    if let Some(folder) = original {
        text += &format!("\nThe original is in {}", folder.display());
    }
    text
}
