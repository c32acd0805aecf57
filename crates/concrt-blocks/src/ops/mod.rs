//! Blocks that compute. Each is an [`Operator`](crate::exec::Operator), in a file of its own.

mod batch;
mod batch_by_key;
mod batching;
mod custom;
mod debounce;
mod divert;
mod flat_map;
pub(crate) mod fold_by_key;
mod keep_latest;
mod map;
mod map_async;
mod map_by_key;
mod sink;
mod source;
#[cfg(feature = "futures")]
mod stream;
mod table;
mod take;
mod throttle;

pub(crate) use self::batch::Batch;
pub(crate) use self::batch_by_key::BatchByKey;
pub use self::batching::Batching;
pub use self::custom::Behavior;
pub(crate) use self::custom::Custom;
pub(crate) use self::debounce::Debounce;
pub(crate) use self::divert::divert;
pub(crate) use self::flat_map::flat_map;
pub(crate) use self::keep_latest::KeepLatest;
pub(crate) use self::map::map;
pub(crate) use self::map_async::map_async;
pub(crate) use self::map_by_key::map_by_key;
pub(crate) use self::sink::sink;
pub(crate) use self::source::{Cutoff, source};
#[cfg(feature = "futures")]
pub(crate) use self::stream::Streamed;
pub(crate) use self::table::{Keyed, Table, keying};
pub(crate) use self::take::take;
pub(crate) use self::throttle::Throttle;

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use concrt_scheduler::internal::sync::atomic::AtomicBool;

    use super::*;
    use crate::exec::{Conditions, Emitter, Event, Operator};

    #[test]
    fn an_operator_needs_no_block() {
        let (mut results, cut) = (Vec::new(), AtomicBool::new(false));
        let (mut operator, mut sink) =
            (flat_map(|count| Ok((0..count).map(Ok))), |n, _| results.push(n));
        let conditions = Conditions { weight: 1, room: 2, is_unread: false, is_failing: false };
        operator.on_message(9, &mut Emitter::new(&mut sink, &cut, conditions)).unwrap();
        operator.on_event(Event::Resume, &mut Emitter::new(&mut sink, &cut, conditions)).unwrap();
        assert_eq!(results, [0, 1, 2, 3]);
    }
}
