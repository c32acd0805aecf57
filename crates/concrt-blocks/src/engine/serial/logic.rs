//! The code that a serial block runs, and its way of giving results.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use concrt_scheduler::{BoxError, Context};

use super::tray::Writer;
use crate::engine::queue::consume;

/// What the engine needs to know about a [`Logic`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// A call gives at most one result, as its last act, and `on_demand` is not used.
    Function,
    /// It emits while there is room, and `on_demand` goes on where it was suspended.
    Eager,
    /// `on_demand` is called when there is a taker.
    Lazy,
}

/// A [`Behavior`](crate::Behavior) that may borrow.
pub(crate) trait Logic: Send {
    type In;
    type Out;
    const STYLE: Style;

    fn on_message(
        &mut self,
        message: Self::In,
        out: &mut Emitter<'_, Self::Out>,
    ) -> Result<(), BoxError>;

    /// Takes messages from `run` until it is empty, the logic fails, or the run is to end early.
    #[inline]
    fn on_run(
        &mut self,
        run: &mut VecDeque<Self::In>,
        out: &mut Emitter<'_, Self::Out>,
    ) -> Result<(), BoxError> {
        let mut finished = 0;
        while let Some(message) = run.pop_front() {
            self.on_message(message, out)?;
            finished += 1;
            let pen = out.tray.pen();
            pen.set_finished(finished);
            if pen.is_cut() || out.requests.suspend {
                break;
            }
        }
        Ok(())
    }

    fn on_hook(&mut self, _: Hook, _: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        Ok(())
    }

    fn held(&self) -> usize {
        0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    Demand,
    Timer,
    Close,
}

/// A logic behind one dynamic call per run.
pub(crate) trait Driver<I, O>: Send {
    fn style(&self) -> Style;

    fn run(&mut self, run: &mut VecDeque<I>, out: &mut Emitter<'_, O>) -> Result<(), BoxError>;

    fn hook(&mut self, hook: Hook, out: &mut Emitter<'_, O>) -> Result<(), BoxError>;

    fn holds(&self) -> usize;
}

impl<L: Logic> Driver<L::In, L::Out> for L {
    fn style(&self) -> Style {
        L::STYLE
    }

    fn run(
        &mut self,
        run: &mut VecDeque<L::In>,
        out: &mut Emitter<'_, L::Out>,
    ) -> Result<(), BoxError> {
        self.on_run(run, out)
    }

    fn hook(&mut self, hook: Hook, out: &mut Emitter<'_, L::Out>) -> Result<(), BoxError> {
        self.on_hook(hook, out)
    }

    fn holds(&self) -> usize {
        self.held()
    }
}

/// Takes a result that the tray cannot.
pub(super) trait Spill<T> {
    fn spill(&self, tray: &mut Writer<T>, result: T, weight: usize);
}

/// What a logic has asked for during one step.
#[derive(Default)]
pub(super) struct Requests {
    /// The outer `None` leaves the timer as it is.
    pub(super) timer: Option<Option<Instant>>,
    pub(super) close: bool,
    pub(super) suspend: bool,
}

/// A [`Behavior`](crate::Behavior)'s way to give results and to steer its block.
pub struct Emitter<'a, T> {
    pub(super) tray: &'a mut Writer<T>,
    pub(super) block: &'a dyn Spill<T>,
    pub(super) requests: Requests,
    /// The weight of the latest input.
    pub(crate) weight: usize,
    /// How many more results an eager logic may give.
    pub(super) room: usize,
    /// Nobody can read the results.
    pub(crate) unread: bool,
    /// The input has ended in a failure.
    pub(crate) failing: bool,
    pub(super) thread_bound: PhantomData<*const ()>,
}

impl<T> Emitter<'_, T> {
    /// Gives a result, whether or not the block has room. It weighs as much as the latest input.
    #[inline]
    pub fn emit(&mut self, result: T) {
        self.emit_weighing(result, self.weight);
    }

    /// Has [`on_timer`](crate::Behavior::on_timer) called once after `delay`, in place of any
    /// earlier request. `None` only withdraws that request.
    pub fn set_timer(&mut self, delay: Option<Duration>) {
        self.requests.timer = Some(delay.and_then(|delay| Context::now().checked_add(delay)));
    }

    /// Closes the block. The messages that it has accepted are still handled.
    pub fn close(&mut self) {
        self.requests.close = true;
    }

    #[inline]
    pub(crate) fn emit_weighing(&mut self, result: T, weight: usize) {
        let refused = if weight == 1 { self.tray.pen().push(result) } else { Err(result) };
        if let Err(result) = refused {
            self.block.spill(self.tray, result, weight);
        }
    }

    /// Gives the items of `results` while there is room, and tells whether that was all of them.
    #[inline]
    pub(crate) fn emit_from(
        &mut self,
        results: &mut impl Iterator<Item = Result<T, BoxError>>,
    ) -> Result<bool, BoxError> {
        while self.room > 0 && !self.tray.pen().is_cut() {
            let Some(result) = results.next() else { return Ok(true) };
            self.emit(result?);
            // The usual case, in a loop that touches no more memory than it must.
            let (mut pen, mut room) = (self.tray.pen(), self.room - 1);
            while room > 0 && self.weight == 1 && pen.has_slot() && !pen.is_cut() {
                let Some(result) = results.next() else {
                    self.room = room;
                    return Ok(true);
                };
                _ = pen.push(result?);
                room -= 1;
            }
            self.room = room;
        }
        Ok(false)
    }

    /// [`Logic::on_run`] for a function, in a loop that touches no more memory than it must.
    /// The results must weigh 1.
    #[inline]
    pub(crate) fn map_run<I>(
        &mut self,
        run: &mut VecDeque<I>,
        mut function: impl FnMut(I) -> Result<Option<T>, BoxError>,
    ) -> Result<(), BoxError> {
        let (mut pen, mut fruitless) = (self.tray.pen(), 0);
        consume(run, move |messages| {
            while pen.has_slot()
                && let Some(message) = messages.next()
            {
                if let Some(result) = function(message)? {
                    _ = pen.push(result);
                } else {
                    fruitless += 1;
                    pen.set_finished(fruitless);
                }
                if pen.is_cut() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Holds back further messages until `on_demand` has returned without calling this.
    pub(crate) fn suspend(&mut self) {
        self.requests.suspend = true;
    }
}

impl<T> fmt::Debug for Emitter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}
