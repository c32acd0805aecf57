//! An operator's way of giving results.

use std::collections::VecDeque;
use std::fmt;
use std::task::Waker;
use std::time::{Duration, Instant};

use concrt_scheduler::internal::sync::atomic::{AtomicBool, Ordering::Relaxed};
use concrt_scheduler::internal::{go_on, holds_endings};
use concrt_scheduler::{Context, Result};

use super::tray::Slots;
use crate::core::consume;

/// What an operator can suspend for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Until {
    Room,
    /// The emitter's waker is woken.
    Woken,
}

/// What an operator has asked for.
#[derive(Default)]
pub(super) struct Requests {
    /// The outer `None` leaves the timer as it is.
    pub(super) timer: Option<Option<Instant>>,
    pub(super) close: bool,
    pub(super) cut_input: bool,
    pub(super) suspend: Option<Until>,
    pub(super) dropped: usize,
}

impl Requests {
    /// Adds what was asked for `later`.
    pub(super) fn add(&mut self, later: Self) {
        self.timer = later.timer.or(self.timer);
        self.suspend = later.suspend.or(self.suspend);
        self.close |= later.close;
        self.cut_input |= later.cut_input;
        self.dropped = self.dropped.saturating_add(later.dropped);
    }
}

/// What an operator is told of its block.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    /// The weight of the latest input.
    pub(crate) weight: usize,
    /// How many more results an eager operator may give.
    pub(crate) room: usize,
    /// Nobody can read the results.
    pub(crate) is_unread: bool,
    /// The input has ended in a failure.
    pub(crate) is_failing: bool,
}

/// A [`Behavior`](crate::Behavior)'s way to give results and to steer its block.
pub struct Emitter<'a, T> {
    /// Where results go while they fit, in a serial block.
    pub(super) slots: Option<Slots<'a, T>>,
    /// Takes the other results, with their weights.
    sink: &'a mut dyn FnMut(T, usize),
    /// The run is to end as soon as it can.
    cut: &'a AtomicBool,
    /// Those of the run's messages, or none if each weighs 1.
    pub(super) weights: &'a [usize],
    pub(crate) waker: &'a Waker,
    pub(crate) conditions: Conditions,
    pub(super) requests: Requests,
}

impl<'a, T> Emitter<'a, T> {
    /// One that gives every result to `sink`. It needs no block.
    #[inline]
    pub(crate) fn new(
        sink: &'a mut dyn FnMut(T, usize),
        cut: &'a AtomicBool,
        conditions: Conditions,
    ) -> Self {
        Self {
            slots: None,
            sink,
            cut,
            weights: &[],
            waker: Waker::noop(),
            conditions,
            requests: Requests::default(),
        }
    }

    /// The flag that ends the run.
    pub(super) fn cut(&self) -> &'a AtomicBool {
        self.cut
    }
}

