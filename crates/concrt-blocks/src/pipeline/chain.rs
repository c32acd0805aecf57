//! The [`Pipeline`] type, and the helpers with which its methods add and modify stages.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::ScheduleGroup;

use super::adaptive::MovePolicy;
use super::options::{StageOptions, StageProperties};
use super::stage::StageDefinition;
use crate::stage::{Operator, Operators};

/// A chain of stages, written like an iterator. The stages run at the same time, on the scheduler's
/// workers.
///
/// Nothing runs until you call one of the methods in the last row of the table. The stages then run
/// on the current scheduler, unless [`on`](Self::on) names another.
///
/// | | |
/// |---|---|
/// | sources | [`new`](Self::new), [`try_new`](Self::try_new), [`lines`](Self::lines), [`byte_lines`](Self::byte_lines), [`expand`](Self::expand), [`from_source`](Self::from_source), `from_stream`, [`merge`](Self::merge), [`zip`](Self::zip), [`interleave`](Self::interleave) |
/// | one result | [`map`](Self::map), [`par_map`](Self::par_map), [`map_async`](Self::map_async), [`map_local`](Self::map_local), [`map_by_key`](Self::map_by_key), [`enumerate`](Self::enumerate), [`inspect`](Self::inspect) |
/// | at most one | [`filter`](Self::filter), [`filter_map`](Self::filter_map), [`par_filter_map`](Self::par_filter_map), [`on_error`](Self::on_error) |
/// | any number | [`flat_map`](Self::flat_map), [`par_flat_map`](Self::par_flat_map), [`process_by_key`](Self::process_by_key), [`custom`](Self::custom) |
/// | gathering | [`batch`](Self::batch), [`batch_by_key`](Self::batch_by_key), [`fold_by_key`](Self::fold_by_key) |
/// | rates | [`throttle`](Self::throttle), [`debounce`](Self::debounce), [`keep_latest`](Self::keep_latest) |
/// | stopping | [`take`](Self::take), [`take_while`](Self::take_while), [`until`](Self::until) |
/// | other blocks | [`through`](Self::through), [`tee`](Self::tee), [`divert_errors`](Self::divert_errors) |
/// | options | [`name`](Self::name), [`capacity`](Self::capacity), [`gauge`](Self::gauge), [`unordered`](Self::unordered), [`skip_errors`](Self::skip_errors), [`expire_after`](Self::expire_after), [`with_network`](Self::with_network), [`finally`](Self::finally), [`hook`](Self::hook) |
/// | self-tuning | [`adaptive`](Self::adaptive), [`blocking`](Self::blocking), [`auto_width`](Self::auto_width), [`charge`](Self::charge) |
/// | running | [`for_each`](Self::for_each), [`collect`](Self::collect), [`fold`](Self::fold), [`par_fold`](Self::par_fold), [`consume`](Self::consume), [`fork`](Self::fork), [`partition`](Self::partition), [`send_to`](Self::send_to), [`start`](Self::start), [`collect_async`](Self::collect_async), [`for_each_async`](Self::for_each_async), [`send_to_async`](Self::send_to_async) |
///
/// ```
/// use concrt_blocks::Pipeline;
///
/// let unit = String::from("px"); // Stages may borrow.
/// let mut sizes = Vec::new();
/// Pipeline::new(1..=3)
///     .par_map(2, |n: u32| n * n)
///     .map(|area| format!("{area}{unit}"))
///     .for_each(|size| sizes.push(size))?;
/// assert_eq!(sizes, ["1px", "4px", "9px"]);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
///
/// # What does not compile
///
/// A pipeline that borrows cannot run in the background:
///
/// ```compile_fail,E0373
/// fn started() -> concrt_blocks::Receiver<u32> {
///     let step = 1;
///     concrt_blocks::Pipeline::new(0..9).map(|n| n + step).start()
/// }
/// ```
///
/// Messages cannot borrow:
///
/// ```compile_fail,E0597
/// let text = String::from("a b");
/// concrt_blocks::Pipeline::new(text.split(' ')).for_each(|_| {}).unwrap();
/// ```
///
/// A pipeline's type is exactly that of its last stage's results, with no subtyping:
///
/// ```compile_fail
/// use concrt_blocks::Pipeline;
///
/// let general: Pipeline<for<'a> fn(&'a u8)> = Pipeline::new([(|_| {}) as fn(&u8)]);
/// let special: Pipeline<fn(&'static u8)> = general;
/// ```
///
/// Stages cannot race with each other or with the caller:
///
/// ```compile_fail,E0499
/// let mut count = 0;
/// concrt_blocks::Pipeline::new(0..9).map(|_| count += 1).for_each(|()| count += 1).unwrap();
/// ```
#[must_use = "a pipeline does nothing until it is run"]
pub struct Pipeline<'env, T> {
    /// Never empty.
    pub(super) stages: Vec<StageDefinition<'env>>,
    /// Set by `on`.
    pub(super) group: Option<ScheduleGroup>,
    /// Set if the pipeline is adaptive.
    pub(super) move_policy: Option<MovePolicy>,
    /// Invariant, because a stage checks the exact type of its input's messages at run time.
    pub(super) output: PhantomData<fn(T) -> T>,
}

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    pub(super) fn with_source(source: StageDefinition<'env>) -> Self {
        Self { stages: vec![source], group: None, move_policy: None, output: PhantomData }
    }

    pub(super) fn last_stage(&mut self) -> &mut StageDefinition<'env> {
        self.stages.last_mut().expect("a pipeline has a source")
    }

    /// Adds `stage`, whose results must have the type `U`.
    pub(super) fn add_stage<U>(mut self, stage: StageDefinition<'env>) -> Pipeline<'env, U> {
        self.stages.push(stage);
        self.with_output_type()
    }

    pub(super) fn with_output_type<U>(self) -> Pipeline<'env, U> {
        let Self { stages, group, move_policy, .. } = self;
        Pipeline { stages, group, move_policy, output: PhantomData }
    }

    /// Adds a stage that runs one `operator`.
    #[track_caller]
    pub(super) fn add_serial<U: Send + 'static>(
        self,
        kind: &'static str,
        properties: StageProperties,
        operator: impl Operator<In = T, Out = U> + Send + 'env,
    ) -> Pipeline<'env, U> {
        self.add_stage(StageDefinition::with_operators(kind, properties, Operators::one(operator)))
    }

    /// Adds a stage with up to `width` lanes. `make_operator` makes each lane's operator around the
    /// shared function `f`.
    #[track_caller]
    pub(super) fn add_parallel<F: Send + Sync + 'env, P>(
        self,
        kind: &'static str,
        properties: StageProperties,
        width: usize,
        f: F,
        make_operator: impl Fn(Arc<F>) -> P + Send + 'env,
    ) -> Pipeline<'env, P::Out>
    where
        P: Operator<In = T> + Send + 'env,
    {
        let f = Arc::new(f);
        let operators = Operators::each(move || make_operator(f.clone()));
        let stage = StageDefinition::with_operators(kind, properties.with_width(width), operators);
        self.add_stage(stage)
    }

    /// Calls `apply` on the options of the last stage, if the option `applies_to` that stage.
    /// Otherwise the run will fail with an error that has `option_name`.
    pub(super) fn set_option(
        mut self,
        option_name: &'static str,
        applies_to: fn(&StageDefinition<'_>) -> bool,
        apply: impl FnOnce(&mut StageOptions),
    ) -> Self {
        let stage = self.last_stage();
        if applies_to(stage) {
            apply(&mut stage.options);
        } else {
            stage.options.invalid_option.get_or_insert(option_name);
        }
        self
    }
}

impl<T> fmt::Debug for Pipeline<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("stages", &self.stages.len()).finish_non_exhaustive()
    }
}
