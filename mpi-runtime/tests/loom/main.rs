//! loom's models of the runtime's locking, over the source files that ship.

#[path = "../../src/lock.rs"]
mod lock;
mod locking;
mod sync;

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(scenario);
}
