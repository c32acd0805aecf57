//! The counted references to a block. Once a block has no inlet and no input, nobody can send to
//! it. Once it has no outlet and no output, nobody can read it.
//!
//! [`AnyInlet`] and [`AnyOutlet`] do the counting. [`Inlet`] and [`Outlet`] add the type of the
//! messages, and are where values enter and leave the engine.

use std::fmt;
use std::sync::Arc;

use concrt_scheduler::internal::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use concrt_scheduler::internal::sync::atomic::{AtomicU32, AtomicU64};

use super::Block;
use super::admission::admit::{Refusal, WhenFull};
use super::admission::filter::Tag;
use super::output::take::{Attempt, Destination, TakeOptions};
use crate::chunk::{Single, Type};

/// How many inlets and outlets a block has, those of its own handles included.
#[derive(Default)]
pub(crate) struct Handles {
    inlets: AtomicU32,
    outlets: AtomicU32,
}

impl Handles {
    pub(super) fn has_inlets(&self) -> bool {
        self.inlets.load(Acquire) > 0
    }

    pub(crate) fn outlets(&self) -> u32 {
        self.outlets.load(Acquire)
    }
}

/// An inlet for messages of any type.
pub(crate) struct AnyInlet(Arc<Block>);

impl AnyInlet {
    pub(super) fn new(block: Arc<Block>) -> Self {
        block.handles.inlets.fetch_add(1, Relaxed);
        Self(block)
    }

    #[inline]
    pub(crate) fn block(&self) -> &Arc<Block> {
        &self.0
    }

    /// Turns the inlet into a plain reference, and leaves it counted for ever. A join fetches its
    /// own input, and must not close for lack of an inlet.
    pub(crate) fn into_block(self) -> Arc<Block> {
        self.0.handles.inlets.fetch_add(1, Relaxed);
        self.0.clone()
    }

    pub(crate) fn typed<T: Send + 'static>(self) -> Inlet<T> {
        Inlet { any: self, of: Type::new() }
    }
}

impl Clone for AnyInlet {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for AnyInlet {
    fn drop(&mut self) {
        if self.0.handles.inlets.fetch_sub(1, AcqRel) == 1 {
            self.0.recount_inlets();
        }
    }
}

/// How many values a subscriber has seen of a block that keeps only its latest.
pub(crate) type Cursor = Arc<AtomicU64>;

/// An outlet for messages of any type.
pub(crate) struct AnyOutlet {
    block: Arc<Block>,
    pub(crate) cursor: Option<Cursor>,
}

impl AnyOutlet {
    pub(crate) fn new(block: Arc<Block>, cursor: Option<Cursor>) -> Self {
        block.handles.outlets.fetch_add(1, Relaxed);
        Self { block, cursor }
    }

    #[inline]
    pub(crate) fn block(&self) -> &Arc<Block> {
        &self.block
    }

    pub(crate) fn typed<T: Send + 'static>(self) -> Outlet<T> {
        Outlet { any: self, of: Type::new() }
    }
}

impl Clone for AnyOutlet {
    fn clone(&self) -> Self {
        Self::new(self.block.clone(), self.cursor.clone())
    }
}

impl Drop for AnyOutlet {
    fn drop(&mut self) {
        if self.block.handles.outlets.fetch_sub(1, AcqRel) == 1 {
            self.block.forget_outlets();
        }
    }
}

/// Any target of `T`. Unlike a [`Sender`](crate::Sender), it does not keep the block's input from
/// ending.
///
/// ```
/// use concrt_blocks::{Call, Inlet, Target, UnboundedBuffer};
///
/// let targets: [Inlet<u8>; 2] =
///     [UnboundedBuffer::new().inlet().clone(), Call::new(|n| println!("{n}")).inlet().clone()];
/// assert!(targets.iter().all(|target| target.send(1).is_ok()));
/// ```
pub struct Inlet<T> {
    pub(crate) any: AnyInlet,
    pub(crate) of: Type<T>,
}

impl<T> Inlet<T> {
    #[doc(hidden)]
    #[inline]
    pub fn block(&self) -> &Arc<Block> {
        &self.any.0
    }

