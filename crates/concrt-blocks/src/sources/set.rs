//! The part of receiving from several sources that depends on their types.

use std::fmt;
use std::sync::Arc;

use super::{OneOf, Sources};
use crate::endpoint::KeepOpen;
use crate::engine::{Attempt, Node, Reservation, Reserved};
use crate::kinds::join::Adapter;
use crate::{Outlet, Source};

pub trait Sealed {}

/// A [`Set`] that is out of users' reach.
pub struct Hidden<Any, All>(pub(super) Box<dyn Set<Any, All>>);

impl<Any, All> fmt::Debug for Hidden<Any, All> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hidden")
    }
}

pub(super) trait Set<Any, All>: Send {
    fn nodes(&self) -> Vec<Arc<dyn Node>>;

    fn peek(&self, index: usize) -> Attempt<()>;

    fn reserve_one(&self, index: usize) -> Attempt<Reservation<Any>>;

    /// Reserves the sources in the given order, or none.
    fn reserve(&self, order: &[usize]) -> Attempt<Reservation<All>>;

    fn adapted(&self, adapter: &Adapter<'_>) -> Hidden<Any, All>;
}

struct Member<T> {
    outlet: Outlet<T>,
    _open: KeepOpen,
}

impl<T: Send + 'static> Member<T> {
    fn of(source: &impl Source<Out = T>) -> Self {
        Self { outlet: source.outlet().clone(), _open: source.keep_open() }
    }

    fn adapted(&self, index: usize, adapter: &Adapter<'_>) -> Self {
        Self::of(&adapter.adapt(index, &self.outlet))
    }

    fn reserve_as<U>(&self, label: impl Fn(T) -> U + 'static) -> Attempt<Reservation<U>> {
        self.outlet.reserve().map(|reserved| Box::new(Labelled(reserved, label)) as _)
    }

    fn reserve_into(&self, held: &mut Option<Reservation<T>>) -> Attempt<()> {
        self.outlet.reserve().map(|reserved| *held = Some(reserved))
    }
}

struct Labelled<T, F>(Reservation<T>, F);

impl<T, U, F: Fn(T) -> U> Reserved<U> for Labelled<T, F> {
    fn available(&self) -> usize {
        self.0.available()
    }

    fn take(&mut self) -> U {
        self.1(self.0.take())
    }
}

/// Calls `reserve` for each index, up to the first that gets nothing.
fn each(order: &[usize], mut reserve: impl FnMut(usize) -> Attempt<()>) -> Attempt<()> {
    order.iter().fold(Attempt::Got(()), |so_far, &index| so_far.and_then(|()| reserve(index)))
}

fn available<T>(held: &Option<Reservation<T>>) -> usize {
    held.as_ref().map_or(0, |reserved| reserved.available())
}

#[inline]
fn take<T>(held: &mut Option<Reservation<T>>) -> T {
    held.as_mut().expect("every source is reserved").take()
}

macro_rules! tuple {
    ($($index:tt $T:ident),+) => {
        impl<$($T: Source),+> Sealed for ($($T,)+) {}

        impl<$($T: Source),+> Sources for ($($T,)+) {
            type Any = OneOf<$($T::Out),+>;
            type All = ($($T::Out,)+);

            fn set(&self) -> Hidden<Self::Any, Self::All> {
                Hidden(Box::new(($(Member::of(&self.$index),)+)))
            }
        }

        impl<$($T: Send + 'static),+> Set<OneOf<$($T),+>, ($($T,)+)> for ($(Member<$T>,)+) {
            fn nodes(&self) -> Vec<Arc<dyn Node>> {
                vec![$(self.$index.outlet.port.node()),+]
            }

            fn peek(&self, index: usize) -> Attempt<()> {
                match index {
                    $($index => self.$index.outlet.peek(),)+
                    _ => unreachable!("the index is a source's"),
                }
            }

            fn reserve_one(&self, index: usize) -> Attempt<Reservation<OneOf<$($T),+>>> {
                match index {
                    $($index => self.$index.reserve_as(OneOf::$T),)+
                    _ => unreachable!("the index is a source's"),
                }
            }

            fn reserve(&self, order: &[usize]) -> Attempt<Reservation<($($T,)+)>> {
                let mut held: ($(Option<Reservation<$T>>,)+) = Default::default();
                let reserved = each(order, |index| match index {
                    $($index => self.$index.reserve_into(&mut held.$index),)+
                    _ => unreachable!("the index is a source's"),
                });
                reserved.map(|()| Box::new(held) as _)
            }

            fn adapted(&self, adapter: &Adapter<'_>) -> Hidden<OneOf<$($T),+>, ($($T,)+)> {
                Hidden(Box::new(($(self.$index.adapted($index, adapter),)+)))
            }
        }

        impl<$($T),+> Reserved<($($T,)+)> for ($(Option<Reservation<$T>>,)+) {
            fn available(&self) -> usize {
                usize::MAX$(.min(available(&self.$index)))+
            }

            #[inline]
            fn take(&mut self) -> ($($T,)+) {
                ($(take(&mut self.$index),)+)
            }
        }
    };
}

