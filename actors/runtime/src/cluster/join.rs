//! Becoming part of a cluster: listening, and joining by invite.

use std::net::{IpAddr, SocketAddr};

use troupe_net::{Endpoint, Identity, Invite, Membership};
use troupe_protocol::{Refusal, RefusalKind};

use super::Members;

/// An endpoint that listens.
pub(crate) struct Listening {
    pub(crate) endpoint: Endpoint,
    /// As it was asked for, with the port that the system chose in the place of 0.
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

/// The first address of this machine that another could reach, of the wildcard's own family if there is one.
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

/// Does nothing if this node has joined the inviter's cluster before, so a service file can keep the flag.
pub(crate) async fn join(members: &Members, endpoint: &Endpoint, invite: &Invite) -> Result<(), Refusal> {
    if members.by_fingerprint(&invite.fingerprint).is_some() {
        return Ok(());
    }
    if invite.fingerprint == members.own().fingerprint {
        return Err(RefusalKind::Usage
            .because("this invite comes from this very node. Use it on the node that is to join."));
    }
    if members.all().len() > 1 {
        let message =
            "this invite is from another cluster than the one this home belongs to. Join from a new home.";
        return Err(RefusalKind::Usage.because(message));
    }
    let everyone = endpoint.join(invite, members.own()).await?;
    Ok(members.learn(everyone).await?)
}
