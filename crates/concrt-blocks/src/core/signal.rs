//! What one block tells another, or a handle its block.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use concrt_scheduler::internal::of;
use concrt_scheduler::{Error, ErrorKind};

use super::links::Ending;
use super::{Engine, Kind, Limit, Node, Phase};

pub(crate) enum Signal {
    Close,
    /// A user's `close`. It is a failure if a run's messages are still passing through the block.
    CloseByUser,
    /// Close, unless it has a message or a sender is waiting.
    CloseIfEmpty,
    /// Discard everything and end the inputs, without a failure.
    Stop,
    /// Move on to this phase for this reason.
    Fail(Phase, Error),
    InputEnded(u64, Ending),
    OutputEnded(u64, Ending),
    /// The target of this link has granted it room.
    Room(u64),
    /// Something that the kind waits for has happened. The token is the kind's own.
    Wake(u64),
    /// Whether to put off the end, which until then can still become a failure. Readers get its
    /// results meanwhile.
    Defer(bool),
    /// Give what has been gathered, though more may come.
    Release,
    Limit(Limit),
    /// Whether to keep the messages from the links, so that links made meanwhile begin at the same
    /// message. Each `true` needs a `false`.
    Pause(bool),
    /// A run that will pass through it is being wired, or is no longer. Each `true` needs a `false`.
    ExpectRun(bool),
    /// It is the last stage of a pipeline that nobody waits for, and is to keep this until it retires.
    Exit(Box<dyn Send>),
    /// The number of inlets may have reached or left 0.
    InletsChanged,
    LastOutletGone,
}

impl Signal {
    /// The user's cancellation of `node`.
    pub(crate) fn cancel(node: &dyn Node) -> Self {
        Self::Fail(Phase::Canceled, of(ErrorKind::Canceled, Some(node.name())))
    }
}

/// Signals that have yet to be delivered.
pub(crate) type Signals = VecDeque<(Arc<dyn Node>, Signal)>;

/// Delivers `signal`, and everything that follows from it.
pub(crate) fn signal(node: &(impl Node + ?Sized), signal: Signal) {
    let mut signals = Signals::new();
    node.deliver(signal, &mut signals);
    deliver_all(signals);
}

pub(super) fn deliver_all(mut signals: Signals) {
    while let Some((node, signal)) = signals.pop_front() {
        node.deliver(signal, &mut signals);
    }
}

/// A waker that sends `node` the signal that `make` gives, while it lives.
pub(crate) fn signal_waker(
    node: Weak<dyn Node>,
    make: impl Fn() -> Signal + Send + Sync + 'static,
) -> Waker {
    waker(move || node.upgrade().into_iter().for_each(|node| signal(&*node, make())))
}

/// A block as its own waker needs no allocation, and keeps the block alive.
impl<K: Kind> Wake for Engine<K> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        signal(&**self, Signal::Wake(0));
    }
}

/// A waker that calls `wake`.
pub(crate) fn waker(wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct OnWake<F>(F);

    impl<F: Fn()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Arc::new(OnWake(wake)).into()
}
