//! Receiving from several sources at once.

use std::fmt;
use std::iter::repeat;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::activity::WaitKind;
use concrt_scheduler::internal::waits::{OnRecord, Operation, wait_for};
use concrt_scheduler::{Error, Result, Wait};

use super::source::Source;
use crate::block::{Attempt, Condition, Watch};
use crate::chunk::Type;
use crate::hold::select::{
    Combine, Label, OneOf, SetMember, SourceSet, WatchedSources, take_one, take_several,
};
use crate::observe::network::explain_all;

/// Several sources: a tuple of 2 to 8, an array, or a reference to a slice or `Vec`.
///
/// | sources | `Any` | `All` |
/// |---|---|---|
/// | `(S1, .., Sn)` | `OneOf<T1, .., Tn>` | `(T1, .., Tn)` |
/// | `[S; N]` | `(usize, T)` | `[T; N]` |
/// | `&[S]`, `&Vec<S>` | `(usize, T)` | `Vec<T>` |
///
/// See [`receive_any`] and [`receive_all`] for examples.
pub trait Sources: Sealed {
    /// A message from one of the sources, labeled with the source that it came from.
    type Any: Send + 'static;
    /// One message from each source.
    type All: Send + 'static;

    #[doc(hidden)]
    fn set(&self) -> AnySources;
}

/// Keeps other crates from implementing [`Sources`].
pub trait Sealed {}

/// The sources without their types. The wrapper keeps the engine's type out of the public API.
pub struct AnySources(pub(super) SourceSet);

impl fmt::Debug for AnySources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AnySources")
    }
}

fn member<S: Source>(source: &S) -> SetMember {
    SetMember::new(source.outlet().any.clone(), source.keep_open())
}

/// Returns the set for sources that all have the same type.
fn uniform_set<S: Source>(sources: &[S], combine: Combine) -> AnySources {
    let label: Label =
        |index, reserved, into| into.push(Type::new(), (index, take_one::<S::Out>(reserved)));
    AnySources(SourceSet { members: sources.iter().map(member).collect(), label, combine })
}

/// Implements [`Sources`] for tuples. Each `$S` names both a type parameter and a variant of
/// [`OneOf`].
macro_rules! tuples {
    ($(($($index:tt $S:ident),+))+) => {$(
        impl<$($S: Source),+> Sealed for ($($S,)+) {}

        impl<$($S: Source),+> Sources for ($($S,)+) {
            type Any = OneOf<$($S::Out),+>;
            type All = ($($S::Out,)+);

            fn set(&self) -> AnySources {
                let label: Label = |index, reserved, into| {
                    let labeled: Self::Any = match index {
                        $($index => OneOf::$S(take_one(reserved)),)+
                        _ => unreachable!("the index is a source's"),
                    };
                    into.push(Type::new(), labeled);
                };
                let combine: Combine = |sources, count, into| {
                    let mut next = ($(take_several::<$S::Out>(&mut sources[$index], count),)+);
                    for _ in 0..count {
                        into.push(Type::new(), ($(next.$index(),)+));
                    }
                };
                AnySources(SourceSet { members: vec![$(member(&self.$index)),+], label, combine })
            }
        }
    )+};
}

tuples! {
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}

impl<S: Source, const N: usize> Sealed for [S; N] {}

impl<S: Source, const N: usize> Sources for [S; N] {
    type Any = (usize, S::Out);
    type All = [S::Out; N];

    fn set(&self) -> AnySources {
        let combine: Combine = |sources, count, into| {
            for _ in 0..count {
                let all: Self::All = std::array::from_fn(|index| take_one(&mut *sources[index]));
                into.push(Type::new(), all);
            }
        };
        uniform_set(self, combine)
    }
}

macro_rules! slices {
    ($($type:ty),+) => {$(
        impl<S: Source> Sealed for $type {}

        impl<S: Source> Sources for $type {
            type Any = (usize, S::Out);
            type All = Vec<S::Out>;

            fn set(&self) -> AnySources {
                uniform_set(self, |sources, count, into| {
                    for _ in 0..count {
                        let all: Self::All =
                            sources.iter_mut().map(|source| take_one(&mut **source)).collect();
                        into.push(Type::new(), all);
                    }
                })
            }
        }
    )+};
}

slices!(&[S], &Vec<S>);

