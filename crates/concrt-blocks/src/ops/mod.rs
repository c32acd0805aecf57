//! Blocks that compute. Each is an [`Operator`](crate::exec::Operator), in a file of its own.

mod batch;
mod custom;
mod flat_map;
mod map;
mod map_async;
mod sink;

pub(crate) use self::batch::Batch;
pub use self::custom::Behavior;
pub(crate) use self::custom::Custom;
pub(crate) use self::flat_map::flat_map;
pub(crate) use self::map::map;
pub(crate) use self::map_async::map_async;
pub(crate) use self::sink::sink;

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use concrt_scheduler::internal::sync::atomic::AtomicBool;

    use super::*;
    use crate::exec::{Conditions, Emitter, Event, Operator};
    use crate::{BlockBuilder, Target};

    #[test]
    fn an_operator_needs_no_block() {
        let (mut results, cut) = (Vec::new(), AtomicBool::new(false));
        let (mut operator, mut sink) =
            (flat_map(|count| (0..count).map(Ok)), |n, _| results.push(n));
        let conditions = Conditions { weight: 1, room: 2, is_unread: false, is_failing: false };
        operator.on_message(9, &mut Emitter::new(&mut sink, &cut, conditions)).unwrap();
        operator.on_event(Event::Resume, &mut Emitter::new(&mut sink, &cut, conditions)).unwrap();
        assert_eq!(results, [0, 1, 2, 3]);
    }

    #[test]
    fn lanes_expand_messages_lazily_and_in_order() {
        const LENGTH: u32 = 20_000;
        let (_setup, tracker) = (concrt_testing::setup(2), concrt_testing::Tracker::default());
        let values = tracker.clone();
        let lane = move || {
            let values = values.clone();
            Box::new(flat_map(move |n: u32| {
                let values = values.clone();
                (n * LENGTH..(n + 1) * LENGTH).map(move |n| Ok((n, values.track())))
            })) as _
        };
        let stage: crate::Transformer<u32, (u32, concrt_testing::Tracked)> =
            BlockBuilder::new().capacity(64).parallel(3).in_lanes(&"flat_map", Box::new(lane));
        let sender = stage.inlet.into_sender();
        // The results of the first may fill the block before the last is sent.
        std::thread::spawn(move || (0..6).for_each(|n| sender.send(n).unwrap()));
        let mut results = std::iter::from_fn(|| crate::Source::receive(&stage.outlet).ok());
        assert!(
            (0..6 * LENGTH).all(|n| results.next().unwrap().0 == n && tracker.alive() < 8 * 64)
        );
        assert!(results.next().is_none());
    }
}
