//! What engines say to each other over the control channel, which does not depend on RDMA.

use crate::finalize::FinalizeMessage;
use crate::link::SetupMessage;
use serde::{Deserialize, Serialize};

/// The driver carries these in order. It may lose some: whoever needs an answer asks again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControlMessage {
    Setup(SetupMessage),
    Finalize(FinalizeMessage),
    Diagnosis(crate::diagnosis::Message),
}