/// Waits for a message from any of `sources`, and takes only that message. If several sources have
/// one, the first of them wins.
///
/// ```
/// use concrt_blocks::{OneOf, Target, UnboundedBuffer, receive_any};
///
/// let (numbers, words) = (UnboundedBuffer::<u8>::new(), UnboundedBuffer::new());
/// words.send("seven")?;
/// match receive_any((&numbers, &words))? {
///     OneOf::A(number) => unreachable!("nobody sent {number}"),
///     OneOf::B(word) => assert_eq!(word, "seven"),
/// }
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
///
/// # Errors
/// - `Closed` once all sources have ended.
/// - The failure of any source.
/// - `InvalidState` if `sources` is empty or has the same source twice.
/// - The other errors of [`Source::receive`].
#[doc(alias = "select")]
pub fn receive_any<S: Sources>(sources: S) -> Result<S::Any> {
    receive_any_async(sources).block()
}

/// The future form of [`receive_any`]. Dropping the future loses no message.
///
/// A message wakes only one of the receivers that wait for it. So poll the future when it is woken,
/// or else drop it.
pub fn receive_any_async<'a, S: Sources + 'a>(sources: S) -> Wait<'a, S::Any> {
    let sources = WatchedSources::new(sources.set().0, Condition::Message);
    wait_for(ReceiveFromSet {
        sources,
        needs_all: false,
        missing: None,
        record: OnRecord::default(),
        result: PhantomData,
    })
}

/// Waits until each of `sources` has a message, and then takes one from each at once.
///
/// ```
/// use concrt_blocks::{Target, UnboundedBuffer, receive_all};
///
/// let forks = [UnboundedBuffer::new(), UnboundedBuffer::new()];
/// forks[0].send("left")?;
/// forks[1].send("right")?;
/// assert_eq!(receive_all(forks.each_ref())?, ["left", "right"]);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
///
/// # Errors
/// - `Closed` once any source has ended.
/// - The failure of any source.
/// - `InvalidState` if `sources` is empty or has the same source twice.
/// - The other errors of [`Source::receive`].
pub fn receive_all<S: Sources>(sources: S) -> Result<S::All> {
    receive_all_async(sources).block()
}

/// The future form of [`receive_all`]. Like [`receive_any_async`], it loses no message when it is
/// dropped, and must be polled or dropped when it is woken.
pub fn receive_all_async<'a, S: Sources + 'a>(sources: S) -> Wait<'a, S::All> {
    let sources = WatchedSources::new(sources.set().0, Condition::End);
    wait_for(ReceiveFromSet {
        sources,
        needs_all: true,
        missing: None,
        record: OnRecord::default(),
        result: PhantomData,
    })
}

/// The wait of [`receive_any`] and [`receive_all`].
///
/// This operation waits like an ordinary receiver, so a message wakes only one of many waiters. A
/// wait for any message is queued at every source. A wait for all is queued at one source that has
/// no message, and watches the others only for their end.
struct ReceiveFromSet<T> {
    /// The error is that of an invalid set of sources.
    sources: Result<WatchedSources>,
    needs_all: bool,
    /// In a wait for all: the wait at the source that had no message in the latest attempt.
    missing: Option<Watch>,
    record: OnRecord,
    result: PhantomData<fn() -> T>,
}

impl<T: Send + 'static> ReceiveFromSet<T> {
    fn try_take(&mut self) -> Attempt<T> {
        let reserved = match &mut self.sources {
            Ok(sources) if self.needs_all => sources.reserve_all(),
            Ok(sources) => sources.reserve_any(),
            Err(error) => Attempt::Ended(error.clone()),
        };
        reserved.map(|mut reserved| take_one(&mut *reserved))
    }
}

impl<T: Send + 'static> Operation for ReceiveFromSet<T> {
    type Output = T;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<T>> {
        // The waker is registered before the last attempt, so that no message can come unnoticed in
        // between. If that attempt lacks a different source, the registration is repeated.
        let mut is_registered = false;
        loop {
            let poll = self.try_take().into_poll();
            let (Poll::Pending, Ok(sources)) = (&poll, &mut self.sources) else { return poll };
            let awaits_missing = |watch: &Watch| Arc::ptr_eq(&watch.block, sources.missing());
            if self.needs_all && !self.missing.as_ref().is_some_and(awaits_missing) {
                self.missing = Some(Watch::new(sources.missing().clone(), Condition::Message));
            } else if is_registered {
                self.record.note_kind(WaitKind::Receive);
                return Poll::Pending;
            }
            sources.renew(repeat(waker));
            if let Some(watch) = &mut self.missing {
                watch.renew(waker);
            }
            is_registered = true;
        }
    }

    fn last_try(&mut self) -> Poll<Option<Result<T>>> {
        self.try_take().into_last_try()
    }

    fn describe(&self) -> Option<String> {
        let names: Vec<_> =
            self.sources.as_ref().ok()?.blocks().map(|block| block.name()).collect();
        Some(format!("to receive from {} of {names:?}", if self.needs_all { "all" } else { "any" }))
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn explain(&self, error: Error) -> Error {
        explain_all(error, self.sources.iter().flat_map(WatchedSources::blocks).cloned())
    }
}
