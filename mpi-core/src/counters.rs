//! What a rank counts of its recoveries and its traffic.

use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($(#[doc = $doc:literal] $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Counters {
            $(#[doc = $doc] pub $name: u64,)*
        }

        impl Counters {
            /// The fields' names, in the order of [`Counters::values`].
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];
            pub const MEANINGS: &[&str] = &[$($doc),*];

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
    /// Work that ended because the peer had no receive posted.
    receiver_not_ready,
    /// Completion queues that overran.
    overruns,
    /// Links given up because a completion never came.
    lost_completions,
    /// Waits for credit that lasted until the peer had to be asked.
    credit_starvations,
    /// Links given up because work went unanswered.
    silences,
    /// Links that replaced one that failed.
    reconnects,
    /// Links that went on over a slower fabric.
    fallbacks,
    /// Links that came back to the preferred fabric.
    returns,
    /// Links that went on through another port.
    port_changes,
    /// Links that went on with smaller packets.
    mtu_reductions,
    /// Frames that were sent again.
    frames_resent,
    /// Frames that had come before.
    duplicates_dropped,
    /// Frames and completions of a link that had been replaced.
    stale_dropped,
    /// Reads and writes that were made again.
    transfers_repeated,
    /// Payloads that went in frames because their memory could not be registered or read.
    transfers_refused,
    /// Senders told that payloads must wait.
    throttles,
    /// Locks and atomics in shared windows that found another rank in their way for too long.
    lost_contentions,
    /// Senders told that each send must wait for its match.
    envelope_throttles,
    /// Numbered frames posted to fabrics that can lose them.
    frames_posted,
    /// Acknowledgements and credit updates posted alone to such fabrics.
    updates_posted,
    /// Reads and writes posted to such fabrics.
    transfers_posted,
    /// Frames that went to a peer's RDMA ring.
    ring_writes,
    /// RDMA rings that came back.
    rings_recalled,
    /// Links on datagrams.
    datagram_links,
    /// The times that a link lost datagrams and asked for them again.
    resend_requests,
    /// Busy peers that got a connection.
    promotions,
    /// Connections closed to make room for a busy peer.
    idle_closes,
    /// Offers of a connection that found no room for one.
    offers_declined,
    /// Set-up messages passed on for other ranks.
    relayed,
    /// Puts and gets that went by RDMA.
    direct_accesses,
    /// Memory for puts and gets that could not be registered.
    registrations_refused,
}