tuple!(0 A, 1 B);
tuple!(0 A, 1 B, 2 C);
tuple!(0 A, 1 B, 2 C, 3 D);
tuple!(0 A, 1 B, 2 C, 3 D, 4 E);
tuple!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F);
tuple!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G);
tuple!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H);

/// Takes one message from each reservation.
type Collect<T, All> = fn(&mut [Option<Reservation<T>>]) -> All;

/// Sources of one type.
struct List<T, All>(Vec<Member<T>>, Collect<T, All>);

struct Held<T, All>(Vec<Option<Reservation<T>>>, Collect<T, All>);

impl<T: Send + 'static, All: 'static> Set<(usize, T), All> for List<T, All> {
    fn nodes(&self) -> Vec<Arc<dyn Node>> {
        self.0.iter().map(|member| member.outlet.port.node()).collect()
    }

    fn peek(&self, index: usize) -> Attempt<()> {
        self.0[index].outlet.peek()
    }

    fn reserve_one(&self, index: usize) -> Attempt<Reservation<(usize, T)>> {
        self.0[index].reserve_as(move |message| (index, message))
    }

    fn reserve(&self, order: &[usize]) -> Attempt<Reservation<All>> {
        let mut held: Vec<_> = self.0.iter().map(|_| None).collect();
        each(order, |index| self.0[index].reserve_into(&mut held[index]))
            .map(|()| Box::new(Held(held, self.1)) as _)
    }

    fn adapted(&self, adapter: &Adapter<'_>) -> Hidden<(usize, T), All> {
        let members =
            self.0.iter().enumerate().map(|(index, member)| member.adapted(index, adapter));
        Hidden(Box::new(List(members.collect(), self.1)))
    }
}

impl<T, All> Reserved<All> for Held<T, All> {
    fn available(&self) -> usize {
        self.0.iter().map(available).min().unwrap_or(0)
    }

    fn take(&mut self) -> All {
        self.1(&mut self.0)
    }
}

fn list<S: Source, All: 'static>(
    sources: &[S],
    collect: Collect<S::Out, All>,
) -> Hidden<(usize, S::Out), All> {
    Hidden(Box::new(List(sources.iter().map(Member::of).collect(), collect)))
}

impl<S: Source, const N: usize> Sealed for [S; N] {}

impl<S: Source, const N: usize> Sources for [S; N] {
    type Any = (usize, S::Out);
    type All = [S::Out; N];

    fn set(&self) -> Hidden<Self::Any, Self::All> {
        list(self, |held| std::array::from_fn(|index| take(&mut held[index])))
    }
}

macro_rules! slice {
    ($($type:ty),+) => {$(
        impl<S: Source> Sealed for $type {}

        impl<S: Source> Sources for $type {
            type Any = (usize, S::Out);
            type All = Vec<S::Out>;

            fn set(&self) -> Hidden<Self::Any, Self::All> {
                list(self, |held| held.iter_mut().map(take).collect())
            }
        }
    )+};
}

slice!(&[S], &Vec<S>);
