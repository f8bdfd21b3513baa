//! The invites that let a node join. Each is known only to the node that issued it and the node that used it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troupe_consensus::{Change, was_removed};
use troupe_net::Invite;
use troupe_protocol::{Refusal, RefusalKind, Timestamp, peer::Member};

use super::members::{Members, check_node_name};
use crate::{storage::journal::Fact, support::clock};

const INVITE_LIFE: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Issued {
    expires: Timestamp,
    /// The fingerprint of the node that used the invite, which may retry if it missed the answer.
    used_by: Option<String>,
}

impl Members {
    pub(crate) async fn invite(&self) -> Result<Invite, Refusal> {
        self.require_member()?;
        let address = self.own().address.clone().ok_or_else(|| {
            RefusalKind::Usage.because(format!(
                "this node accepts no peers, because it does not listen. End it with `kill {}`, which keeps all work, start it with `troupe serve --listen HOST:PORT`, and invite again.",
                std::process::id()
            ))
        })?;
        let expires = clock::now().plus_millis(clock::millis(INVITE_LIFE));
        let invite = Invite::new(address, self.own().fingerprint.clone(), expires);
        self.journal
            .set(Fact::Invite, invite.secret.clone(), Some(&Issued { expires, used_by: None }))
            .await?;
        Ok(invite)
    }

    pub(super) async fn redeem(&self, secret: String, newcomer: Member) -> Result<Vec<Member>, Refusal> {
        let _one_at_a_time = self.admitting.lock().await;
        let inviter = &self.own().name;
        if self.is_self_removed() {
            return Err(RefusalKind::Usage.because(format!(
                "this invite is from {inviter}, which has been removed from its cluster. Run `troupe node invite` on a member."
            )));
        }
        let refuse = |fault: &str| {
            let remedy = format!("Run `troupe node invite` on {inviter} for a new one.");
            Err(RefusalKind::Usage.because(format!("this invite {fault}. {remedy}")))
        };
        let Some(issued) = self.journal.get::<Issued>(Fact::Invite, secret.clone()).await? else {
            return refuse("was not issued by the node that it names");
        };
        match &issued.used_by {
            Some(user) if *user != newcomer.fingerprint => return refuse("has been used"),
            None if issued.expires < clock::now() => return refuse("has expired"),
            _ => check_node_name(&newcomer.name)?,
        }
        // An existing member that retries needs no quorum.
        if newcomer.id == self.own_id() || self.get(newcomer.id).as_ref() != Some(&newcomer) {
            self.enrol(newcomer.clone()).await.map_err(|refusal| {
                refusal.kind.because(format!("the invite is still good, but {refusal}"))
            })?;
        }
        let used = Issued { used_by: Some(newcomer.fingerprint.clone()), ..issued };
        self.journal.set(Fact::Invite, secret, Some(&used)).await?;
        self.learn(vec![newcomer]).await?;
        Ok(self.all())
    }

    async fn enrol(&self, newcomer: Member) -> Result<(), Refusal> {
        self.group()?.propose(Change::Join(newcomer)).await
    }

    pub(super) async fn has_used(&self, invite: &Invite) -> Result<bool, Refusal> {
        let known = self.journal.get::<Issued>(Fact::Invite, invite.secret.clone()).await?;
        Ok(known.is_some_and(|known| known.used_by.as_ref() == Some(&self.own().fingerprint)))
    }

    pub(super) async fn note_use(&self, invite: &Invite) -> Result<(), Refusal> {
        let used = Issued { expires: invite.expires, used_by: Some(self.own().fingerprint.clone()) };
        Ok(self.journal.set(Fact::Invite, invite.secret.clone(), Some(&used)).await?)
    }

    pub(super) fn require_member(&self) -> Result<(), Refusal> {
        if self.is_self_removed() { Err(was_removed(&self.own().name)) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::{
        cluster::tests::member,
        storage::{home::Home, journal::Journal},
    };

    #[tokio::test]
    async fn an_expired_or_unknown_invite_admits_no_one() {
        let folder = tempfile::TempDir::new().unwrap();
        let home = Home::new(folder.path());
        let journal = Journal::open(home.journal_path(), true).unwrap();
        let writer = journal.spec().start_alone().await;
        let lapsed = Issued { expires: Timestamp(1), used_by: None };
        journal.set(Fact::Invite, "lapsed".to_owned(), Some(&lapsed)).await.unwrap();
        let members = Members::load(&home, journal, member(1), false).await.unwrap();

        for (secret, fault) in [("lapsed", "has expired"), ("unknown", "was not issued")] {
            let refusal = members.redeem(secret.to_owned(), member(2)).await.unwrap_err();
            assert!(refusal.message.contains(fault) && refusal.message.contains("troupe node invite"));
        }
        assert_eq!(members.all(), [member(1)]);
        writer.kill();
    }
}
