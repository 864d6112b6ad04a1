//! What a rank counts of its recoveries and its traffic.

use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            /// The fields' names, in the order of [`Counters::values`].
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            #[inline]
            pub fn values(&self) -> [u64; Self::NAMES.len()] {
                [$(self.$name),*]
            }
        }
    };
}

counters! {
    /// Work that the fabric itself ended with RETRY_EXC.
    retry_exceeded,
    receiver_not_ready,
    overruns,
    lost_completions,
    /// Waits for credit that lasted until the peer had to be asked.
    credit_starvations,
    silences,
    /// Links that replaced one that failed.
    reconnects,
    fallbacks,
    returns,
    /// Links that went on through another port.
    port_changes,
    mtu_reductions,
    frames_resent,
    duplicates_dropped,
    stale_dropped,
    transfers_repeated,
    /// Payloads that went in frames because their memory could not be registered or read.
    transfers_refused,
    /// Senders told that payloads must wait, and that each send must wait for its match.
    throttles,
    envelope_throttles,
    /// Posts to fabrics that can lose them: frames with a number, updates, and transfers.
    frames_posted,
    updates_posted,
    transfers_posted,
    /// Frames that went to a peer's RDMA ring, and rings that came back.
    ring_writes,
    rings_recalled,
    /// Links on datagrams, and the times that one lost some and was asked for them again.
    datagram_links,
    resend_requests,
    /// Busy peers that got a connection, connections closed for them, and offers that found none.
    promotions,
    idle_closes,
    offers_declined,
    /// Set-up messages passed on for other ranks.
    relayed,
    /// Puts and gets that went by RDMA, and memory for them that could not be registered.
    direct_accesses,
    registrations_refused,
}
