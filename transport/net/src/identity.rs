//! A node's certificate and key.

use data_encoding::{BASE64, HEXLOWER};
use ring::{digest, hmac};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::{NetError, tls};

const STORED_VERSION: u32 = 1;

/// A self-signed Ed25519 certificate and its key. Its serialized form is a secret.
#[derive(derive_more::Debug, Clone, Serialize, Deserialize)]
#[debug("Identity {{ fingerprint: {:?}, .. }}", self.fingerprint())]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Identity {
    certificate: Vec<u8>,
    /// PKCS #8.
    key: Vec<u8>,
}

impl Identity {
    pub fn generate() -> Result<Self, NetError> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).map_err(NetError::identity)?;
        let certificate = rcgen::CertificateParams::new([tls::SERVER_NAME.to_owned()])
            .and_then(|params| params.self_signed(&key))
            .map_err(NetError::identity)?;
        Ok(Self { certificate: certificate.der().to_vec(), key: key.serialize_der() })
    }

    /// The SHA-256 of the certificate, in hex.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.certificate)
    }

    pub(crate) fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.certificate.clone().into()]
    }

    pub(crate) fn key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::Pkcs8(self.key.clone().into())
    }

    /// Derives a secret that is stable across restarts, and reveals neither the key nor other derived secrets.
    pub(crate) fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.key), purpose.as_bytes())
    }
}

pub(crate) fn fingerprint(certificate: &[u8]) -> String {
    HEXLOWER.encode(digest::digest(&digest::SHA256, certificate).as_ref())
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    version: u32,
    certificate: String,
    key: String,
}

impl From<Identity> for Stored {
    fn from(identity: Identity) -> Self {
        Self {
            version: STORED_VERSION,
            certificate: BASE64.encode(&identity.certificate),
            key: BASE64.encode(&identity.key),
        }
    }
}

impl TryFrom<Stored> for Identity {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        if stored.version > STORED_VERSION {
            return Err("this node's identity was stored by a newer release; upgrade Troupe");
        }
        let decode = |text: &str| {
            let bytes = BASE64.decode(text.as_bytes()).ok().filter(|bytes| !bytes.is_empty());
            bytes.ok_or("this node's stored identity is damaged; restore the home from a backup")
        };
        Ok(Self { certificate: decode(&stored.certificate)?, key: decode(&stored.key)? })
    }
}
