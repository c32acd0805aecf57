//! The counted ends of a block: while they live it has an input, or an output.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::FusedIterator;
use std::panic::Location;
use std::sync::Arc;

use concrt_scheduler::internal::sync::Lock;
use concrt_scheduler::internal::{Activity, error, wait_for, with_activity};
use concrt_scheduler::{BoxError, Error, ErrorKind, Result, Wait};

use crate::engine::{End, Ending, Node, Phase, Signal, next_id, signal};
use crate::receiving::{Next, Receive, unless_closed};
use crate::{BlockBuilder, Inlet, Outlet, Source, Target};

/// A bounded buffer with one sender and one receiver, either of which can be cloned.
///
/// ```
/// use concrt_blocks::{Target, channel};
///
/// let (sender, receiver) = channel(16);
/// std::thread::spawn(move || (0..100).try_for_each(|n| sender.send(n)));
/// assert_eq!(receiver.into_iter().sum::<Result<u32, _>>()?, 4950);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
///
/// # Panics
/// If `capacity` is 0.
#[track_caller]
pub fn channel<T: Send + 'static>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let buffer = BlockBuilder::new().capacity(capacity).bounded_buffer();
    ((&buffer).into_sender(), buffer.into_receiver())
}

#[derive(Clone, Copy, Debug)]
enum Side {
    Sender,
    Receiver,
}

/// One input or output, shared by the clones of an endpoint.
struct Tie {
    node: Arc<dyn Node>,
    id: u64,
    side: Side,
    /// The agents that are tied to it, by address, and how often each is.
    keepers: Lock<BTreeMap<usize, usize>>,
}

impl Tie {
    fn new(node: Arc<dyn Node>, id: u64, side: Side) -> Arc<Self> {
        Arc::new(Self { node, id, side, keepers: Lock::default() })
    }

    /// What was sent before a sender fails is still delivered. A receiver's failure acts at once.
    fn fail_with(&self, cause: Error) {
        let phase = match self.side {
            Side::Sender => Phase::Draining,
            Side::Receiver => Phase::Aborted,
        };
        signal(&*self.node, Signal::Fail(phase, cause));
    }

    /// Fails it in the name of the running agent or block, or else in its own block's.
    fn fail(&self, kind: ErrorKind, cause: BoxError) {
        let origin = with_activity(|activity| activity.name().clone());
        self.fail_with(error(kind, Some(origin.as_ref().unwrap_or(self.node.name())), cause));
    }

    /// An agent that is tied to the endpoint will fail it with the panic's own message.
    fn fail_if_panicking(&self) {
        let is_keeper = |activity: &Arc<dyn Activity>| {
            self.keepers.lock().contains_key(&Arc::as_ptr(activity).addr())
        };
        if std::thread::panicking() && !with_activity(is_keeper).unwrap_or(false) {
            let cause =
                format!("a {:?} of {:?} was dropped in a panic", self.side, self.node.name());
            self.fail(ErrorKind::Panicked, cause.into());
        }
    }
}

impl Drop for Tie {
    fn drop(&mut self) {
        let ended = match self.side {
            Side::Sender => Signal::InputEnded,
            Side::Receiver => Signal::OutputEnded,
        };
        signal(&*self.node, ended(self.id, Ending::Normal));
    }
}

/// Keeps a `Receiver`'s output from ending.
#[derive(Clone, Default)]
pub struct KeepOpen(#[expect(dead_code, reason = "it acts by being dropped")] Option<Arc<Tie>>);

impl fmt::Debug for KeepOpen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeepOpen")
    }
}

/// An input of a block. The block closes when its last input ends, and fails if a sender is
/// dropped in a panic. See [`channel`] for an example.
pub struct Sender<T> {
    tie: Arc<Tie>,
    pub(crate) inlet: Inlet<T>,
}

impl<T> Sender<T> {
    #[track_caller]
    pub(crate) fn new(inlet: Inlet<T>) -> Self {
        let (node, id) = (inlet.port.node(), next_id());
        // A closed block takes no input, and says so at the first send.
        _ = node.add_input(id, End::Handle(Location::caller()));
        Self { tie: Tie::new(node, id, Side::Sender), inlet }
    }

