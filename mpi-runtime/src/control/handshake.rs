//! How two ranks prove the job's secret to each other without sending it.
//!
//! The caller sends a [`Greeting`], the listener a [`Challenge`], and the caller its [`Proof`].
//! The listener proves first, so a caller that reaches the wrong host learns it at once.

use fabric_trait::Rank;
use hmac_sha256::HMAC;
use serde::{Deserialize, Serialize};

use crate::status::Topic;

type Nonce = [u8; 16];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Secret([u8; 32]);

/// The first frame on a connection.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Greeting<P = Rank> {
    /// From `keel status`, which proves itself by its user id and so only on a Unix socket.
    Inquiry {
        version: u32,
        topic: Topic,
    },
    Rank(Hello<P>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Hello<P = Rank> {
    pub from: P,
    pub to: P,
    nonce: Nonce,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Challenge {
    nonce: Nonce,
    proof: Proof,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Proof([u8; 32]);

#[derive(Serialize)]
enum Role {
    Caller,
    Listener,
}

pub(crate) fn random<const LEN: usize>() -> [u8; LEN] {
    let mut bytes = [0; LEN];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

impl<P> Hello<P> {
    pub fn new(from: P, to: P) -> Self {
        Self { from, to, nonce: random() }
    }

    pub fn meant_for(self, to: P) -> Self {
        Self { to, ..self }
    }
}

impl Secret {
    pub fn new() -> Self {
        Self(random())
    }

    /// Bytes that all who know the secret share, and that tell nothing of it.
    pub fn derive<const LEN: usize>(&self, purpose: &str) -> [u8; LEN] {
        let bytes = HMAC::mac(purpose, self.0);
        std::array::from_fn(|at| bytes[at])
    }

    pub fn from_key(key: [u8; 16]) -> Self {
        Self(std::array::from_fn(|at| key[at % key.len()]))
    }

    /// The listener's answer, and the proof that it must get in return.
    pub fn challenge(&self, hello: &Hello<impl Serialize>) -> (Challenge, Proof) {
        let nonce = random();
        let challenge = Challenge { nonce, proof: self.prove(Role::Listener, hello, nonce) };
        (challenge, self.prove(Role::Caller, hello, nonce))
    }

    /// The caller's proof, if the listener's holds.
    pub fn respond(&self, hello: &Hello<impl Serialize>, challenge: &Challenge) -> Option<Proof> {
        let expected = self.prove(Role::Listener, hello, challenge.nonce);
        expected.matches(&challenge.proof).then(|| self.prove(Role::Caller, hello, challenge.nonce))
    }

    fn prove(&self, role: Role, hello: &Hello<impl Serialize>, nonce: Nonce) -> Proof {
        Proof(HMAC::mac(super::frame::encode(&(role, hello, nonce)), self.0))
    }
}

impl Proof {
    /// Each proof gets one guess, with fresh nonces, so the time this takes gives nothing away.
    pub fn matches(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_secret_role_and_connection() {
        let (secret, hello) = (Secret::new(), Hello::new(Rank(0), Rank(1)));
        let (challenge, expected) = secret.challenge(&hello);
        let proof = secret.respond(&hello, &challenge).unwrap();
        assert!(proof.matches(&expected));
        assert!(Secret::new().respond(&hello, &challenge).is_none(), "another job");
        assert!(!challenge.proof.matches(&expected), "reflected");
        assert!(!proof.matches(&secret.challenge(&hello).1), "replayed");
        assert!(secret.respond(&Hello { from: Rank(2), ..hello }, &challenge).is_none());
    }
}
