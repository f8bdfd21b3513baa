//! What a listening node asks of the part that knows the cluster.

use std::pin::Pin;

use troupe_protocol::{Refusal, peer::Member};

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Decides who may connect. It is asked once for each connection, so whoever removes a member must also
/// close that member's links.
pub trait Membership: Send + Sync + 'static {
    fn me(&self) -> Member;

    fn by_fingerprint(&self, fingerprint: &str) -> Option<Member>;

    /// The refusal for a certificate that belonged to a removed member.
    fn revoked(&self, _fingerprint: &str) -> Option<Refusal> {
        None
    }

    /// A node presents an invite's secret. Returns all members, the newcomer included.
    ///
    /// Only the newcomer's fingerprint has been checked, against its certificate. A newcomer whose answer
    /// was lost comes again with the same secret and fingerprint.
    fn admit(&self, secret: String, newcomer: Member) -> BoxFuture<'_, Result<Vec<Member>, Refusal>>;

    /// Called when a member links, with the record from its hello. Its fingerprint and id have been checked.
    fn on_hello(&self, member: Member);
}
