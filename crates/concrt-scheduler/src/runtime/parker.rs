//! Where a thread sleeps: until it is woken, or until it is given a processor.
//!
//! `state` goes from `AWAKE` to `PARKED` or `HANDED_OVER` by the sleeper, to `WOKEN` by a waker, and
//! back to `AWAKE` by the sleeper. The waker that finds `HANDED_OVER` owes the thread a processor.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::job::Job;
use super::pool::Pause;
use super::processor::Processor;
use super::worker::here;
use super::{Core, patience};
use crate::error::Result;
use crate::sync::atomic::AtomicU8;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::threads::{self, Bell};
use crate::sync::{Lock, MODEL, fork, local};
use crate::time::now;
use crate::world::Stamp;

local! {
    static OWN: Cell<Option<(Arc<Parker>, Waker)>> = Cell::new(None);
}

/// In the child of a fork, a wait that lasts this long may be for something that was left behind.
const SUSPICIOUS: Duration = Duration::from_secs(1);

const AWAKE: u8 = 0;
const WOKEN: u8 = 1;
const PARKED: u8 = 2;
const HANDED_OVER: u8 = 3;

/// What a sleeping worker wakes up with.
pub(super) enum Gift {
    /// A search has been begun on its behalf.
    Search(Box<Processor>),
    Run(Box<Processor>, Job),
    /// It may go on with the task that it is inside.
    Resume(Box<Processor>),
    Dismissal,
}

pub(crate) struct Parker {
    state: AtomicU8,
    gift: Lock<Option<Gift>>,
    bell: Bell,
    stamp: Stamp,
    /// The scheduler that the thread works for.
    core: Option<Arc<Core>>,
    /// Its key among the pool's refusable waits. Only the pool's lock orders its use.
    pub(super) ticket: AtomicU64,
}

impl Parker {
    /// A parker for the calling thread.
    pub(super) fn new(core: Option<Arc<Core>>) -> Arc<Self> {
        Self::with_bell(Bell::for_this_thread(), core)
    }

    pub(super) fn with_bell(bell: Bell, core: Option<Arc<Core>>) -> Arc<Self> {
        let (state, gift, ticket) = (AtomicU8::new(AWAKE), Lock::new(None), AtomicU64::new(0));
        Arc::new(Self { state, gift, bell, stamp: Stamp::here(), core, ticket })
    }

    /// Lends the calling thread's parker, and a waker of it. A nested wait gets another, so that it
    /// cannot consume an outer one's wake-up.
    #[inline]
    pub(crate) fn with_own<R>(wait: impl FnOnce(&Arc<Self>, &Waker) -> R) -> R {
        let (parker, waker) = OWN.try_with(Cell::take).ok().flatten().unwrap_or_else(|| {
            let parker = Self::new(here::current_core());
            (parker.clone(), parker.into())
        });
        let output = wait(&parker, &waker);
        _ = OWN.try_with(|own| own.set(Some((parker, waker))));
        output
    }

    /// Call it when the thread becomes a worker or enters a world, and when that ends: a parker knows.
    pub(crate) fn forget_own() {
        OWN.with(|own| own.set(None));
    }

    /// Whether the next wait would end at once.
    pub(crate) fn is_woken(&self) -> bool {
        self.state.load(Relaxed) == WOKEN
    }

    /// Sleeps until woken. A worker hands its processor over meanwhile, or fails if it cannot.
    ///
    /// A thread that has no processor to hand over also returns at the time that `until` gives.
    pub(crate) fn wait(self: &Arc<Self>, until: impl FnOnce() -> Option<Instant>) -> Result<()> {
        self.sleep(Pause::Refusable(self), until)
    }

    /// Sleeps until woken, even if that leaves the scheduler no thread to run tasks.
    pub(crate) fn wait_regardless(self: &Arc<Self>) {
        _ = self.sleep(Pause::Unavoidable, || None);
    }

    fn sleep(
        self: &Arc<Self>,
        pause: Pause<'_>,
        until: impl FnOnce() -> Option<Instant>,
    ) -> Result<()> {
        let spin = patience::spin(|| self.is_woken() || here::is_needed());
        match &self.core {
            _ if self.is_woken() => {}
            Some(core) if here::hand_over(core, pause)? => {
                if self.state.compare_exchange(AWAKE, HANDED_OVER, AcqRel, Acquire).is_err() {
                    core.end_wait(self.clone());
                }
                self.await_processor();
            }
            _ => self.park(until()),
        }
        spin.learn();
        self.state.swap(AWAKE, AcqRel);
        Ok(())
    }

    fn park(&self, deadline: Option<Instant>) {
        _ = self.state.compare_exchange(AWAKE, PARKED, AcqRel, Acquire);
        while self.state.load(Acquire) != WOKEN {
            match deadline.map(|deadline| deadline.saturating_duration_since(now())) {
                Some(Duration::ZERO) => return,
                left => self.doze(left),
            }
        }
    }

    /// Sleeps until the thread may go on with its task.
    pub(super) fn await_processor(&self) {
        match self.await_gift(None) {
            Some(Gift::Resume(processor)) => here::reseat(processor),
            _ => unreachable!("a waiting thread is only ever resumed"),
        }
    }

    /// Sleeps until there is a gift, or `timeout` has passed.
    pub(super) fn await_gift(&self, timeout: Option<Duration>) -> Option<Gift> {
        let deadline = timeout.filter(|_| !MODEL).map(|timeout| now() + timeout);
        loop {
            if let Some(gift) = self.gift.lock().take() {
                return Some(gift);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(now()));
            if left == Some(Duration::ZERO) {
                return None;
            }
            self.doze(left);
        }
    }

    fn doze(&self, timeout: Option<Duration>) {
        // A thread that sleeps while it counts as awake is in no wait, but is spare.
        if !threads::were_lost_in_a_fork()
            || fork::is_explained()
            || self.state.load(Relaxed) == AWAKE
        {
            return self.bell.wait(timeout);
        }
        let began = now();
        self.bell.wait(Some(SUSPICIOUS));
        if now() - began >= SUSPICIOUS {
            fork::explain();
        }
    }

    pub(super) fn give(&self, gift: Gift) {
        *self.gift.lock() = Some(gift);
        self.bell.ring();
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.stamp.visit(|| match (self.state.swap(WOKEN, AcqRel), &self.core) {
            (PARKED, _) => self.bell.ring(),
            (HANDED_OVER, Some(core)) => core.end_wait(self.clone()),
            _ => {}
        });
    }
}
