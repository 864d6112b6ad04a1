//! A schedule's say in which source a wildcard gets.

use crate::{Choice, Engine, Event, Pattern};
use fabric_trait::Fabric;

const MOST_STEERED: usize = 256;

impl<F: Fabric> Engine<F> {
    /// Lets the schedule narrow a pattern for any source to one source, and numbers the choice.
    #[cold]
    pub(super) fn steer(&mut self, pattern: Pattern) -> (Pattern, Option<u32>) {
        if pattern.source().is_some() || self.journal.schedule.is_none() {
            return (pattern, None);
        }
        let number = self.wildcards;
        self.wildcards += 1;
        let mut waiting = Vec::new();
        // A long queue would make every choice cost as much as the queue.
        if self.unexpected.len() <= MOST_STEERED {
            for (envelope, _) in self.unexpected.iter().filter(|(it, _)| pattern.matches(*it)) {
                if !waiting.contains(&envelope.source) {
                    waiting.push(envelope.source);
                }
            }
        }
        let source = self.journal.choose(Choice::Source { number, waiting: &waiting });
        (Pattern::new(pattern.context(), source, pattern.tag()), Some(number))
    }

    /// What a probe is to look for. Only one that succeeds uses its number up, since timing
    /// decides how many fail.
    pub fn steer_probe(&mut self, asked: Pattern) -> Pattern {
        if !self.observed || asked.source().is_some() {
            return asked;
        }
        let source = self.journal.choose(Choice::Source { number: self.wildcards, waiting: &[] });
        Pattern::new(asked.context(), source, asked.tag())
    }

    /// The program is about to learn of the message that `steered` finds.
    pub fn note_probed(&mut self, asked: Pattern, steered: Pattern) {
        if self.observed
            && asked.source().is_none()
            && self.journal.schedule.is_some()
            && let Some(found) = self.probe(steered)
        {
            self.journal
                .record(Event::WildcardProbed { number: self.wildcards, source: found.source });
            self.wildcards += 1;
        }
    }
}