impl<T> Emitter<'_, T> {
    /// Gives a result, whether or not the block has room. It weighs as much as the latest input.
    #[inline]
    pub fn emit(&mut self, result: T) {
        self.emit_weighing(result, self.conditions.weight);
    }

    /// Has [`on_timer`](crate::Behavior::on_timer) called once after `delay`, in place of any
    /// earlier request. `None` only withdraws that request.
    pub fn set_timer(&mut self, delay: Option<Duration>) {
        self.set_deadline(delay.and_then(|delay| Context::now().checked_add(delay)));
    }

    /// Closes the block. The messages that it has accepted are still handled.
    ///
    /// That ends a run which passes [`through`](crate::Pipeline::through) the block. The run fails with
    /// `InvalidState` if stages before the block read ahead from a queue that others can read.
    pub fn close(&mut self) {
        self.requests.close = true;
    }

    /// Counts messages that the behavior has discarded on purpose, in the block's
    /// [`dropped_output`](crate::BlockStats::dropped_output).
    ///
    /// ```
    /// use concrt_blocks::scheduler::BoxError;
    /// use concrt_blocks::{Behavior, Block, BlockBuilder, Emitter, Target};
    ///
    /// /// Passes on a reading only if it differs from the one before.
    /// struct Changes(Option<u8>);
    ///
    /// impl Behavior for Changes {
    ///     type In = u8;
    ///     type Out = u8;
    ///
    ///     fn on_message(&mut self, reading: u8, out: &mut Emitter<'_, u8>) -> Result<(), BoxError> {
    ///         if self.0.replace(reading) == Some(reading) { out.count_dropped(1) } else { out.emit(reading) }
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let changes = BlockBuilder::new().custom(Changes(None));
    /// [7, 7, 8].into_iter().try_for_each(|reading| changes.send(reading))?;
    /// changes.close();
    /// changes.wait()?;
    /// assert_eq!((changes.stats().held, changes.stats().dropped_output), (2, 1));
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn count_dropped(&mut self, count: usize) {
        self.requests.dropped = self.requests.dropped.saturating_add(count);
    }

    /// Has the block end normally, and drop the messages after this one. It needs a serial block.
    pub(crate) fn cut_input(&mut self) {
        self.requests.cut_input = true;
        self.cut.store(true, Relaxed);
    }

    /// As [`Emitter::set_timer`], for a point in time.
    pub(crate) fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.requests.timer = Some(deadline);
    }

    /// Holds back further messages until [`Event::Resume`](super::Event::Resume) has returned without calling this.
    /// If the call then fails and its error is skipped, it is resumed all the same.
    pub(crate) fn suspend(&mut self, until: Until) {
        self.requests.suspend = Some(until);
    }

    #[inline]
    pub(crate) fn emit_weighing(&mut self, result: T, weight: usize) {
        give(&mut self.slots, self.sink, result, weight);
    }

    /// Gives the items of `results` while there is room, and tells whether that was all of them.
    #[inline]
    pub(crate) fn emit_from<E>(
        &mut self,
        results: &mut impl Iterator<Item = Result<T, E>>,
    ) -> Result<bool, E> {
        // As locals, these stay in registers.
        let (mut slots, cut, Conditions { weight, mut room, .. }) =
            (self.slots.take(), self.cut, self.conditions);
        let outcome = match &slots {
            Some(open) if !open.is_weighted() && weight == 1 => {
                emit_each(results, &mut room, cut, |result| give(&mut slots, self.sink, result, 1))
            }
            _ => emit_each(results, &mut room, cut, |result| {
                give(&mut slots, self.sink, result, weight)
            }),
        };
        (self.slots, self.conditions.room) = (slots, room);
        outcome
    }

    /// Calls `handle` on the messages of `run`, until it fails or suspends or the run is cut.
    #[inline]
    pub(super) fn each_of<I>(
        &mut self,
        run: &mut VecDeque<I>,
        mut handle: impl FnMut(I, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut weights = self.weights.iter();
        while let Some(message) = run.pop_front() {
            self.conditions.weight = weights.next().map_or(1, |&weight| weight);
            handle(message, self)?;
            go_on();
            // The block counts this one when it learns of the suspension, or it would look finished.
            if self.requests.suspend.is_some() {
                break;
            }
            self.slots.iter_mut().for_each(Slots::finish_input);
            if self.cut.load(Relaxed) {
                break;
            }
        }
        Ok(())
    }

    /// [`Operator::on_run`](super::Operator::on_run) for a function, in a loop that touches no more
    /// memory than it must.
    #[inline]
    pub(crate) fn map_run<I, E>(
        &mut self,
        run: &mut VecDeque<I>,
        function: impl FnMut(I) -> Result<Option<T>, E>,
    ) -> Result<(), E> {
        let (slots, weights, cut) =
            (self.slots.take().expect("only a serial block gives runs"), self.weights, self.cut);
        // Compiled apart, the loop without weights is half as long.
        if slots.is_weighted() {
            map_each::<true, _, _, _>(run, weights, function, slots, cut)
        } else {
            map_each::<false, _, _, _>(run, weights, function, slots, cut)
        }
    }
}

#[inline(always)]
fn emit_each<T, E>(
    results: &mut impl Iterator<Item = Result<T, E>>,
    room: &mut usize,
    cut: &AtomicBool,
    mut give: impl FnMut(T),
) -> Result<bool, E> {
    while *room > 0 && !cut.load(Relaxed) {
        let Some(result) = results.next() else { return Ok(true) };
        let result = result?;
        go_on();
        give(result);
        *room -= 1;
    }
    Ok(false)
}

#[inline(never)]
fn map_each<const IS_WEIGHTED: bool, I, T, E>(
    run: &mut VecDeque<I>,
    weights: &[usize],
    mut function: impl FnMut(I) -> Result<Option<T>, E>,
    mut slots: Slots<'_, T>,
    cut: &AtomicBool,
) -> Result<(), E> {
    assert!(slots.is_weighted() == IS_WEIGHTED);
    let mut weights = weights.iter();
    consume(run, move |messages| {
        for message in messages {
            let weight = if IS_WEIGHTED { weights.next().map_or(1, |&weight| weight) } else { 1 };
            match function(message)? {
                Some(result) => assert!(slots.push(result, weight, true).is_ok()),
                None => slots.finish_input(),
            }
            // The end of the step releases the endings. A call here would cost the loop its registers.
            if cut.load(Relaxed) | holds_endings() {
                break;
            }
        }
        Ok(())
    })
}

#[inline]
fn give<T>(
    slots: &mut Option<Slots<'_, T>>,
    sink: &mut dyn FnMut(T, usize),
    result: T,
    weight: usize,
) {
    let refused = match slots {
        Some(slots) => slots.push(result, weight, false),
        None => Err(result),
    };
    refused.unwrap_or_else(|result| sink(result, weight));
}

impl<T> fmt::Debug for Emitter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}
