//! Tests of Keel's protocol on the simulator. It may use any crate.
//!
//! [`generated`] draws correct programs and fault plans, and checks them against a model of MPI.
//! [`scenarios`] are failures from the field, and their kin. The binary `scenarios` runs both as
//! real jobs, and searches many seeds. `docs/protocol-testing.md` has the commands.

pub mod acceptance;
pub mod generated;
pub mod scenarios;

/// Bytes that differ from place to place, and with `key`.
pub fn noise(key: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (at, word) in (0..).zip(bytes.chunks_exact_mut(8)) {
        word.copy_from_slice(&fabric_sim::mix(key, [at]).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}
