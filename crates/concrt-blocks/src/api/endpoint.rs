//! [`Sender`] and [`Receiver`]. Unlike a plain handle, each counts as an input or an output of its
//! block until its last clone is dropped.

use std::fmt;
use std::panic::{AssertUnwindSafe, Location};
use std::sync::Arc;

use concrt_scheduler::internal::waits::wait_for;
use concrt_scheduler::{BoxError, Error, ErrorKind, Wait};

use super::receiving::{Receive, ReceiveNext};
use crate::block::{Endpoint, Inlet, Outlet, Side, Tie};
use crate::observe::Network;

/// An input of a block. The input ends when the last clone of the sender is dropped, and the block
/// closes when its last input ends. See [`channel`](crate::channel) for an example.
///
/// In these cases the block fails instead, after the messages that were sent:
///
/// - A clone of the sender is dropped during a panic.
/// - The last clone is dropped by a call that fails.
/// - The last clone is dropped with the function or state of a block or an agent that has failed or
///   was canceled.
pub struct Sender<T> {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) inlet: Inlet<T>,
}

impl<T> Sender<T> {
    #[track_caller]
    pub(crate) fn new(inlet: Inlet<T>) -> Self {
        Self { endpoint: Endpoint::new(inlet.block().clone(), Side::Sender), inlet }
    }

    /// Fails the block, as a failure upstream would. The messages that were sent before are still
    /// processed and delivered, followed by `cause`.
    pub fn fail(self, cause: impl Into<BoxError>) {
        self.endpoint.fail(ErrorKind::Failed, cause.into());
    }
}

/// An output of a block. Each message goes to one of the receiver's clones. See
/// [`channel`](crate::channel) for an example.
///
/// The output ends when the last clone is dropped, and the block closes when its last output ends.
/// The block fails if a clone is dropped during a panic.
pub struct Receiver<T> {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) outlet: Outlet<T>,
}

impl<T> Receiver<T> {
    #[track_caller]
    pub(crate) fn new(outlet: Outlet<T>) -> Self {
        Self::made_at(Location::caller(), outlet)
    }

    /// Creates a receiver that reports show as made at `location`.
    pub(crate) fn made_at(location: &'static Location<'static>, outlet: Outlet<T>) -> Self {
        Self {
            endpoint: Endpoint::made_at(location, outlet.block().clone(), Side::Receiver),
            outlet,
        }
    }

    /// Fails the block and all blocks linked to it at once, except across isolated links.
    pub fn fail(self, cause: impl Into<BoxError>) {
        self.endpoint.fail(ErrorKind::Failed, cause.into());
    }

    /// Waits for the next message. Returns `None` when the block has ended normally.
    pub fn next_async(&self) -> Wait<'_, Option<T>> {
        wait_for(ReceiveNext(Receive::new(&self.outlet)))
    }
}

/// Implements what `Sender` and `Receiver` have in common. `$port` is the field that holds the
/// inlet or the outlet.
macro_rules! endpoint {
    ($name:ident, $port:ident) => {
        impl<T> $name<T> {
            /// Returns the network of all blocks that are linked to this endpoint's block. See
            /// [`Block::network`](crate::Block::network).
            pub fn network(&self) -> Network {
                Network::around(self.endpoint.block().clone())
            }

            /// Fails the block with `cause`, without wrapping it in another error.
            pub(crate) fn fail_with(&self, cause: Error) {
                self.endpoint.fail_with(cause);
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                Self { endpoint: self.endpoint.clone(), $port: self.$port.clone() }
            }
        }

        impl<T> Drop for $name<T> {
            fn drop(&mut self) {
                self.endpoint.fail_if_panicking();
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(self.endpoint.block().name()).finish()
            }
        }
    };
}

endpoint!(Sender, inlet);
endpoint!(Receiver, outlet);

impl Tie {
    /// Returns a tie to the input that `sender` represents.
    pub fn sender<T>(sender: &Sender<T>) -> Self {
        Self(AssertUnwindSafe(sender.endpoint.clone()))
    }

    /// Returns a tie to the output that `receiver` represents.
    pub fn receiver<T>(receiver: &Receiver<T>) -> Self {
        Self(AssertUnwindSafe(receiver.endpoint.clone()))
    }
}
