//! The stages of an ordinary pipeline that have a state, with that state saved.

use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use concrt_blocks::Pipeline;
use concrt_blocks::scheduler::{BoxError, Result};

use super::format::{Label, Part, Role};
use super::operator::{InputState, keep, run_saved};
use super::setup::StagePart;
use super::types::Type;
use crate::encoding::{Data, Decoder, Encoder};
use crate::names::StageNames;
use crate::ops::by_key::{ByKey, KeyResults};
use crate::shelf::Shelf;
use crate::timed::{EventTime, sealed::Sealed};
use crate::timestamp::Timestamp;

/// Adds [`saved`](Self::saved) to every [`Pipeline`].
pub trait Save<'env, T>: Sealed {
    /// Has the job save the state of the stage that comes next under this `name`, which also
    /// becomes the name of that stage. In a pipeline that is no job, nothing is saved. The
    /// [module](super) has an example.
    fn saved(self, name: impl Into<String>) -> Saved<'env, T>;
}

impl<'env, T: Send + 'static> Save<'env, T> for Pipeline<'env, T> {
    fn saved(self, name: impl Into<String>) -> Saved<'env, T> {
        Saved { pipeline: self, name: name.into() }
    }
}

/// A pipeline whose next stage is saved, as [`Save::saved`] returns it.
///
/// The keyed stages differ from those of [`Pipeline`] in that all their results have one order,
/// which is that of the items. What they give at the end is in the order in which the keys got
/// their states. They give nothing more when the job is stopped by `until`. The keys are divided
/// among `width` lanes, and a slow call holds up the other keys of its lane.
#[derive(Debug)]
#[must_use = "a pipeline does nothing until it is run"]
pub struct Saved<'env, T> {
    pipeline: Pipeline<'env, T>,
    name: String,
}

impl<'env, T: Send + 'static> Saved<'env, T> {
    /// See [`Pipeline::enumerate`].
    pub fn enumerate(self) -> Pipeline<'env, (usize, T)> {
        let label = Label::new(Role::State, &self.name, "count", &[]);
        let state = Arc::new(Count { label, next: AtomicUsize::new(0) });
        keep(self.pipeline, state.clone())
            .try_map(move |item| {
                let index = state.next.load(Relaxed);
                let next =
                    index.checked_add(1).ok_or("it has had more items than a `usize` can count")?;
                state.next.store(next, Relaxed);
                Ok((index, item))
            })
            .name(self.name)
    }

    /// See [`Pipeline::map_by_key`].
    #[track_caller]
    pub fn map_by_key<K: Data + Hash + Eq, S: Data, U: Send + 'static>(
        self,
        width: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        f: impl Fn(&mut Option<S>, T) -> Result<U, BoxError> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        self.process_by_key(
            width,
            key,
            move |_, state, item, out| f(state, item).map(|result| out.emit(result)),
            |_, _, _| Ok(()),
        )
    }

    /// See [`Pipeline::fold_by_key`]. For periods, use a [`window`](super::SavedTimed::window).
    #[track_caller]
    pub fn fold_by_key<K: Data + Hash + Eq, S: Data>(
        self,
        width: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        init: impl Fn() -> S + Send + Sync + 'env,
        fold: impl Fn(&mut S, T) + Send + Sync + 'env,
    ) -> Pipeline<'env, (K, S)> {
        self.process_by_key(
            width,
            key,
            move |_, state, item, _| {
                fold(state.get_or_insert_with(&init), item);
                Ok(())
            },
            |key, state, out| {
                out.emit((key, state));
                Ok(())
            },
        )
    }

    /// See [`Pipeline::process_by_key`].
    #[track_caller]
    pub fn process_by_key<K: Data + Hash + Eq, S: Data, U: Send + 'static>(
        self,
        width: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        each: impl Fn(&K, &mut Option<S>, T, &mut KeyResults<'_, U>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'env,
        finish: impl Fn(K, S, &mut KeyResults<'_, U>) -> Result<(), BoxError> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        let names = &StageNames::new("by_key");
        let label = Label::new(Role::State, self.name, "keys", &[Type::of::<K>(), Type::of::<S>()]);
        // With one time for all items, an operator takes them in the order of their arrival.
        let timed = self.pipeline.event_time(|_| Timestamp::from_nanos(0), Duration::ZERO);
        let mut timed = timed.name(names.of_part("input"));
        timed.sources[0].has_times = false;
        let input = (label, InputState::of(&timed), timed.into_input(names));
        run_saved(input, width, key, ByKey { each, finish, types: PhantomData }, names)
    }

    /// See [`Pipeline::fold`]. After a stop by `until`, this returns the value so far. A job that
    /// has finished returns its value again.
    ///
    /// # Errors
    /// Those of [`Pipeline::for_each`].
    #[track_caller]
    pub fn fold<S: Data>(self, init: S, mut f: impl FnMut(S, T) -> S) -> Result<S> {
        let label = Label::new(Role::State, self.name, "value", &[Type::of::<S>()]);
        let total = Shelf::new(init);
        let pipeline = keep(self.pipeline, Arc::new(Total { label, total: total.clone() }));
        pipeline.for_each(|item| total.put(f(total.take(), item)))?;
        Ok(total.take())
    }
}

struct Count {
    label: Label,
    next: AtomicUsize,
}

impl Part for Count {
    fn label(&self) -> &Label {
        &self.label
    }

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        out.put(&self.next.load(Relaxed))
    }
}

impl StagePart for Count {
    fn restore(&self, data: &mut Decoder<'_>) -> Result<(), BoxError> {
        data.take().map(|next| self.next.store(next, Relaxed))
    }
}

struct Total<S> {
    label: Label,
    total: Shelf<S>,
}

impl<S: Data> Part for Total<S> {
    fn label(&self) -> &Label {
        &self.label
    }

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        self.total.with(|total| out.put(total))
    }
}

impl<S: Data> StagePart for Total<S> {
    fn restore(&self, data: &mut Decoder<'_>) -> Result<(), BoxError> {
        data.take().map(|saved| self.total.with(|total| *total = saved))
    }
}
