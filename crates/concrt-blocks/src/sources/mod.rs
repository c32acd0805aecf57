//! Receiving from several sources at once.

mod set;
mod watched;

use std::convert::Infallible;
use std::iter::repeat;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::{Operation, wait_for};
use concrt_scheduler::{Error, Result, Wait};

pub(crate) use watched::Watched;

use crate::engine::{Attempt, Reservation};
use crate::network::explain_all;

/// Several sources: a tuple of 2 to 8, an array, or a reference to a slice or `Vec`.
///
/// | sources | `Any` | `All` |
/// |---|---|---|
/// | `(S1, .., Sn)` | `OneOf<T1, .., Tn>` | `(T1, .., Tn)` |
/// | `[S; N]` | `(usize, T)` | `[T; N]` |
/// | `&[S]`, `&Vec<S>` | `(usize, T)` | `Vec<T>` |
///
/// See [`receive_any`] and [`receive_all`] for examples.
pub trait Sources: set::Sealed {
    /// A message of one of them, and which.
    type Any: Send + 'static;
    /// A message of each.
    type All: Send + 'static;

    #[doc(hidden)]
    fn set(&self) -> set::Hidden<Self::Any, Self::All>;
}

/// A message from one of a tuple of sources. A `match` may leave out the arms that have no source.
/// See [`receive_any`] for an example.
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

/// Waits for a message from any of `sources`, and takes only that. On a tie the lowest index wins.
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
/// `Closed` once all have ended, the failure of any, `InvalidState` if there is none or one is
/// named twice, and the others of [`Source::receive`](crate::Source::receive).
#[doc(alias = "select")]
pub fn receive_any<S: Sources>(sources: S) -> Result<S::Any> {
    receive_any_async(sources).block()
}

/// The future form of [`receive_any`]. Dropping it loses no message.
pub fn receive_any_async<'a, S: Sources + 'a>(sources: S) -> Wait<'a, S::Any> {
    wait_for(Several { sources: Watched::new(sources.set()), attempt: Watched::reserve_any })
}

/// Waits until each of `sources` has a message, and takes them all together.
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
/// `Closed` once any has ended, the failure of any, `InvalidState` if there is none or one is named
/// twice, and the others of [`Source::receive`](crate::Source::receive).
pub fn receive_all<S: Sources>(sources: S) -> Result<S::All> {
    receive_all_async(sources).block()
}

/// The future form of [`receive_all`]. Dropping it loses no message.
pub fn receive_all_async<'a, S: Sources + 'a>(sources: S) -> Wait<'a, S::All> {
    wait_for(Several { sources: Watched::new(sources.set()), attempt: Watched::reserve_all })
}

struct Several<Any, All, T> {
    sources: Result<Watched<Any, All>>,
    attempt: fn(&Watched<Any, All>) -> Attempt<Reservation<T>>,
}

impl<Any, All, T> Operation for Several<Any, All, T> {
    type Output = T;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let sources = self.sources.as_mut().map_err(|error| error.clone())?;
        let take =
            |sources: &_| (self.attempt)(sources).map(|mut reserved| reserved.take()).into_poll();
        if let ready @ Poll::Ready(_) = take(sources) {
            return ready;
        }
        sources.renew(repeat(waker));
        take(sources)
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn explain(&self, error: Error) -> Error {
        explain_all(error, self.sources.iter().flat_map(Watched::nodes).cloned())
    }
}
