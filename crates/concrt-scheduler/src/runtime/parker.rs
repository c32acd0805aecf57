//! Where a thread sleeps: until it is woken, or until it is given a processor.
//!
//! `state` goes from `AWAKE` to `PARKED` or `HANDED_OVER` by the sleeper, to `WOKEN` by a waker, and
//! back to `AWAKE` by the sleeper. The waker that finds `HANDED_OVER` owes the thread a processor.

use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

use super::job::Job;
use super::pool::IfLast;
use super::processor::Processor;
use super::worker::here;
use super::{Core, patience};
use crate::Result;
use crate::sync::atomic::AtomicU8;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{Bell, Lock, MODEL, thread};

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
    /// The scheduler that the thread works for.
    core: Option<Arc<Core>>,
}

impl Parker {
    /// A parker for the calling thread.
    pub(crate) fn new(core: Option<Arc<Core>>) -> Arc<Self> {
        Self::for_thread(thread::current(), core)
    }

    pub(super) fn for_thread(thread: thread::Thread, core: Option<Arc<Core>>) -> Arc<Self> {
        Arc::new(Self {
            state: AtomicU8::new(AWAKE),
            gift: Lock::new(None),
            bell: Bell::for_thread(thread),
            core,
        })
    }

    /// Sleeps until woken. A worker hands its processor over meanwhile, or fails if it cannot.
    pub(crate) fn wait(self: &Arc<Self>) -> Result<()> {
        self.sleep(IfLast::Fail)
    }

    /// Sleeps until woken, even if that leaves the scheduler no thread to run tasks.
    pub(crate) fn wait_regardless(self: &Arc<Self>) {
        _ = self.sleep(IfLast::Wait);
    }

    fn sleep(self: &Arc<Self>, if_last: IfLast) -> Result<()> {
        let woken = || self.state.load(Relaxed) == WOKEN;
        let spin = patience::spin(|| woken() || here::is_needed());
        match &self.core {
            _ if woken() => {}
            Some(core) if here::hand_over(core, if_last)? => {
                if self.state.compare_exchange(AWAKE, HANDED_OVER, AcqRel, Acquire).is_err() {
                    core.end_wait(self.clone());
                }
                self.await_processor();
            }
            _ => self.park(),
        }
        spin.learn();
        self.state.swap(AWAKE, AcqRel);
        Ok(())
    }

    fn park(&self) {
        _ = self.state.compare_exchange(AWAKE, PARKED, AcqRel, Acquire);
        while self.state.load(Acquire) != WOKEN {
            self.bell.wait(None);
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
        let deadline = timeout.filter(|_| !MODEL).map(|timeout| Instant::now() + timeout);
        loop {
            if let Some(gift) = self.gift.lock().take() {
                return Some(gift);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return None;
            }
            self.bell.wait(left);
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
        match (self.state.swap(WOKEN, AcqRel), &self.core) {
            (PARKED, _) => self.bell.ring(),
            (HANDED_OVER, Some(core)) => core.end_wait(self.clone()),
            _ => {}
        }
    }
}
