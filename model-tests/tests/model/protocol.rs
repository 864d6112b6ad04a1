//! Corners of the protocol that generated programs once found wrong.

use crate::outcomes::run;
use model_tests::scenarios::Scenario;

#[test]
fn a_throttled_send_that_is_cancelled_is_either_delivered_or_says_so() {
    let mut scenario = Scenario::new("cancel-under-a-throttle", 2, |world| {
        let (data, mut cancelled) = ([7u8; 100], [0]);
        if world.rank() == 1 {
            world.probe(0, 0)?;
            world.barrier()?;
            world.receive(&mut cancelled, 0, 2)?;
            (0..2).try_for_each(|_| world.receive(&mut [0u8; 100], 0, 0).map(drop))?;
            assert_eq!(world.try_probe(0, 1)?.is_none(), cancelled == [1]);
            return if cancelled == [1] { Ok(()) } else { world.receive_vec::<u8>(0, 1).map(drop) };
        }
        // The first message brings the throttle on, and the second fills the window.
        world.send(&data, 1, 0)?;
        world.barrier()?;
        world.scope(|scope| {
            world.start_send(scope, &data, 1, 0)?;
            let request = world.start_send(scope, &data, 1, 1)?;
            request.cancel();
            cancelled = [request.wait()?.cancelled.into()];
            world.send::<u8>(&cancelled, 1, 2)
        })
    });
    (scenario.schedule.config.unexpected_budget, scenario.schedule.config.window) = (0, 1);
    assert!(run(&scenario).counters[1].throttles > 0);
}
