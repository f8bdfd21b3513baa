//! Who belongs to the cluster, and the invites that let a node in.
//!
//! Each node is the one author of its own record, and the set only grows, so nodes agree by passing on
//! what they know. Removal needs real agreement; all that would change for it is behind this type.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use troupe_core::names;
use troupe_net::{BoxFuture, Invite, Membership};
use troupe_protocol::{NodeId, Refusal, RefusalKind, Timestamp, peer::Member};

use crate::{
    clock,
    journal::{Fact, Journal, JournalError},
};

const INVITE_LIFE: Duration = Duration::from_secs(3600);
const MOST_MEMBERS: usize = 256;

pub(crate) struct Members {
    me: Member,
    known: watch::Sender<BTreeMap<NodeId, Member>>,
    journal: Journal,
    /// Held from checking an invite until it is marked used.
    admitting: Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct Issued {
    expires: Timestamp,
    /// The fingerprint of the node that used it, which may come again if it missed the answer.
    used_by: Option<String>,
}

impl Members {
    pub(crate) async fn load(journal: Journal, me: Member) -> Result<Self, JournalError> {
        let others = journal.all::<Member>(Fact::Member).await?;
        let known = others.into_iter().chain([me.clone()]).map(|member| (member.id, member)).collect();
        Ok(Self { me, known: watch::Sender::new(known), journal, admitting: Mutex::new(()) })
    }

    pub(crate) fn own_id(&self) -> NodeId {
        self.me.id
    }

    pub(crate) fn own(&self) -> &Member {
        &self.me
    }

    pub(crate) fn get(&self, id: NodeId) -> Option<Member> {
        self.known.borrow().get(&id).cloned()
    }

    pub(crate) fn name_of(&self, id: NodeId) -> Option<String> {
        self.known.borrow().get(&id).map(|member| member.name.clone())
    }

    /// This node included.
    pub(crate) fn all(&self) -> Vec<Member> {
        self.known.borrow().values().cloned().collect()
    }

    pub(crate) fn named(&self, name: &str) -> Result<Member, Refusal> {
        let all = self.all();
        all.iter().find(|member| member.name == name).cloned().ok_or_else(|| {
            let names: Vec<&str> = all.iter().map(|member| member.name.as_str()).collect();
            RefusalKind::NotFound
                .because(format!("there is no node {name:?}. The nodes are: {}.", names.join(", ")))
        })
    }

    pub(crate) fn changes(&self) -> watch::Receiver<BTreeMap<NodeId, Member>> {
        self.known.subscribe()
    }

    /// Takes the records that are news, at once. The future says whether they reached the disk.
    pub(crate) fn learn(
        &self,
        records: Vec<Member>,
    ) -> impl Future<Output = Result<(), JournalError>> + use<> {
        let mut writes = Vec::new();
        self.known.send_if_modified(|known| {
            for record in records.into_iter().filter(|record| record.id != self.me.id) {
                let is_news = match known.get(&record.id) {
                    Some(old) => record.revision > old.revision && record.fingerprint == old.fingerprint,
                    None => known.len() < MOST_MEMBERS,
                };
                if is_news {
                    writes.push(self.journal.set(Fact::Member, record.id.to_string(), Some(&record)));
                    known.insert(record.id, record);
                }
            }
            !writes.is_empty()
        });
        async { futures_util::future::try_join_all(writes).await.map(drop) }
    }

    pub(crate) async fn invite(&self) -> Result<Invite, Refusal> {
        let address = self.me.address.clone().ok_or_else(|| {
            RefusalKind::Usage.because(
                "this node accepts no peers, because it does not listen. Stop it, start it with `troupe serve --listen HOST:PORT`, and invite again.",
            )
        })?;
        let invite = Invite::new(
            address,
            self.me.fingerprint.clone(),
            clock::now().plus_millis(clock::millis(INVITE_LIFE)),
        );
        let issued = Issued { expires: invite.expires, used_by: None };
        self.journal.set(Fact::Invite, invite.secret.clone(), Some(&issued)).await?;
        Ok(invite)
    }

    async fn redeem(&self, secret: String, newcomer: Member) -> Result<Vec<Member>, Refusal> {
        let _one_at_a_time = self.admitting.lock().await;
        let refuse = |fault: &str| {
            let remedy = format!("Run `troupe node invite` on {} for a new one.", self.me.name);
            Err(RefusalKind::Usage.because(format!("this invite {fault}. {remedy}")))
        };
        let Some(issued) = self.journal.get::<Issued>(Fact::Invite, secret.clone()).await? else {
            return refuse("was not issued by the node that it names");
        };
        match &issued.used_by {
            Some(user) if *user != newcomer.fingerprint => return refuse("has been used"),
            None if issued.expires < clock::now() => return refuse("has expired"),
            _ => self.check_newcomer(&newcomer)?,
        }
        let used = Issued { used_by: Some(newcomer.fingerprint.clone()), ..issued };
        self.journal.set(Fact::Invite, secret, Some(&used)).await?;
        self.learn(vec![newcomer]).await?;
        Ok(self.all())
    }

    fn check_newcomer(&self, newcomer: &Member) -> Result<(), Refusal> {
        names::check(&newcomer.name)?;
        let known = self.known.borrow();
        let is_a_copy = newcomer.id == self.me.id
            || known.get(&newcomer.id).is_some_and(|old| old.fingerprint != newcomer.fingerprint);
        let fault = if is_a_copy {
            "this home is, or was copied from, that of a member. Join from a new home.".to_owned()
        } else if known.values().any(|member| member.name == newcomer.name && member.id != newcomer.id) {
            format!("the cluster already has a node named {:?}. Choose another with --name.", newcomer.name)
        } else if known.len() >= MOST_MEMBERS {
            format!("the cluster has reached its limit of {MOST_MEMBERS} nodes.")
        } else {
            return Ok(());
        };
        Err(RefusalKind::Usage.because(format!("the invite is still good, but {fault}")))
    }
}

impl Membership for Members {
    fn me(&self) -> Member {
        self.me.clone()
    }

    fn by_fingerprint(&self, fingerprint: &str) -> Option<Member> {
        let known = self.known.borrow();
        known.values().find(|member| member.fingerprint == fingerprint && member.id != self.me.id).cloned()
    }

    fn admit(&self, secret: String, newcomer: Member) -> BoxFuture<'_, Result<Vec<Member>, Refusal>> {
        Box::pin(self.redeem(secret, newcomer))
    }

    /// A record that misses the disk comes again with the peer's next hello.
    fn greeted(&self, member: Member) {
        drop(self.learn(vec![member]));
    }
}
