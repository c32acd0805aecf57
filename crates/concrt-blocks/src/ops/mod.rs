//! What stages compute, with one [`Operator`](crate::stage::Operator) to a file.
//!
//! An operator knows nothing of locks, workers or links. `map.rs` is the simplest to copy, and
//! `debounce.rs` shows a timer and a message that is held back.

mod batch;
mod batch_by_key;
mod batching;
mod call_with;
mod custom;
mod debounce;
mod divert;
mod expand;
mod flat_map;
mod keep_latest;
mod keyed;
mod lines;
mod map;
mod map_async;
mod par_fold;
mod polled;
mod source;
mod split;
mod take;
mod throttle;

pub(crate) use self::batch::Batch;
pub(crate) use self::batch_by_key::BatchByKey;
pub use self::batching::Batching;
pub(crate) use self::call_with::call_with;
pub use self::custom::Behavior;
pub(crate) use self::custom::Custom;
pub(crate) use self::debounce::Debounce;
pub(crate) use self::divert::divert;
pub(crate) use self::expand::{WorkList, expand};
pub(crate) use self::flat_map::flat_map;
pub(crate) use self::keep_latest::KeepLatest;
pub(crate) use self::keyed::{fold_by_key, map_by_key, process_by_key};
pub(crate) use self::lines::{
    LONGEST_LINE, Lender, Line, LineLimit, LineSource, Piece, PieceReader, Pieces, View,
};
pub use self::lines::{LinePosition, LineTracker};
pub(crate) use self::map::map;
pub(crate) use self::map_async::map_async;
pub(crate) use self::par_fold::{FoldStates, par_fold};
pub(crate) use self::polled::Polled;
pub(crate) use self::source::{EarlyStop, source};
pub(crate) use self::split::Split;
pub(crate) use self::take::take;
pub(crate) use self::throttle::Throttle;

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;
    use crate::chunk::{Buffer, Chunk, Type};
    use crate::stage::{Lane, OperatorEvent};

    #[test]
    fn an_operator_needs_no_block() {
        let operator = flat_map(|count: u8| Ok((0..count).map(Ok)));
        let (mut lane, _) = Lane::new(Some(Box::new(operator)), false);
        let mut results = Chunk::default();
        for (messages, event) in [(vec![9u8], None), (Vec::new(), Some(OperatorEvent::Resume))] {
            lane.tray.load(&mut Buffer::from_vec(Type::new(), messages));
            lane.step.event = event;
            lane.step.room = 2;
            lane.call(None).unwrap();
            lane.unload(&mut results, &mut Buffer::default());
        }
        assert_eq!(results.messages.into_vec(Type::<u8>::new()), [0, 1, 2, 3]);
    }
}
