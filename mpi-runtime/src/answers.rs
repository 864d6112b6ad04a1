//! The calls whose answers depend on timing: tests, and waits for any or some requests.
//!
//! Each of the program's calls gives one answer, however many steps it takes. So a recording of a
//! real job and a schedule in the simulator count them alike.

use crate::Call;
use fabric_trait::hint::out_of_line;
use mpi_core::{Answer, Choice, RequestId, Wait};

/// What a schedule makes of a call that returns any or some of its requests.
pub enum Ordained {
    /// The test is to find nothing.
    Miss,
    /// The call is to return these places in its array, or what it finds if there are none.
    Places { waits: bool, places: Vec<usize> },
}

impl Call<'_> {
    /// A test of the program's: makes progress without waiting, and says whether `wait` is over.
    #[inline(always)]
    pub fn test(&mut self, wait: Wait<'_>) -> bool {
        if self.p2p.has_schedule() {
            return out_of_line(|| self.scheduled_test(wait));
        }
        if !self.poll_once(wait) {
            self.p2p.record_answer(Answer::Missed);
            return false;
        }
        self.admit(wait);
        self.p2p.record_answer(Answer::Hit);
        true
    }

    fn scheduled_test(&mut self, wait: Wait<'_>) -> bool {
        let is_over = match self.forced_test() {
            None => self.look(wait),
            Some(false) => false,
            Some(true) => {
                self.wait(wait);
                self.admit(wait);
                true
            }
        };
        self.note_test(is_over);
        is_over
    }

    /// Whether a schedule has this test succeed, so that it must wait. One that is to fail has
    /// made its progress already.
    pub(crate) fn forced_test(&mut self) -> Option<bool> {
        let succeeds = self.p2p.choose(Choice::Test)? != 0;
        if !succeeds {
            self.poll();
        }
        Some(succeeds)
    }

    /// For a test that has not gone through [`Call::test`].
    pub fn note_test(&mut self, has_succeeded: bool) {
        self.p2p.note_answer(if has_succeeded { Answer::Hit } else { Answer::Missed });
    }

    /// Whether [`Call::ordained`] and [`Call::note_returned`] could have any effect.
    #[inline(always)]
    pub fn has_audience(&self) -> bool {
        self.p2p.has_schedule() | self.p2p.is_recorded()
    }

    /// Asks the schedule, for a call that `waits` or tests. Places that are not `active` are left
    /// out: they come from a run that took another course.
    pub fn ordained(&mut self, waits: bool, active: impl Fn(&Self, usize) -> bool) -> Ordained {
        let waits = match if waits { Some(true) } else { self.forced_test() } {
            Some(false) => return Ordained::Miss,
            forced => forced.is_some(),
        };
        let (mut places, mut from) = (Vec::new(), Some(0));
        while let Some(at) = from.and_then(|from| self.p2p.choose(Choice::Returned { from })) {
            places.extend(active(self, at as usize).then_some(at as usize));
            from = at.checked_add(1);
        }
        Ordained::Places { waits, places }
    }

    /// The places in its array that a call returns, in order.
    #[inline(always)]
    pub fn note_returned(&mut self, places: impl IntoIterator<Item = usize>) {
        for (at, place) in places.into_iter().enumerate() {
            self.p2p.note_answer(Answer::Returned { index: place as u32, is_first: at == 0 });
        }
    }

    /// `MPI_Waitany`, where every request is active and has one part.
    pub fn wait_for_any(&mut self, ids: &[RequestId]) -> Option<usize> {
        let found = match self.ordained(true, |_, place| place < ids.len()) {
            Ordained::Places { places, .. } if !places.is_empty() => {
                self.wait(Wait::All(&[ids[places[0]]]));
                Some(places[0])
            }
            _ => self.find_complete(ids, true),
        };
        self.note_returned(found);
        found
    }
}
