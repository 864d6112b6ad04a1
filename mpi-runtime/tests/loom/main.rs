//! loom's models of the runtime's locking and wake-ups, over the source files that ship.

#[path = "../../src/alarm.rs"]
mod alarm;
#[allow(dead_code, reason = "only the simulator uses some of it")]
#[path = "../../src/lock.rs"]
mod lock;
mod locking;
#[path = "../../src/sleepers.rs"]
mod sleepers;
mod sync;
mod waking;

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    model_within(3, scenario);
}

/// `LOOM_MAX_PREEMPTIONS` sets another bound.
fn model_within(preemptions: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(scenario);
}
