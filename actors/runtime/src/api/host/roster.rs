//! Whom an agent may write to and look at: its parent, siblings and children.

use troupe_protocol::{
    Refusal, RefusalKind,
    agent::Status,
    host::{Roster, RosterEntry},
    mail::Relation,
};

use super::Caller;
use crate::cluster::directory::Row;

const LISTED_NAMES: usize = 20;
const EVERY_RELATION: [Relation; 3] = [Relation::Parent, Relation::Sibling, Relation::Child];

impl Caller<'_> {
    /// A sandboxed agent could escape its sandbox by asking another family to act for it.
    fn may_reach(self, row: &Row) -> bool {
        let spec = &self.profile.spec;
        row.id != spec.id && (!spec.sandbox || row.root == spec.root)
    }

    /// Other roots count as a root's siblings.
    pub(super) fn relatives(self, relation: Relation) -> Vec<Row> {
        let (directory, spec) = (&self.api.directory, &self.profile.spec);
        let parent = spec.parent.as_ref().map(|parent| parent.id);
        let mut rows = match relation {
            Relation::Parent => parent.and_then(|parent| directory.get(parent)).into_iter().collect(),
            Relation::Sibling => directory.children(parent),
            Relation::Child => directory.children(Some(spec.id)),
        };
        rows.retain(|row| self.may_reach(row) && row.status != Status::Deleted);
        rows
    }

    /// The one matching relative. A role alone is enough if the caller has only one such relative.
    pub(super) fn relative(
        self,
        role: Option<Relation>,
        name: Option<&str>,
    ) -> Result<(Row, Relation), Refusal> {
        let roles = role.as_ref().map_or(&EVERY_RELATION[..], std::slice::from_ref);
        let mut found: Vec<(Row, Relation)> = roles
            .iter()
            .flat_map(|&role| self.fitting(role, name).into_iter().map(move |row| (row, role)))
            .collect();
        if found.len() == 1 {
            return Ok(found.remove(0));
        }
        let noun = role.map_or("parent, sibling or child".to_owned(), |role| role.to_string());
        let wanted = name.map_or_else(|| noun.clone(), |name| format!("{noun} named {name:?}"));
        if found.is_empty() {
            let known =
                listed(roles.iter().flat_map(|&role| self.relatives(role)).map(|row| row.name.clone()));
            let hint = if known.is_empty() { String::new() } else { format!(" You have: {known}.") };
            return Err(RefusalKind::NotFound
                .because(format!("you have no {wanted}; it may have been deleted.{hint}")));
        }
        let candidates = listed(found.iter().map(|(row, _)| format!("{} ({})", row.name, row.id)));
        Err(RefusalKind::Usage
            .because(format!("you have more than one {wanted}: {candidates}. Name one, or give its id.")))
    }

    fn fitting(self, role: Relation, name: Option<&str>) -> Vec<Row> {
        let (directory, spec) = (&self.api.directory, &self.profile.spec);
        let Some(name) = name else { return self.relatives(role) };
        let parent = spec.parent.as_ref().map(|parent| parent.id);
        let under = match role {
            Relation::Sibling => parent,
            Relation::Child => Some(spec.id),
            Relation::Parent => {
                let mut rows = self.relatives(role);
                rows.retain(|row| row.name == name || name.parse() == Ok(row.id));
                return rows;
            }
        };
        let by_id = name.parse().ok().and_then(|id| directory.get(id)).filter(|row| row.parent == under);
        let mut rows = by_id.map_or_else(|| directory.children_named(under, name), |row| vec![row]);
        rows.retain(|row| self.may_reach(row));
        rows
    }

    pub(super) fn myself(self) -> Result<Row, Refusal> {
        let row = self.api.directory.get(self.profile.spec.id);
        row.ok_or_else(|| RefusalKind::NotFound.because("you are not in the directory"))
    }

    pub(super) fn roster(self) -> Result<Roster, Refusal> {
        let entry = |row: &Row, relationship| RosterEntry {
            name: row.name.clone(),
            id: row.id,
            depth: row.depth,
            node: self.api.cluster.node_name(row.node),
            relationship,
            status: self.api.cluster.status_of(row),
        };
        let entries = EVERY_RELATION.into_iter().flat_map(|relation| {
            self.relatives(relation).into_iter().map(move |row| entry(&row, Some(relation)))
        });
        Ok(Roster { current: entry(&self.myself()?, None), entries: entries.collect() })
    }
}

fn listed(names: impl Iterator<Item = String>) -> String {
    let mut names: Vec<String> = names.take(LISTED_NAMES + 1).collect();
    if let Some(extra) = names.get_mut(LISTED_NAMES) {
        "…".clone_into(extra);
    }
    names.join(", ")
}
