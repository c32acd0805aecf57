//! The events in the order of their times.

use std::marker::PhantomData;

use concrt_blocks::scheduler::BoxError;

use super::time_queue::TimeQueue;
use crate::outcome::{Order, Outcome};
use crate::shards::{Keyed, Operator, Progress};

pub(crate) struct Sorted<T>(pub(crate) PhantomData<fn(T)>);

impl<T: Send + 'static> Operator for Sorted<T> {
    type Event = T;
    type Key = ();
    type Out = T;
    type State = TimeQueue<T>;

    const OPEN: &'static str = "waiting events";

    #[inline]
    fn insert(&self, queue: &mut TimeQueue<T>, event: Keyed<(), T>) -> Result<(), BoxError> {
        queue.push(Order::of_event(event.time, event.number), event.event);
        Ok(())
    }

    #[inline]
    fn fire(
        &self,
        queue: &mut TimeQueue<T>,
        progress: Progress,
        out: &mut Vec<Outcome<T>>,
    ) -> bool {
        let Some(order) = queue.first(progress.watermark) else { return false };
        out.push((order, Ok(queue.pop(order))));
        true
    }

    fn open(queue: &TimeQueue<T>) -> usize {
        queue.len()
    }
}
