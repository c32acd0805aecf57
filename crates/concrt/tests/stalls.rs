//! A wait that hangs says why on standard error, and one that is only slow says nothing.

use std::time::Duration;

use concrt::prelude::*;
use concrt::scheduler::Context;
use concrt_testing::{run_alone, send_all};

/// Longer than a stall takes to be reported.
const WHILE: Duration = Duration::from_secs(16);

/// Starts a thread that calls `wait` with a full block of this `name`, for which an agent waits.
fn hang(name: &'static str, wait: fn(BoundedBuffer<u8>, Agent)) {
    std::thread::spawn(move || {
        let full = BlockBuilder::new().name(name).capacity(1).bounded_buffer();
        let target = full.clone();
        let sender = Agent::new(move |_| Ok((0..2).try_for_each(|n| target.send(n))?));
        sender.start();
        wait(full, sender);
    });
}

#[test]
fn a_stall_is_reported_once_unless_a_call_runs_or_a_timer_is_set() {
    let Some(errors) =
        run_alone("a_stall_is_reported_once_unless_a_call_runs_or_a_timer_is_set", &[])
    else {
        hang("for a run", |full, _| _ = Pipeline::new(0..9).send_to(&full));
        hang("for a network", |full, _| _ = full.network().wait());
        hang("for a block", |full, _| _ = full.wait());
        hang("for an agent", |_, sender| _ = sender.wait());
        hang("for a function", |full, _| {
            _ = Pipeline::new(0..9).map(move |n| full.send(n).is_ok()).for_each(drop)
        });
        hang("for a drain", |full, _| {
            let relay = Call::new(move |n| _ = full.send(n));
            send_all(&relay, [1]);
            _ = relay.network().drain();
        });
        let endless = || Pipeline::new(0u32..).name("slow").capacity(1);
        std::thread::spawn(move || endless().for_each(|_| std::thread::sleep(WHILE)));
        std::thread::spawn(move || {
            endless().map(|_| Context::sleep(WHILE)).capacity(1).for_each(drop)
        });
        std::thread::spawn(move || endless().throttle(1, WHILE).capacity(1).for_each(drop));
        return std::thread::sleep(WHILE);
    };
    let reports = Vec::from_iter(errors.split("concrt: nothing has moved for 10s").skip(1));
    for name in ["a run", "a network", "a block", "an agent", "a function", "a drain"] {
        let finding = format!("\"for {name}\" is full");
        assert_eq!(
            reports.iter().filter(|it| it.contains(&finding)).count(),
            1,
            "{name}: {errors}"
        );
    }
    assert_eq!(reports.len(), 6, "{errors}");
}
