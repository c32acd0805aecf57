//! A pipeline as a block, and a block or a behavior as a stage.

use std::sync::Arc;

use concrt_scheduler::Result;

use crate::api::{BlockBuilder, Source, Target, Transformer};
use crate::block::{Block, Condition, Phase, Setup, WhenUnread};
use crate::chunk::Type;
use crate::hold::buffer;
use crate::observe::network::links;
use crate::ops::{Behavior, Custom};
use crate::pipeline::background::{BackgroundMode, launch};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::options::{Consumption, StageProperties};
use crate::pipeline::stage::StageDefinition;
use crate::pipeline::waits::{wait_for_end, wait_until};
use crate::stage::Operators;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a block of your own as a stage. The block keeps the name and capacity that it was built
    /// with. If it is [closed](crate::Block::close) before it has received all messages, the run
    /// fails.
    #[track_caller]
    pub fn through<B: Target<In = T> + Source>(self, block: B) -> Pipeline<'env, B::Out> {
        let inlet = block.inlet().any.clone();
        let outlet = block.outlet().any.clone();
        let keep_open = block.keep_open();
        let through = Some(inlet.block().clone());
        let reads = Some(outlet.block().clone());
        let may_stop = inlet.block().inspect(0).may_stop;
        let consumption = if may_stop { Consumption::TakeWhile } else { Consumption::Unknown };
        let properties = StageProperties {
            consumption,
            may_charge: false,
            has_block: false,
            ..StageProperties::BASE
        };
        let stage = StageDefinition::with_blocks("through", properties, |_, assembly| {
            assembly.add_user_block(inlet, (outlet, Type::<B::Out>::new().element()));
            assembly.when_wiring(|| drop(keep_open));
        });
        self.add_stage(StageDefinition { through, reads, ..stage })
    }

    /// Adds a stage that runs a [`Behavior`] of your own, which may borrow. What the behavior
    /// [holds](Behavior::held) uses the stage's [`capacity`](Self::capacity), which is 1024 unless
    /// you set it.
    ///
    /// ```
    /// use concrt_blocks::{Behavior, Emitter, Pipeline, scheduler::BoxError};
    ///
    /// /// Passes on only the records, and leaves the highest in its borrowed place.
    /// struct Records<'a>(&'a mut u32);
    ///
    /// impl Behavior for Records<'_> {
    ///     type In = u32;
    ///     type Out = u32;
    ///
    ///     fn on_message(&mut self, score: u32, out: &mut Emitter<'_, u32>) -> Result<(), BoxError> {
    ///         if score > *self.0 {
    ///             *self.0 = score;
    ///             out.emit(score);
    ///         }
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let mut best = 0;
    /// let records: Vec<_> = Pipeline::new([3, 1, 4]).custom(Records(&mut best)).collect()?;
    /// assert_eq!((records, best), (vec![3, 4], 4));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn custom<B: Behavior<In = T> + 'env>(self, behavior: B) -> Pipeline<'env, B::Out> {
        let properties = StageProperties { may_close_itself: true, ..StageProperties::FLAT_MAP };
        self.add_stage(StageDefinition::in_block("custom", properties, |settings| {
            settings.use_fixed_capacity();
            Operators::one(Custom(behavior))
        }))
    }
}

