//! A pipeline as a block, and a block as a stage.

use std::sync::Arc;

use super::Pipeline;
use super::ends::Site;
use super::pacing::Appetite;
use super::stage::{Stage, Traits};
use crate::api::{BlockBuilder, Source, Target, Transformer};
use crate::core::{Phase, Setup, Signal, WhenUnread, signal, signal_waker};
use crate::kinds::{buffer, entrance};

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a block of your own as a stage, with the name and capacity that it was built with. If it is
    /// [closed](crate::Block::close) before it has had all messages, the run fails.
    #[track_caller]
    pub fn through<B: Target<In = T> + Source>(self, block: B) -> Pipeline<'env, B::Out> {
        let (inlet, outlet, open) =
            (block.inlet().clone(), block.outlet().clone(), block.keep_open());
        let (through, reads) = (Some(inlet.port.node()), Some(outlet.port.node()));
        let may_stop = inlet.port.inspect(0).may_stop;
        let appetite = if may_stop { Appetite::TakeWhile } else { Appetite::Unknown };
        let traits = Traits { appetite, may_charge: false, has_block: false, ..Traits::PLAIN };
        let stage = Stage::new("through", traits, |_, assembly| {
            assembly.through(inlet, outlet);
            assembly.when_wiring(|| drop(open));
        });
        self.then(Stage { through, reads, ..stage })
    }
}

impl<I: Send + 'static> BlockBuilder<I> {
    /// Any chain of [`Pipeline`] stages as one block, which can be linked, sent to, closed and waited for.
    ///
    /// The name, filter and capacity are those of a buffer at its entrance. Its stages run on its
    /// scheduler, and follow its capacity and error policy unless they were given their own. An error
    /// names the stage, and a network shows each. As in a flat map, results that nobody takes can hold up
    /// the stages, and with them [`wait`](crate::Block::wait).
    ///
    /// ```
    /// use concrt_blocks::{Batching, Block, BlockBuilder, Source, Target};
    ///
    /// let sums = BlockBuilder::new().name("sums").pipeline(|lines| {
    ///     lines.filter_map(|line: &str| line.parse::<u8>().ok()).batch(Batching::new(2)).map(|pair| pair.iter().sum::<u8>())
    /// });
    /// ["1", "2", "many", "4"].into_iter().try_for_each(|line| sums.send(line))?;
    /// sums.close();
    /// sums.wait()?;
    /// assert_eq!((sums.receive()?, sums.receive()?), (3, 4));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn pipeline<O: Send + 'static>(
        self,
        stages: impl FnOnce(Pipeline<'static, I>) -> Pipeline<'static, O>,
    ) -> Transformer<I, O> {
        let (mut setup, inherited) = self.for_chain();
        let site = Site::InBlock(std::mem::take(&mut setup.ties));
        let (inlet, head, set_parts) =
            entrance::build(Setup { when_unread: WhenUnread::Stop, ..setup });
        let traits = Traits {
            inputs: 0,
            is_entrance: true,
            may_go_quiet: true,
            may_charge: false,
            has_block: false,
            ..Traits::PLAIN
        };
        let first = Stage::new("pipeline", traits, |mut settings, assembly| {
            // What it has admitted is in flight, so a clean stop only closes it.
            let (stops, block) = (std::mem::take(&mut settings.cutoff.stops), head.port.node());
            assembly
                .targets
                .when_set(stops, || signal_waker(Arc::downgrade(&block), || Signal::Close));
            assembly.foreign_source(head, Vec::new(), true);
        });
        let pipeline = stages(Pipeline::begin(first));
        let may_stop = pipeline.stages.iter().any(|stage| stage.traits.appetite.may_stop());
        let outlet = match pipeline.launch(inherited, site, |outlet| outlet) {
            Ok((outlet, parts)) => {
                set_parts(parts, may_stop);
                outlet
            }
            Err(cause) => {
                let port = &inlet.port;
                let (_open, outlet) =
                    buffer::build(Setup::part_of(port.name(), "exit", port.place(), 1));
                signal(&**port, Signal::Fail(Phase::Halted, cause.clone()));
                signal(&*outlet.port, Signal::Fail(Phase::Halted, cause));
                outlet
            }
        };
        Transformer { inlet, outlet }
    }
}
