//! Wakes application threads that sleep in a wait.
//!
//! A thread takes a [`Ticket`], looks once more for a reason to stay awake, and then sleeps.
//! Whoever gives it a reason rings afterwards, so it either sees the reason or hears the ring.

use std::sync::{Arc, PoisonError};

use super::sync::{Bell, Mutex, MutexGuard};

/// How often the alarm had rung.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(u64);

#[derive(Default)]
struct State {
    rings: Ticket,
    /// Each sleeper has a bell of its own, so that none can silence another's.
    listening: Vec<Arc<Bell>>,
    spare: Vec<Arc<Bell>>,
}

#[derive(Default)]
pub(crate) struct Alarm(Mutex<State>);

impl Alarm {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ticket(&self) -> Ticket {
        self.lock().rings
    }

    pub fn ring(&self) {
        let mut state = self.lock();
        state.rings.0 += 1;
        state.listening.drain(..).for_each(|bell| bell.ring());
    }

    /// Calls `sleep`, unless the alarm has rung since `ticket`. It must return when its bell
    /// rings, or soon if no bell could be made.
    pub fn sleep(&self, ticket: Ticket, sleep: impl FnOnce(Option<&Bell>)) {
        let mut state = self.lock();
        if state.rings != ticket {
            return;
        }
        let bell = state.spare.pop().or_else(|| Bell::new().map(Arc::new));
        state.listening.extend(bell.clone());
        drop(state);
        sleep(bell.as_deref());
        let Some(bell) = bell else { return };
        let mut state = self.lock();
        if state.rings == ticket {
            state.listening.retain(|other| !Arc::ptr_eq(other, &bell));
        } else {
            bell.silence();
        }
        state.spare.push(bell);
    }
}
