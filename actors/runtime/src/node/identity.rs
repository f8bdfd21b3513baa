//! `node.json`: this home's identity. It is a separate file, so that it survives damage to the journal. Its presence
//! shows that the home has had a journal.

use std::{collections::BTreeMap, fs, io::ErrorKind};

use serde::{Deserialize, Serialize};
use troupe_net::Identity;
use troupe_protocol::{NodeId, Refusal, RefusalKind, limits::NAME_CHARS, peer::Member};

use crate::{
    cluster::check_node_name,
    storage::home::Home,
    support::{clock, files},
};

const FORMAT: u32 = 1;
const MOST_LABELS: usize = 64;
const LABEL_BYTES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NodeFile {
    format: u32,
    pub(super) identity: Identity,
    /// The address to bind, which `member.address` may not be.
    pub(super) listen: Option<String>,
    /// What the user said that peers should dial.
    #[serde(default)]
    pub(super) advertise: Option<String>,
    /// The home's path at the last start.
    #[serde(default)]
    pub(super) home: String,
    pub(crate) member: Member,
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

impl NodeFile {
    pub(crate) fn read(home: &Home) -> Result<Option<Self>, Refusal> {
        let path = home.node_file();
        let unreadable = |cause: String| {
            RefusalKind::Failed.because(format!(
                "cannot read {}: {cause}. It holds this node's identity; restore it from a backup.",
                path.display()
            ))
        };
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unreadable(error.to_string()))?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { format }) if format > FORMAT => Err(RefusalKind::Version.because(format!(
                "{} has format {format}, and this release reads up to {FORMAT}. Upgrade Troupe.",
                path.display()
            ))),
            _ => serde_json::from_slice(&bytes).map(Some).map_err(|error| unreadable(error.to_string())),
        }
    }

    pub(super) fn generate() -> Result<Self, Refusal> {
        let identity = Identity::generate()?;
        let member = Member {
            id: NodeId(clock::random_id()),
            name: host_name(),
            address: None,
            labels: BTreeMap::new(),
            fingerprint: identity.fingerprint(),
            session_dir: String::new(),
            role: Default::default(),
            revision: 0,
        };
        Ok(Self { format: FORMAT, identity, listen: None, advertise: None, home: String::new(), member })
    }

    /// Labels that are given replace all the old ones.
    pub(super) fn relabel(
        &mut self,
        name: Option<String>,
        labels: Vec<(String, String)>,
    ) -> Result<(), Refusal> {
        if let Some(name) = name {
            check_node_name(&name)?;
            self.member.name = name;
        }
        let is_bad = |text: &str| text.len() > LABEL_BYTES || text.chars().any(char::is_control);
        if labels.len() > MOST_LABELS
            || labels.iter().any(|(key, value)| key.is_empty() || is_bad(key) || is_bad(value))
        {
            return Err(RefusalKind::Usage.because(format!(
                "a node takes up to {MOST_LABELS} labels of the form KEY=VALUE, each part on one line and up to {LABEL_BYTES} bytes"
            )));
        }
        if !labels.is_empty() {
            self.member.labels = labels.into_iter().collect();
        }
        Ok(())
    }

    /// Raises the revision if the member's record differs from the stored one.
    pub(super) fn revise(&mut self, stored: &Self) {
        if self.member != stored.member {
            // From the clock, because a restored file does not know which revisions came after it.
            self.member.revision = clock::now().0.max(self.member.revision + 1);
        }
    }

    pub(super) fn write(&self, home: &Home) -> Result<(), Refusal> {
        let path = home.node_file();
        let json = serde_json::to_vec_pretty(self).map_err(std::io::Error::other);
        json.and_then(|json| files::write_durably(&path, &json))
            .map_err(|error| RefusalKind::Failed.because(format!("cannot write {}: {error}", path.display())))
    }
}

fn host_name() -> String {
    let uname = rustix::system::uname();
    let full = uname.nodename().to_string_lossy();
    let short: String = full.split('.').next().unwrap_or_default().chars().take(NAME_CHARS).collect();
    if check_node_name(&short).is_ok() { short } else { "node".to_owned() }
}
