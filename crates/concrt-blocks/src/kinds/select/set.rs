//! The part of receiving from several sources that depends on their types.

use std::convert::Infallible;
use std::sync::Arc;

use super::join::Adapter;
use crate::core::{Attempt, KeepOpen, Node, Outlet, Reservation, Reserved};

/// A message from one of a tuple of sources. A `match` may leave out the arms that have no source.
/// See [`receive_any`](crate::receive_any) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OneOf<
    A,
    B,
    C = Infallible,
    D = Infallible,
    E = Infallible,
    F = Infallible,
    G = Infallible,
    H = Infallible,
> {
    /// From the first source.
    A(A),
    /// From the second.
    B(B),
    /// From the third.
    C(C),
    /// From the fourth.
    D(D),
    /// From the fifth.
    E(E),
    /// From the sixth.
    F(F),
    /// From the seventh.
    G(G),
    /// From the eighth.
    H(H),
}

pub(crate) type BoxSet<Any, All> = Box<dyn Set<Any, All>>;

/// A tuple or a [`List`] of [`Member`]s.
pub(crate) trait Set<Any, All>: Send {
    fn nodes(&self) -> Vec<Arc<dyn Node>>;

    fn peek(&self, index: usize) -> Attempt<()>;

    fn reserve_one(&self, index: usize) -> Attempt<Reservation<Any>>;

    /// Reserves the sources in the given order, or none.
    fn reserve(&self, order: &mut dyn Iterator<Item = usize>) -> Attempt<Reservation<All>>;

    fn adapted(&self, adapter: &Adapter<'_>) -> BoxSet<Any, All>;
}

pub(crate) struct Member<T> {
    outlet: Outlet<T>,
    _open: KeepOpen,
}

impl<T: Send + 'static> Member<T> {
    pub(crate) fn new(outlet: Outlet<T>, open: KeepOpen) -> Self {
        Self { outlet, _open: open }
    }

    fn adapted(&self, index: usize, adapter: &Adapter<'_>) -> Self {
        Self::new(adapter.adapt(index, &self.outlet), KeepOpen::default())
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
fn each(
    order: &mut dyn Iterator<Item = usize>,
    reserve: impl FnMut(usize) -> Attempt<()>,
) -> Attempt<()> {
    order
        .map(reserve)
        .find(|attempt| !matches!(attempt, Attempt::Got(())))
        .unwrap_or(Attempt::Got(()))
}

fn available<T>(held: &Option<Reservation<T>>) -> usize {
    held.as_ref().map_or(0, |reserved| reserved.available())
}

#[inline]
fn take<T>(held: &mut Option<Reservation<T>>) -> T {
    held.as_mut().expect("every source is reserved").take()
}

/// So many messages are taken sooner one by one than through a vector.
const FEW: usize = 8;

fn take_run<T>(held: &mut Option<Reservation<T>>, count: usize) -> std::vec::IntoIter<T> {
    let mut run = Vec::with_capacity(count);
    held.as_mut().expect("every source is reserved").take_into(count, &mut run);
    run.into_iter()
}

macro_rules! tuple {
    ($($index:tt $T:ident),+) => {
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

            fn reserve(&self, order: &mut dyn Iterator<Item = usize>) -> Attempt<Reservation<($($T,)+)>> {
                let mut held: ($(Option<Reservation<$T>>,)+) = Default::default();
                let reserved = each(order, |index| match index {
                    $($index => self.$index.reserve_into(&mut held.$index),)+
                    _ => unreachable!("the index is a source's"),
                });
                reserved.map(|()| Box::new(held) as _)
            }

            fn adapted(&self, adapter: &Adapter<'_>) -> BoxSet<OneOf<$($T),+>, ($($T,)+)> {
                Box::new(($(self.$index.adapted($index, adapter),)+))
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

            fn take_into(&mut self, count: usize, into: &mut Vec<($($T,)+)>) {
                if count < FEW {
                    return into.extend((0..count).map(|_| self.take()));
                }
                let mut runs = ($(take_run(&mut self.$index, count),)+);
                into.extend((0..count).map(|_| ($(runs.$index.next().expect("it has as many"),)+)));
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
pub(crate) struct List<T, All>(Vec<Member<T>>, Collect<T, All>);

impl<T, const N: usize> List<T, [T; N]> {
    pub(crate) fn array(members: [Member<T>; N]) -> Self {
        Self(members.into(), |held| std::array::from_fn(|index| take(&mut held[index])))
    }
}

impl<T> List<T, Vec<T>> {
    pub(crate) fn vec(members: Vec<Member<T>>) -> Self {
        Self(members, |held| held.iter_mut().map(take).collect())
    }
}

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

    fn reserve(&self, order: &mut dyn Iterator<Item = usize>) -> Attempt<Reservation<All>> {
        let mut held: Vec<_> = self.0.iter().map(|_| None).collect();
        each(order, |index| self.0[index].reserve_into(&mut held[index]))
            .map(|()| Box::new(Held(held, self.1)) as _)
    }

    fn adapted(&self, adapter: &Adapter<'_>) -> BoxSet<(usize, T), All> {
        let members =
            self.0.iter().enumerate().map(|(index, member)| member.adapted(index, adapter));
        Box::new(List(members.collect(), self.1))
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
