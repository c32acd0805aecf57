//! Divides a loop among workers, with no grain size.
//!
//! The loop is first halved into a few pieces for each worker. After that, whoever works on a piece
//! gives half of what is left away whenever nothing else is queued, so uneven work balances itself.
//!
//! Costly items tend to lie together, and halving would reach those just ahead only after many of
//! them had run. So a piece that has been slow is given away in parts that grow from there.

use std::ops::Range;
use std::time::Duration;

use concrt_scheduler::Context;
use concrt_scheduler::internal::sync::Lock;

use crate::TaskGroup;
use crate::group::OnCancel;
use crate::scope::scope;

const PIECES_PER_WORKER: usize = 4;
/// The most items between two looks at the queue. The loop over them can be vectorised.
const STRIDE: usize = 4;
/// A piece with no more than this left looks at the queue after every item.
const SHORT: usize = 8 * STRIDE;
/// A piece that has run this long since it last gave anything away is slow.
const SLOW: Duration = Duration::from_millis(1);

/// Consecutive items.
pub(crate) trait Piece: IntoIterator + Sized + Send {
    fn length(&self) -> usize;

    fn split(self, at: usize) -> (Self, Self);
}

impl Piece for Range<usize> {
    #[inline]
    fn length(&self) -> usize {
        self.len()
    }

    #[inline]
    fn split(self, at: usize) -> (Self, Self) {
        (self.start..self.start + at, self.start + at..self.end)
    }
}

impl<T: Sync> Piece for &[T] {
    #[inline]
    fn length(&self) -> usize {
        self.len()
    }

    #[inline]
    fn split(self, at: usize) -> (Self, Self) {
        self.split_at(at)
    }
}

impl<T: Send> Piece for &mut [T] {
    #[inline]
    fn length(&self) -> usize {
        self.len()
    }

    #[inline]
    fn split(self, at: usize) -> (Self, Self) {
        self.split_at_mut(at)
    }
}

struct Loop<F, R> {
    step: F,
    /// Each piece's result, with the position of its first item.
    results: Lock<Vec<(usize, R)>>,
}

/// Folds each piece stride by stride, starting from `None`, and gives the results in order. Also
/// tells whether the loop was halted, which `step` can cause by canceling the group.
pub(crate) fn fold<P: Piece, R: Send, F>(items: P, on_cancel: OnCancel, step: F) -> (Vec<R>, bool)
where
    F: Fn(Option<R>, P, &TaskGroup<'_>) -> R + Sync,
{
    let work = Loop { step, results: Lock::default() };
    let group = scope(on_cancel, |tasks| {
        let pieces = tasks.group.place().most_concurrency().saturating_mul(PIECES_PER_WORKER);
        let (work, longest) = (&work, items.length().div_ceil(pieces));
        if longest > 0 {
            tasks.spawn(move |tasks| work.run(items, 0, longest, tasks));
        }
        tasks.group.clone()
    });
    let mut results = std::mem::take(&mut *work.results.lock());
    results.sort_unstable_by_key(|&(start, _)| start);
    (results.into_iter().map(|(_, result)| result).collect(), group.is_halted())
}

impl<F: Sync, R: Send> Loop<F, R> {
    fn run<'env, P: Piece + 'env>(
        &'env self,
        mut rest: P,
        start: usize,
        longest: usize,
        tasks: &TaskGroup<'env>,
    ) where
        F: Fn(Option<R>, P, &TaskGroup<'_>) -> R,
    {
        let give_away = |items: P, position: usize| {
            tasks.spawn(move |tasks| self.run(items, position, longest, tasks));
        };
        let halve = |items: P, position: usize| {
            let half = items.length() / 2;
            let (kept, given) = items.split(half);
            give_away(given, position + half);
            kept
        };
        // Helpers take the oldest job, which is then the nearest.
        let scatter = |items: P, position: usize| {
            let ((kept, mut rest), mut offset) = (items.split(1), 1);
            while let count @ 1.. = offset.min(rest.length()) {
                let (given, later) = rest.split(count);
                give_away(given, position + offset);
                (rest, offset) = (later, offset + count);
            }
            kept
        };

        while rest.length() > longest {
            rest = halve(rest, start);
        }
        let group = &*tasks.group;
        let (mut result, mut position, mut last_gave) = (None, start, Context::now());
        while rest.length() > 0 && !group.is_halted() {
            if rest.length() > 1 && !group.has_queued_jobs() {
                let before = std::mem::replace(&mut last_gave, Context::now());
                rest = if last_gave - before < SLOW {
                    halve(rest, position)
                } else {
                    scatter(rest, position)
                };
            }
            let length = rest.length();
            let (first, later) = rest.split(1);
            let mut so_far = (self.step)(result, first, tasks);
            rest = later;
            while rest.length() > SHORT && group.has_queued_jobs() && !group.is_halted() {
                let (stride, later) = rest.split(STRIDE);
                (so_far, rest) = ((self.step)(Some(so_far), stride, tasks), later);
            }
            (result, position) = (Some(so_far), position + length - rest.length());
        }
        self.results.lock().extend(result.map(|result| (start, result)));
    }
}