    /// Fails the block, as a failure upstream would: what was sent before is still processed and
    /// delivered, and then `cause`.
    pub fn fail(self, cause: impl Into<BoxError>) {
        self.tie.fail(ErrorKind::Failed, cause.into());
    }
}

/// An output of a block. The block closes when its last output ends, and fails if a receiver is
/// dropped in a panic. Each message goes to one of the clones. See [`channel`] for an example.
pub struct Receiver<T> {
    tie: Arc<Tie>,
    outlet: Outlet<T>,
}

impl<T> Receiver<T> {
    #[track_caller]
    pub(crate) fn new(outlet: Outlet<T>) -> Self {
        let (node, id) = (outlet.port.node(), next_id());
        node.add_output(id, End::Handle(Location::caller()));
        Self { tie: Tie::new(node, id, Side::Receiver), outlet }
    }

    /// Fails the block and everything linked to it, at once.
    pub fn fail(self, cause: impl Into<BoxError>) {
        self.tie.fail(ErrorKind::Failed, cause.into());
    }

    /// Waits for a message, or for `None` at the normal end.
    pub fn next_async(&self) -> Wait<'_, Option<T>> {
        wait_for(Next(Receive::new(&self.outlet)))
    }
}

/// Writes what the two endpoints have in common.
macro_rules! endpoint {
    ($name:ident, $port:ident) => {
        impl<T> $name<T> {
            /// Fails the block with `cause` as it is.
            pub(crate) fn fail_with(&self, cause: Error) {
                self.tie.fail_with(cause);
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                Self { tie: self.tie.clone(), $port: self.$port.clone() }
            }
        }

        impl<T> Drop for $name<T> {
            fn drop(&mut self) {
                self.tie.fail_if_panicking();
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(self.tie.node.name()).finish()
            }
        }
    };
}

endpoint!(Sender, inlet);
endpoint!(Receiver, outlet);

/// An endpoint that an agent holds until it ends.
pub struct Tied {
    tie: Arc<Tie>,
    keeper: usize,
}

impl Tied {
    /// Keeps `sender`'s input from ending.
    pub fn sender<T>(sender: &Sender<T>, agent: &dyn Activity) -> Self {
        Self::new(&sender.tie, agent)
    }

    /// Keeps `receiver`'s output from ending.
    pub fn receiver<T>(receiver: &Receiver<T>, agent: &dyn Activity) -> Self {
        Self::new(&receiver.tie, agent)
    }

    fn new(tie: &Arc<Tie>, agent: &dyn Activity) -> Self {
        let keeper = std::ptr::from_ref(agent).addr();
        *tie.keepers.lock().entry(keeper).or_default() += 1;
        Self { tie: tie.clone(), keeper }
    }

    /// Fails the block with `cause` as it is.
    pub fn fail(self, cause: Error) {
        self.tie.fail_with(cause);
    }
}

impl Drop for Tied {
    fn drop(&mut self) {
        let mut keepers = self.tie.keepers.lock();
        if let Some(times @ 2..) = keepers.remove(&self.keeper) {
            keepers.insert(self.keeper, times - 1);
        }
    }
}

impl fmt::Debug for Tied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tied").field(self.tie.node.name()).finish()
    }
}

impl<T: Send + 'static> Target for Sender<T> {
    type In = T;

    #[inline]
    fn inlet(&self) -> &Inlet<T> {
        &self.inlet
    }
}

impl<T: Send + 'static> Source for Receiver<T> {
    type Out = T;

    #[inline]
    fn outlet(&self) -> &Outlet<T> {
        &self.outlet
    }

    fn keep_open(&self) -> KeepOpen {
        KeepOpen(Some(self.tie.clone()))
    }
}

/// Waits for each message in turn. It ends when the block does, and yields a failure once.
#[must_use = "iterators are lazy"]
pub struct IntoIter<T>(Option<Receiver<T>>);

impl<T: Send + 'static> IntoIterator for Receiver<T> {
    type Item = Result<T>;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(Some(self))
    }
}

impl<T: Send + 'static> Iterator for IntoIter<T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        let received = self.0.as_ref()?.receive();
        if received.is_err() {
            self.0 = None;
        }
        unless_closed(received).transpose()
    }
}

impl<T: Send + 'static> FusedIterator for IntoIter<T> {}

impl<T> fmt::Debug for IntoIter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IntoIter").field(&self.0).finish()
    }
}