    /// Admits a message if there is room now, through the bypass if that is open. `send` and
    /// `try_send` begin here.
    #[inline]
    pub(crate) fn try_admit(&self, message: T) -> Result<(), (T, Refusal)> {
        let block = self.block();
        let tag = match block.examine(self.of.erase(&message)) {
            Ok(tag) => tag,
            Err(refusal) => return Err((message, refusal)),
        };
        if let Some(mut bypass) = block.enter_send_bypass(tag) {
            bypass.push(self.of, message);
            return Ok(());
        }
        self.admit(message, tag, WhenFull::Refuse).map(drop)
    }

    /// Admits a message that has passed the block's filter, and returns its number.
    #[inline]
    pub(crate) fn admit(
        &self,
        message: T,
        tag: Tag,
        when_full: WhenFull<'_>,
    ) -> Result<u64, (T, Refusal)> {
        let mut slot = Single { of: self.of, message: Some(message) };
        let admitted = self.block().admit(&mut slot, tag, when_full);
        admitted.map_err(|refusal| (slot.message.expect("a refused message stays"), refusal))
    }

    /// Admits a message whatever the capacity.
    pub(crate) fn force(&self, message: T) -> Result<u64, (T, Refusal)> {
        match self.block().examine(self.of.erase(&message)) {
            Ok(tag) => self.admit(message, tag, WhenFull::Force),
            Err(refusal) => Err((message, refusal)),
        }
    }
}

impl<T> Clone for Inlet<T> {
    fn clone(&self) -> Self {
        Self { any: self.any.clone(), of: self.of }
    }
}

impl<T> fmt::Debug for Inlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inlet").field(self.block().name()).finish()
    }
}

/// Any source of `T`. Unlike a [`Receiver`](crate::Receiver), it does not keep the block's output
/// from ending.
///
/// ```
/// use concrt_blocks::{Outlet, SingleAssignment, Source, Target};
///
/// let answer = SingleAssignment::new();
/// let read_only: Outlet<u8> = answer.outlet().clone();
/// answer.send(42)?;
/// assert_eq!(read_only.receive()?, 42);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
pub struct Outlet<T> {
    pub(crate) any: AnyOutlet,
    pub(crate) of: Type<T>,
}

impl<T> Outlet<T> {
    #[doc(hidden)]
    #[inline]
    pub fn block(&self) -> &Arc<Block> {
        &self.any.block
    }

    /// Takes a message from the receive bypass. If there is none and `may_spin` is set, it spins
    /// for a moment to let the next chunk gather.
    #[inline(always)]
    pub(crate) fn take_from_bypass(&self, may_spin: bool) -> Option<T> {
        self.block().enter_receive_bypass(may_spin)?.pop(self.of)
    }

    /// Takes a message if one is there.
    #[inline]
    pub(crate) fn take(&self, options: TakeOptions<'_>) -> Attempt<T> {
        if options.may_use_bypass()
            && let Some(message) = self.take_from_bypass(false)
        {
            return Attempt::Got(message);
        }
        let mut slot = Single { of: self.of, message: None };
        let attempt = self.any.take(Destination::One(&mut slot), options);
        attempt.map(|()| slot.message.expect("it has been filled"))
    }
}

impl<T> Clone for Outlet<T> {
    fn clone(&self) -> Self {
        Self { any: self.any.clone(), of: self.of }
    }
}

impl<T> fmt::Debug for Outlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outlet").field(self.block().name()).finish()
    }
}

/// A reference to a block that does not count as an inlet, and so does not keep the block open.
#[derive(Debug)]
pub struct WeakInlet<T>(Arc<Block>, Type<T>);

impl<T> WeakInlet<T> {
    /// The weak form of `inlet`.
    pub fn of(inlet: &Inlet<T>) -> Self {
        Self(inlet.block().clone(), inlet.of)
    }

    /// The block.
    pub fn block(&self) -> &Arc<Block> {
        &self.0
    }

    /// Makes an inlet. The block may have closed meanwhile, because it had none.
    pub fn upgrade(&self) -> Inlet<T> {
        let any = AnyInlet::new(self.0.clone());
        self.0.recount_inlets();
        Inlet { any, of: self.1 }
    }
}

impl<T> Clone for WeakInlet<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1)
    }
}