impl<I: Send + 'static> BlockBuilder<I> {
    /// Builds a chain of [`Pipeline`] stages as one block, which can be linked, sent to, closed and
    /// waited for.
    ///
    /// ```
    /// use concrt_blocks::{Batching, Block, BlockBuilder, Source, Target};
    ///
    /// let sums = BlockBuilder::new().name("sums").pipeline(|lines| {
    ///     let numbers = lines.filter_map(|line: &str| line.parse::<u8>().ok());
    ///     numbers.batch(Batching::new(2)).map(|pair| pair.iter().sum::<u8>())
    /// });
    /// ["1", "2", "many", "4"].into_iter().try_for_each(|line| sums.send(line))?;
    /// sums.close();
    /// sums.wait()?;
    /// assert_eq!((sums.receive()?, sums.receive()?), (3, 4));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// The builder's name, filter and capacity apply to a buffer at the block's entrance. The
    /// builder's scheduler, error policy and any capacity that was set are also the defaults for
    /// the stages. An error names the stage that failed, and the block's network shows each stage.
    ///
    /// Results that nobody takes can hold up the stages, as in a flat map, and with them
    /// [`wait`](crate::Block::wait). Once the block is closed and nobody can read it, a merge
    /// inside it takes no more from its other sources.
    #[track_caller]
    pub fn pipeline<O: Send + 'static>(
        self,
        stages: impl FnOnce(Pipeline<'static, I>) -> Pipeline<'static, O>,
    ) -> Transformer<I, O> {
        let (mut setup, defaults) = self.into_pipeline_parts();
        let mode = BackgroundMode::AsBlock { ties: std::mem::take(&mut setup.ties) };
        let (inlet, head) =
            buffer::build_entrance(Setup { when_unread: WhenUnread::Stop, ..setup });
        let properties = StageProperties {
            inputs: 0,
            is_entrance: true,
            may_go_quiet: true,
            may_charge: false,
            has_block: false,
            ..StageProperties::BASE
        };
        let first =
            StageDefinition::with_blocks("pipeline", properties, |mut settings, assembly| {
                // The messages in the entrance are already in flight, so a clean stop only closes
                // it.
                let stops = std::mem::take(&mut settings.early_stop.stops);
                let block = head.block().clone();
                assembly
                    .targets
                    .wake_when_set(stops, || Block::weak_waker(block.weak(), Block::close));
                assembly.add_entrance((head, Type::<I>::new().element()));
            });
        let pipeline = stages(Pipeline::with_source(first));
        let may_stop = pipeline.stages.iter().any(|stage| stage.properties.consumption.may_stop());
        let outlet = match launch(pipeline, defaults, mode, |outlet| outlet) {
            Ok((outlet, parts)) => {
                close_junctions_when_unread(inlet.block(), &parts);
                buffer::set_parts(inlet.block(), parts, may_stop);
                outlet
            }
            Err(cause) => {
                // The pipeline cannot run, so both ends of the block report the error.
                let entrance = inlet.block();
                let (_inlet, outlet) = buffer::build(Setup::part_of(entrance, "exit", 1));
                entrance.fail(Phase::Halted, cause.clone());
                outlet.block().fail(Phase::Halted, cause);
                outlet
            }
        };
        Transformer::from_ports((inlet, outlet))
    }
}

/// Spawns a task that waits until nobody can read the last of `parts`. The task then closes each
/// merge or zip among the parts, as soon as that has taken all that came from `entrance`.
///
/// Without this, a merge with an endless source would keep a pipeline running that has neither a
/// handle nor a link.
fn close_junctions_when_unread(entrance: &Arc<Block>, parts: &[Arc<Block>]) {
    let is_junction = |part: &Block| links(&part.inspect(1).inputs).any(|link| link.pulled);
    let earlier = std::iter::once(entrance).chain(parts).cloned();
    let junctions = earlier.zip(parts.iter().cloned()).filter(|(_, part)| is_junction(part));
    let junctions: Vec<_> = junctions.collect();
    if junctions.is_empty() {
        return;
    }
    let exit = parts.last().expect("a junction is a part").clone();

    let close = async move || -> Result<()> {
        wait_until(exit, Condition::Unread).await?;
        for (before, junction) in junctions {
            wait_for_end(before.clone()).await?;
            wait_until(before, Condition::Delivered(u64::MAX)).await?;
            junction.close();
        }
        Ok(())
    };
    // After a failure there is nothing to do, since the failure itself ends the junctions.
    entrance.spawner().spawn(async move { _ = close().await });
}
