//! The async tasks and blocking calls of a world, so that it can say what they wait for, and wake them.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Wake, Waker};

use super::{Report, Resident, enrol};
use crate::activity::with_activity;
use crate::error::Result;
use crate::world::{self, Member, Stamp};

/// How often a task may yield after its world has ended.
const MOST_LATE_YIELDS: u8 = 16;

thread_local! {
    /// What the future that is being polled has last said that it waits for.
    static LATEST: RefCell<Option<Note>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub(super) struct Note {
    /// The address of the agent or block that waits.
    pub(super) party: Option<usize>,
    /// The end of a sentence that begins with "it waits".
    pub(super) what: String,
}

/// Says what the future that is being polled waits for, such as "for the end of a task".
#[inline(always)]
pub fn note_wait(what: impl FnOnce() -> Option<String>) {
    if world::is_inside()
        && let Some(what) = what()
    {
        let party = with_activity(|activity| Arc::as_ptr(activity).addr());
        _ = LATEST.try_with(|latest| latest.replace(Some(Note { party, what })));
    }
}

/// An async task or a blocking call in a world. As a waker it stands for the real one, so it lives
/// for as long as anything can wake that.
pub(crate) struct Waiting {
    waker: Waker,
    stamp: Stamp,
    is_body: bool,
    is_woken: AtomicBool,
    /// `None` while it is polled.
    note: Mutex<Option<Note>>,
}

impl Waiting {
    /// `None` outside a world.
    #[inline(always)]
    pub(crate) fn enrol(waker: &Waker) -> Option<Arc<Self>> {
        let is_body = world::with_me(Member::is_body)?;
        let (waker, stamp, note) = (waker.clone(), Stamp::here(), Mutex::default());
        let waiting = Arc::new(Self { waker, stamp, is_body, is_woken: false.into(), note });
        // Nothing is left for an eviction to tell a wait that begins this late.
        if !world::has_ended() {
            enrol(&waiting);
        }
        Some(waiting)
    }

    /// Runs a poll, and keeps what that says it waits for. An idle actor says nothing, but if a thread
    /// that `is_blocked` does, its future is a foreign one.
    pub(crate) fn observe<R>(&self, is_blocked: bool, poll: impl FnOnce() -> R) -> R {
        let take = || LATEST.try_with(RefCell::take).ok().flatten();
        let set = |note| *world::lock(&self.note) = note;
        set(None);
        take();
        note_wait(|| is_blocked.then(|| "for a future that is not concrt's".into()));
        let output = poll();
        set(take());
        output
    }
}

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Relaxed);
        self.stamp.visit(|| self.waker.wake_by_ref());
    }
}

impl Resident for Waiting {
    fn notify(&self) {
        self.waker.wake_by_ref();
    }

    fn report(self: Arc<Self>, report: &mut Report) {
        let note = world::lock(&self.note).clone();
        report.waits.extend(note.map(|note| (self.is_body, note)));
    }
}

/// What an async task keeps in a world.
#[derive(Default)]
pub(crate) struct InWorld {
    waiting: Weak<Waiting>,
    late_yields: u8,
}

impl InWorld {
    /// Polls the task with a waker that the world knows of. Once that has ended, the task may not wait.
    #[cold]
    pub(crate) fn poll<T>(
        &mut self,
        waker: &Waker,
        poll: &mut dyn FnMut(&Waker) -> Poll<Result<T>>,
    ) -> Poll<Result<T>> {
        let waiting = self.waiting.upgrade().or_else(|| Waiting::enrol(waker));
        let (waiting, is_late) = (waiting.expect("this is a world"), world::has_ended());
        self.waiting = Arc::downgrade(&waiting);
        waiting.is_woken.store(false, Relaxed);
        let poll = waiting.observe(false, || poll(&waiting.clone().into()));
        if poll.is_ready() || !is_late {
            return poll;
        }
        self.late_yields += 1;
        let goes_on = waiting.is_woken.load(Relaxed) && self.late_yields <= MOST_LATE_YIELDS;
        if goes_on { Poll::Pending } else { Poll::Ready(Err(world::canceled())) }
    }
}
