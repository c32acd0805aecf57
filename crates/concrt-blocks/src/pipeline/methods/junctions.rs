//! The stages that combine two pipelines into one.

use crate::block::AnyOutlet;
use crate::chunk::Type;
use crate::hold::select::interleave::{self, NextSide, Steer};
use crate::hold::select::{Combine, OneOf, merge, take_one, take_several, zip};
use crate::observe::network::Downstream;
use crate::pipeline::assembly::{Assembly, UpstreamInfo};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::options::{Consumption, StageProperties};
use crate::pipeline::stage::StageDefinition;

const JUNCTION: StageProperties = StageProperties {
    inputs: 2,
    consumption: Consumption::Zip,
    may_charge: false,
    ..StageProperties::PASS_THROUGH
};

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Combines the results of both pipelines as they come, alternating while both have some. Each
    /// side keeps its own order.
    ///
    /// The merge ends when both sides have ended. It fails as soon as it reaches the failure of
    /// either side. Merges that directly follow each other become one stage, which takes from all
    /// their sides in turn.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let mut all: Vec<_> = Pipeline::new([1, 3]).merge(Pipeline::new([2, 4])).collect()?;
    /// all.sort();
    /// assert_eq!(all, [1, 2, 3, 4]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "select")]
    pub fn merge(mut self, mut other: Pipeline<'env, T>) -> Self {
        // A side that ends in a merge loses that stage, and its sides become sides of this one.
        let earlier = [&mut self, &mut other].map(|side| {
            side.stages.pop_if(|last| last.properties.consumption == Consumption::Merge)
        });
        let inputs = earlier
            .iter()
            .map(|merge| merge.as_ref().map_or(1, |merge| merge.properties.inputs))
            .sum();
        let properties = StageProperties { inputs, consumption: Consumption::Merge, ..JUNCTION };
        let mut stage =
            StageDefinition::with_blocks("merge", properties, move |settings, assembly| {
                // The assembly is a stack, so the sides come from the last to the first.
                let mut sides = Vec::with_capacity(inputs);
                for _ in 0..inputs {
                    if settings.grants_credits {
                        assembly.add_side_gate();
                    }
                    sides.push(assembly.take_side());
                }
                let (outlets, upstreams) = sides.into_iter().rev().unzip();
                let element = Type::<T>::new().element();
                let merged = merge::build(
                    assembly.setup(&settings, [element; 2]),
                    outlets,
                    settings.spec.limit,
                );
                assembly.add_junction((merged, element), upstreams);
            });
        for mut earlier in earlier.into_iter().flatten() {
            stage.network_callbacks.append(&mut earlier.network_callbacks);
            stage.finalizers.append(&mut earlier.finalizers);
            stage.hooks.append(&mut earlier.hooks);
            stage.options.absorb(earlier.options);
        }
        self.append_stages_of(other).add_stage(stage)
    }

    /// Pairs the results of both pipelines, in order. The zip ends when either side ends, and then
    /// stops the other side as [`take`](Self::take) does.
    ///
    /// If one side fails at the very position where the other ends, the failure is not reported.
    /// The zip waits to find that out only if the other side's sources are all iterators, since a
    /// block or a stream may stay quiet forever.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let numbered: Vec<_> = Pipeline::new(1u64..).zip(Pipeline::new(["a", "b"])).collect()?;
    /// assert_eq!(numbered, [(1, "a"), (2, "b")]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn zip<U: Send + 'static>(self, other: Pipeline<'env, U>) -> Pipeline<'env, (T, U)> {
        let sides = [&self.stages, &other.stages];
        let sending_side = (0..2).find(|&side| sends_to(sides[side], sides[1 - side]));
        let properties = StageProperties { sending_side, ..JUNCTION };
        let stage = StageDefinition::with_blocks("zip", properties, |settings, assembly| {
            let (sides, upstreams) = take_both_sides(assembly);
            let may_go_quiet = upstreams.each_ref().map(|upstream| upstream.may_go_quiet);
            let pair: Combine = |sides, count, into| {
                let mut left = take_several::<T>(&mut sides[0], count);
                let mut right = take_several::<U>(&mut sides[1], count);
                for _ in 0..count {
                    into.push(Type::new(), (left(), right()));
                }
            };
            let element = Type::<(T, U)>::new().element();
            let setup = assembly.setup(&settings, [element; 2]);
            let pairs = zip::build(setup, sides, may_go_quiet, pair, settings.spec.limit);
            assembly.add_junction((pairs, element), upstreams.into());
        });
        self.append_stages_of(other).add_stage(stage)
    }

    /// Combines both pipelines in an order that `f` chooses. `f` turns each message into a result,
    /// and says which side to take the next message from. The first comes from this pipeline.
    ///
    /// ```
    /// use concrt_blocks::{NextSide, OneOf, Pipeline};
    ///
    /// // Each heading says how many of the rows follow it.
    /// let mut rows_left = 0;
    /// let report = Pipeline::new([2, 1]).interleave(Pipeline::new(["a", "b", "c"]), move |next| {
    ///     let line;
    ///     (line, rows_left) = match next {
    ///         OneOf::A(count) => (format!("{count}:"), count),
    ///         OneOf::B(row) => (String::from(row), rows_left - 1),
    ///     };
    ///     (line, if rows_left > 0 { NextSide::Right } else { NextSide::Left })
    /// });
    /// assert_eq!(report.collect::<Vec<_>>()?, ["2:", "a", "b", "1:", "c"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// The side that is not named waits, and so does its failure. The stage ends when both sides
    /// have ended. `f` cannot borrow, and should not wait. It gets a message of the side that it
    /// has not named in three cases:
    ///
    /// - The named side has ended.
    /// - The named side has no message, and both sides come from one block, such as a broadcast.
    ///   Holding up one side would then stop the other for ever.
    /// - The named side is a block or a stream that has no message, and the other side has failed.
    #[track_caller]
    #[doc(alias = "select_with_strategy", alias = "merge_by")]
    pub fn interleave<U: Send + 'static, V: Send + 'static>(
        self,
        other: Pipeline<'env, U>,
        mut f: impl FnMut(OneOf<T, U>) -> (V, NextSide) + Send + 'static,
    ) -> Pipeline<'env, V> {
        let steer: Steer = Box::new(move |side, reserved, into| {
            let message =
                if side == 0 { OneOf::A(take_one(reserved)) } else { OneOf::B(take_one(reserved)) };
            let (result, next) = f(message);
            into.push(Type::new(), result);
            next
        });
        let properties = StageProperties { consumption: Consumption::Unknown, ..JUNCTION };
        let stage = StageDefinition::with_blocks("interleave", properties, |settings, assembly| {
            let (sides, upstreams) = take_both_sides(assembly);
            let element = Type::<V>::new().element();
            let setup = assembly.setup(&settings, [element; 2]);
            let may_go_quiet = upstreams.each_ref().map(|upstream| upstream.may_go_quiet);
            let results = interleave::build(setup, sides, may_go_quiet, steer, settings.spec.limit);
            assembly.add_junction((results, element), upstreams.into());
        });
        self.append_stages_of(other).add_stage(stage)
    }

    /// Appends the stages of `other`, as the second side of a junction. Those stages keep the group
    /// that `other` was given.
    fn append_stages_of<U>(mut self, mut other: Pipeline<'env, U>) -> Pipeline<'env, ()> {
        for stage in &mut other.stages {
            stage.options.group = stage.options.group.take().or_else(|| other.group.clone());
        }
        self.stages.append(&mut other.stages);
        self.with_output_type()
    }
}

/// Takes the two sides of a junction that may wait for one of them.
fn take_both_sides(assembly: &mut Assembly<'_, '_>) -> ([AnyOutlet; 2], [UpstreamInfo; 2]) {
    let (right, right_upstream) = assembly.take_side();
    let (left, left_upstream) = assembly.take_side();
    // One side may have to get far ahead before the other produces anything.
    left.block().allow_results_to_wait();
    right.block().allow_results_to_wait();
    ([left, right], [left_upstream, right_upstream])
}

/// Whether one of `senders` sends to a block that one of `readers` reads, directly or through
/// links.
fn sends_to(senders: &[StageDefinition<'_>], readers: &[StageDefinition<'_>]) -> bool {
    senders.iter().flat_map(|stage| &stage.target_inputs).any(|input| {
        let downstream = Downstream::new();
        downstream.add(input.target(), None);
        let mut read_blocks = readers.iter().filter_map(|stage| stage.reads.as_ref());
        read_blocks.any(|block| downstream.contains(block))
    })
}
