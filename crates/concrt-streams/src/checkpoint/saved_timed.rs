//! The operators of timed events, with a state that is saved.

use std::hash::Hash;
use std::marker::PhantomData;
use std::time::Duration;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{OneOf, Pipeline};

use super::format::{Label, Role};
use super::operator::{InputState, run_saved};
use super::types::Type;
use crate::encoding::Data;
use crate::input::Input;
use crate::names::StageNames;
use crate::ops::{
    Functions, Join, Joined, KeyContext, Lookup, Process, Sessions, Shape, Sliding, Sorted,
    Tumbling, Window, Windowed,
};
use crate::timed::{Timed, either};
use crate::timestamp::Span;

impl<'env, T: Data> Timed<'env, T> {
    /// Has the job save the state of the operator that comes next under this `name`, which also
    /// becomes the name of its stage. In a pipeline that is no job, nothing is saved. Needs the
    /// feature `checkpoint`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::checkpoint::Job;
    /// use concrt_streams::{EventTime, Timestamp, Window};
    /// # let folder = tempfile::tempdir()?;
    /// # std::env::set_current_dir(&folder)?;
    /// # std::fs::write("seconds.txt", "1\n2\n61\n")?;
    ///
    /// let job = Job::open("count.job")?;
    /// let mut output = job.file("counts.txt")?;
    /// let minutes = Window::tumbling(Duration::from_secs(60));
    /// job.lines("seconds.txt")?
    ///     .try_par_map(2, |line| Ok(line.parse()?))
    ///     .event_time(|&seconds| Timestamp::from_secs(seconds), Duration::ZERO)
    ///     .saved("counts")
    ///     .window(2, minutes, |_| (), || 0, |n, _| *n += 1, |n, other| *n += other)
    ///     .try_for_each(|count| Ok(writeln!(output, "{}", count.value)?))?;
    /// assert_eq!(std::fs::read_to_string("counts.txt")?, "2\n1\n");
    /// # Ok::<(), concrt_streams::blocks::scheduler::BoxError>(())
    /// ```
    pub fn saved(self, name: impl Into<String>) -> SavedTimed<'env, T> {
        SavedTimed { timed: self, name: name.into() }
    }
}

/// Timed events whose operator is saved, as [`Timed::saved`] returns them. Each method is that of
/// [`Timed`], for types that are [`Data`].
#[derive(Debug)]
#[must_use = "events are not read until an operator is added and its pipeline is run"]
pub struct SavedTimed<'env, T> {
    timed: Timed<'env, T>,
    name: String,
}

impl<'env, T: Data> SavedTimed<'env, T> {
    /// See [`Timed::window`].
    #[track_caller]
    pub fn window<K: Data + Hash + Eq + Clone, S: Data + Clone>(
        self,
        width: usize,
        window: Window,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        init: impl Fn() -> S + Send + Sync + 'env,
        fold: impl Fn(&mut S, T) + Send + Sync + 'env,
        merge: impl Fn(&mut S, S) + Send + Sync + 'env,
    ) -> Pipeline<'env, Windowed<K, S>> {
        let names = &StageNames::new("window");
        let mut types = vec![Type::of::<K>(), Type::of::<S>()];
        // Events are saved only while they wait in a merge.
        types.extend((self.timed.sources.len() > 1).then(Type::of::<T>));
        let input = |kind, spans: &[u64]| self.into_input(kind, spans, &types, names);
        let functions = Functions((init, fold, merge), PhantomData);
        match window.0 {
            Shape::Fixed(grid) if grid.is_tumbling() => {
                let input = input("tumbling", &[grid.length, grid.offset].map(i64::unsigned_abs));
                run_saved(input, width, key, Tumbling(grid, functions), names)
            }
            Shape::Fixed(grid) => {
                let spans = [grid.length, grid.step, grid.offset].map(i64::unsigned_abs);
                run_saved(input("sliding", &spans), width, key, Sliding(grid, functions), names)
            }
            Shape::Sessions { gap } => {
                run_saved(input("sessions", &[gap.0]), width, key, Sessions(gap, functions), names)
            }
        }
    }

    /// See [`Timed::sorted`].
    #[track_caller]
    pub fn sorted(self) -> Pipeline<'env, T> {
        let names = &StageNames::new("sorted");
        let input = self.into_input("sorted", &[], &[Type::of::<T>()], names);
        run_saved(input, 1, |_| (), Sorted(PhantomData), names)
    }

    /// See [`Timed::process_by_key`].
    #[track_caller]
    pub fn process_by_key<K: Data + Hash + Eq, S: Data, U: Send + 'static>(
        self,
        width: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        on_event: impl Fn(&K, &mut Option<S>, T, &mut KeyContext<'_, U>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'env,
        on_timer: impl Fn(&K, &mut Option<S>, &mut KeyContext<'_, U>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'env,
    ) -> Pipeline<'env, U> {
        let names = &StageNames::new("process_by_key");
        let types = [Type::of::<K>(), Type::of::<S>(), Type::of::<T>()];
        let process = Process { on_event, on_timer, types: PhantomData };
        run_saved(self.into_input("timers", &[], &types, names), width, key, process, names)
    }

    /// See [`Timed::join`].
    #[track_caller]
    pub fn join<U: Data + Clone, K: Data + Hash + Eq>(
        self,
        other: Timed<'env, U>,
        within: Duration,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        other_key: impl Fn(&U) -> K + Send + Sync + 'env,
    ) -> Pipeline<'env, Joined<T, U>>
    where
        T: Clone,
    {
        let (names, within) = (&StageNames::new("join"), Span::from(within));
        let input = self.into_input_with::<U, K>(other, "join", &[within.0], names);
        run_saved(input, 1, either(key, other_key), Join { within, types: PhantomData }, names)
    }

    /// See [`Timed::lookup`].
    #[track_caller]
    pub fn lookup<V: Data + Clone, K: Data + Hash + Eq>(
        self,
        values: Timed<'env, V>,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        value_key: impl Fn(&V) -> K + Send + Sync + 'env,
    ) -> Pipeline<'env, (T, Option<V>)> {
        let names = &StageNames::new("lookup");
        let input = self.into_input_with::<V, K>(values, "lookup", &[], names);
        run_saved(input, 1, either(key, value_key), Lookup(PhantomData), names)
    }

    fn label(&self, kind: &str, spans: &[u64], types: &[Type]) -> Label {
        Label::new(Role::State, &self.name, kind, types).with_spans(spans)
    }

    fn into_input(
        self,
        kind: &str,
        spans: &[u64],
        types: &[Type],
        names: &StageNames,
    ) -> (Label, InputState, Input<'env, T>) {
        let state = InputState::of(&self.timed).with_sides(&self.timed, false);
        (self.label(kind, spans, types), state, self.timed.into_input(names))
    }

    fn into_input_with<U: Data, K: Data>(
        self,
        other: Timed<'env, U>,
        kind: &str,
        spans: &[u64],
        names: &StageNames,
    ) -> (Label, InputState, Input<'env, OneOf<T, U>>) {
        let label = self.label(kind, spans, &[Type::of::<K>(), Type::of::<T>(), Type::of::<U>()]);
        (label, InputState::of_both(&self.timed, &other), self.timed.into_input_with(other, names))
    }
}
