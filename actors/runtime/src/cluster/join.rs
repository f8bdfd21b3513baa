//! Becoming part of a cluster: listening, and joining by invite.

use std::net::{IpAddr, SocketAddr};

use troupe_net::{Endpoint, Identity, Invite, Membership};
use troupe_protocol::{Refusal, RefusalKind, peer::Member};

use super::{members::Members, raft};

/// An endpoint that listens.
pub(crate) struct Listening {
    pub(crate) endpoint: Endpoint,
    /// The requested address, with port 0 replaced by the port that the system chose.
    pub(crate) remembered: String,
    /// What peers dial.
    pub(crate) advertised: String,
}

pub(crate) async fn listen(identity: &Identity, address: &str) -> Result<Listening, Refusal> {
    let unusable = |cause: String| {
        RefusalKind::Usage.because(format!(
            "cannot listen on {address:?}: {cause}. Give --listen HOST:PORT, such as 0.0.0.0:7400."
        ))
    };
    let mut found = tokio::net::lookup_host(address).await.map_err(|error| unusable(error.to_string()))?;
    let wanted = found.next().ok_or_else(|| unusable("the name has no address".to_owned()))?;
    let endpoint = Endpoint::bind(identity, Some(wanted))?;
    let port = endpoint.local_address().map_or(wanted.port(), |bound| bound.port());
    let remembered = format!("{}:{port}", address.rsplit_once(':').map_or(address, |(host, _)| host));
    let advertised = if wanted.ip().is_unspecified() {
        SocketAddr::new(outward_address(wanted.ip()), port).to_string()
    } else {
        remembered.clone()
    };
    Ok(Listening { endpoint, remembered, advertised })
}

/// This machine's first address that other machines could reach, preferring the wildcard's IP version.
fn outward_address(wildcard: IpAddr) -> IpAddr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let outward =
        interfaces.iter().filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    let usable =
        outward.map(if_addrs::Interface::ip).filter(|address| address.is_ipv4() || wildcard.is_ipv6());
    usable
        .min_by_key(|address| address.is_ipv4() != wildcard.is_ipv4())
        .unwrap_or(IpAddr::from([127, 0, 0, 1]))
}

/// Does nothing if this node has used the invite before, so a service file can keep the flag.
pub(crate) async fn join(members: &Members, endpoint: &Endpoint, invite: &Invite) -> Result<(), Refusal> {
    if invite.fingerprint == members.own().fingerprint {
        return Err(RefusalKind::Usage
            .because("this invite comes from this very node. Use it on the node that is to join."));
    }
    let has_company = members.all().len() > 1 || members.agreed(|state| !state.removed.is_empty());
    if (has_company || members.is_self_removed()) && members.has_used(invite).await? {
        return Ok(());
    }
    members.require_member()?;
    if let Some(inviter) = members.by_fingerprint(&invite.fingerprint) {
        return confirm(members, endpoint, invite, inviter).await;
    }
    if has_company {
        let message =
            "this invite is from another cluster than the one this home belongs to. Join from a new home.";
        return Err(RefusalKind::Usage.because(message));
    }
    // Before asking to join, so that a crash cannot leave this home in two raft groups.
    members.group()?.dissolve().await?;
    let everyone = endpoint.join(invite, members.own()).await?;
    members.learn(everyone).await?;
    members.note_use(invite).await
}

/// A member needs no invite, unless it was removed while down. In that case the user must be told now.
async fn confirm(
    members: &Members,
    endpoint: &Endpoint,
    invite: &Invite,
    inviter: Member,
) -> Result<(), Refusal> {
    let inviter = Member { address: Some(invite.address.clone()), ..inviter };
    match endpoint.dial(members.own(), &inviter).await {
        Ok(link) => {
            link.close();
            members.note_use(invite).await
        }
        Err(fault) => {
            raft::note_removal(members, &fault).await;
            members.require_member()
        }
    }
}
