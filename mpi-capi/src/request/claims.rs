//! Which call is about to complete which request. No two may (MPI 4.1, section 11.6.1), and no
//! call may complete one twice: the second would find it gone, or find another under its number.

use crate::error::{Result, fail};
use crate::state::WithEngine;
use mpi_core::RequestId;
use mpi_runtime::{Call, Engine};

static CLAIMS: WithEngine<Claims> =
    WithEngine::new(Claims { by_request: Vec::new(), made: 0, waiting: Vec::new() });

struct Claims {
    /// The last claim on each request, by its number.
    by_request: Vec<Claim>,
    made: u64,
    /// The claims of the calls that wait, with their names. Any other has lapsed.
    waiting: Vec<(Claim, &'static str)>,
}

/// One call's claim on its requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Claim(u64);

impl Claim {
    #[inline(always)]
    pub fn new(engine: &mut Engine) -> Self {
        let claims = CLAIMS.get(engine);
        claims.made += 1;
        Self(claims.made)
    }

    /// The fast path: adds the engine's requests until one is in doubt, and returns how many.
    #[inline(never)]
    pub fn add_first(
        self,
        engine: &mut Engine,
        ids: impl Iterator<Item = Option<RequestId>>,
        mut each: impl FnMut(RequestId),
    ) -> usize {
        if !CLAIMS.get(engine).waiting.is_empty() {
            return 0;
        }
        let mut by_request = std::mem::take(&mut CLAIMS.get(engine).by_request);
        let mut add = |id: RequestId| {
            let last = by_request.get_mut(id.0 as usize).filter(|last| **last != self)?;
            engine.p2p.is_request(id).then(|| *last = self)?;
            each(id);
            Some(())
        };
        let added =
            ids.map_while(|id| id.filter(|&id| id == RequestId::DONE || add(id).is_some())).count();
        CLAIMS.get(engine).by_request = by_request;
        added
    }

    /// Returns whether the request was not yet part of this claim.
    #[inline(always)]
    pub fn add(self, engine: &mut Engine, id: RequestId) -> Result<bool> {
        let (Claims { by_request, waiting, .. }, at) = (CLAIMS.get(engine), id.0 as usize);
        if id == RequestId::DONE {
            return Ok(true);
        } else if at >= by_request.len() {
            by_request.resize(at + 1, Self(0));
        }
        let last = by_request[at];
        if let Some((_, call)) = waiting.iter().find(|(claim, _)| *claim == last) {
            return fail!(Request, "another thread is waiting for the same request, in {call}");
        }
        by_request[at] = self;
        Ok(last != self)
    }

    /// Keeps other threads off the requests during `wait`.
    #[inline(always)]
    pub fn hold<T>(self, call: &mut Call, wait: impl FnOnce(&mut Call) -> T) -> T {
        let name = call.call_name();
        CLAIMS.get(call).waiting.push((self, name));
        let outcome = wait(call);
        CLAIMS.get(call).waiting.retain(|(claim, _)| *claim != self);
        outcome
    }
}
