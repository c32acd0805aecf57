//! Blocks and stages of the user's own design.

use concrt_scheduler::{BoxError, Result};

use crate::block::{Gathers, LinkDemand};
use crate::stage::{Emitter, Operator, OperatorEvent, Style, failed};

/// What a custom block or stage does. Build the block with
/// [`BlockBuilder::custom`](crate::BlockBuilder::custom), or add the stage with
/// [`Pipeline::custom`](crate::Pipeline::custom).
///
/// The methods are called one at a time and with no lock held. An error or panic in any of them is
/// treated like one in a transformer's function.
///
/// ```
/// use concrt_blocks::scheduler::BoxError;
/// use concrt_blocks::{Behavior, BlockBuilder, Emitter, Source, Target};
///
/// /// Gives the latest message first.
/// struct Stack(Vec<u8>);
///
/// impl Behavior for Stack {
///     type In = u8;
///     type Out = u8;
///
///     fn on_message(&mut self, message: u8, _: &mut Emitter<'_, u8>) -> Result<(), BoxError> {
///         self.0.push(message);
///         Ok(())
///     }
///
///     fn on_demand(&mut self, out: &mut Emitter<'_, u8>) -> Result<(), BoxError> {
///         if let Some(top) = self.0.pop() {
///             out.emit(top);
///         }
///         Ok(())
///     }
///
///     fn held(&self) -> usize {
///         self.0.len()
///     }
/// }
///
/// let stack = BlockBuilder::new().custom(Stack(Vec::new()));
/// (1..=3).try_for_each(|n| stack.send(n))?;
/// assert_eq!(stack.receive()?, 3);
/// # Ok::<(), BoxError>(())
/// ```
#[doc(alias = "propagator_block", alias = "source_block", alias = "target_block")]
#[expect(clippy::missing_errors_doc, reason = "the errors are the implementor's")]
#[expect(unused_variables, reason = "the names are for the docs")]
pub trait Behavior: Send {
    /// What the block takes.
    type In: Send + 'static;
    /// What the block gives.
    type Out: Send + 'static;

    /// Handles one message.
    fn on_message(
        &mut self,
        message: Self::In,
        out: &mut Emitter<'_, Self::Out>,
    ) -> Result<(), BoxError>;

    /// Called when somebody would take a result and none is waiting, once the messages that came
    /// earlier are handled. If it emits nothing, it is not called again until another method has
    /// been.
    ///
    /// For `try_receive`, which cannot wait for a worker, it runs on the caller's thread.
    fn on_demand(&mut self, out: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Called when the time given to [`Emitter::set_timer`] has passed.
    fn on_timer(&mut self, out: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Called once after the last message, even if a failure upstream ended the input.
    /// `on_demand` then drains what is [`held`](Self::held). Its error always fails the block.
    ///
    /// Only in a cycle that is being [drained](crate::Network::drain) can more messages come
    /// afterwards, and it is then called again after those.
    fn on_close(&mut self, out: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        Ok(())
    }

    /// How much of the block's capacity is used by what `on_demand` can release.
    ///
    /// A closed block ends once this is 0, so a behavior that keeps messages must count them here.
    /// If the block fails or is canceled first, this many count as dropped.
    fn held(&self) -> usize {
        0
    }
}

pub(crate) struct Custom<B>(pub(crate) B);

impl<B: Behavior> Operator for Custom<B> {
    type In = B::In;
    type Out = B::Out;

    const STYLE: Style = Style::OnDemand(LinkDemand::Room);
    const GATHERS: Option<Gathers> = Some(Gathers::Unknown);

    #[inline]
    fn on_message(&mut self, message: B::In, out: &mut Emitter<'_, B::Out>) -> Result<()> {
        self.0.on_message(message, out).map_err(failed)
    }

    fn on_event(&mut self, event: OperatorEvent, out: &mut Emitter<'_, B::Out>) -> Result<()> {
        let handled = match event {
            OperatorEvent::Demand => self.0.on_demand(out),
            OperatorEvent::Timer => self.0.on_timer(out),
            OperatorEvent::Close => self.0.on_close(out),
            _ => unreachable!("a behavior is told of no other event"),
        };
        handled.map_err(failed)
    }

    fn held(&self) -> usize {
        self.0.held()
    }
}
