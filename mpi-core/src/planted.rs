//! Protocol bugs that tests switch on, one at a time, to prove that the tests can fail.
//!
//! Without `debug_assertions` the table is empty, so no bug can be named and every `planted!` is
//! the constant `false`.

use serde::{Deserialize, Serialize};

macro_rules! bugs {
    ($($bug:ident $name:literal $meaning:literal;)*) => {
        /// A bug for [`Config::planted`](crate::Config::planted). A release build has none.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Bug {
            $(#[cfg(debug_assertions)] #[doc = $meaning] #[serde(rename = $name)] $bug,)*
        }

        impl Bug {
            /// Each bug with its name and what it does.
            pub const ALL: &[(Self, &str, &str)] =
                &[$(#[cfg(debug_assertions)] (Self::$bug, $name, $meaning),)*];

            pub fn name(self) -> &'static str {
                match self { $(#[cfg(debug_assertions)] Self::$bug => $name,)* }
            }
        }
    };
}

bugs! {
    TrustCompletion "trust-completion" "A frame is freed by its completion, not by the peer's word";
    NoWatchdog "no-watchdog" "Silence is never questioned, so a lost completion is awaited for ever";
    KeepDuplicates "keep-duplicates" "A new link resends what has arrived, and it is delivered again";
    CreditIncrements "credit-increments" "Credit is sent as increments, so a lost one is gone";
    UpdatesNeedCredit "updates-need-credit" "The frames that return credit need credit themselves";
    StaleEpoch "stale-epoch" "Frames, completions and answers of an earlier link are accepted";
    EarlyRelease "early-release" "The sender gets its buffer back as the read starts";
    CompareAcrossWrap "compare-across-wrap" "Acknowledgements are compared by size, not distance";
    IgnoreGap "ignore-gap" "A gap in the frame numbers is passed over";
    NoRetransmit "no-retransmit" "A new link does not resend what the old one left unacknowledged";
    ReadNotRepeated "read-not-repeated" "A read in flight on a broken link is taken as done";
    WrongResumption "wrong-resumption" "What a read left over is asked for from the wrong offset";
    SilentBreak "silent-break" "The higher rank does not tell the lower that their link broke";
    OfferOnce "offer-once" "An offer that the control channel loses is not repeated";
    NoLastBarrier "no-last-barrier" "A rank leaves once its own frames are acknowledged";
    Overtaking "overtaking" "A small message passes those that wait for room";
    EagerSynchronous "eager-synchronous" "A small synchronous send completes before its match";
    FastPathOvertakes "fast-path-overtakes" "A receive with no request passes those that are posted";
    SkipsWait "skips-wait" "A collective that leaves its fast path does not wait for that receive";
    FastPathIgnoresGap "fast-path-ignores-gap" "A link's fast path takes any frame for the next";
    TornRingFrame "torn-ring-frame" "A frame in an RDMA ring is taken before all of it has landed";
    StripeEndsEarly "stripe-ends-early" "A striped read completes without its second half";
    PartOutOfOrder "part-out-of-order" "A frame is put together from datagrams as they come";
    NoResend "no-resend" "Datagrams that were dropped are not sent again";
    PromotionDropsFrames "promotion-drops-frames" "What was sent in datagrams is taken as arrived";
    IdleCloseDropsFrames "idle-close-drops-frames" "A link that the peer found idle is taken to be so";
}

impl std::str::FromStr for Bug {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names: Vec<_> = Self::ALL.iter().map(|bug| bug.1).collect();
        match names.iter().position(|&known| known == name) {
            Some(at) => Ok(Self::ALL[at].0),
            None if names.is_empty() => Err("a release build has no bugs to plant".to_owned()),
            None => Err(format!("no bug is called {name:?}; the bugs are: {}", names.join(", "))),
        }
    }
}

/// Whether `Bug::$bug` is planted in this `Config`.
#[cfg(debug_assertions)]
macro_rules! planted {
    ($config:expr, $bug:ident) => {
        $config.planted == Some($crate::planted::Bug::$bug)
    };
}

#[cfg(not(debug_assertions))]
macro_rules! planted {
    ($config:expr, $bug:ident) => {
        $config.planted.is_some()
    };
}

pub(crate) use planted;

// With no room for a bug, `is_some` cannot be true.
const _: () = assert!(cfg!(debug_assertions) || size_of::<Option<Bug>>() == 0);
