//! Divides a loop among workers, with no grain size.
//!
//! The loop is first halved into a few pieces for each worker. After that, whoever works on a piece
//! gives half of what is left away whenever nothing else is queued, so uneven work balances itself.

use std::ops::Range;

use concrt_scheduler::internal::sync::Lock;

use crate::TaskGroup;
use crate::group::OnCancel;
use crate::scope::scope;

const PIECES_PER_WORKER: usize = 4;
/// The most items between two looks at the queue. The loop over them can be vectorised.
const LONGEST_STRIDE: usize = 256;

/// Consecutive items.
pub(crate) trait Piece: IntoIterator + Sized + Send {
    fn length(&self) -> usize;

    fn split(self, at: usize) -> (Self, Self);
}

impl Piece for Range<usize> {
    fn length(&self) -> usize {
        self.len()
    }

    fn split(self, at: usize) -> (Self, Self) {
        (self.start..self.start + at, self.start + at..self.end)
    }
}

impl<T: Sync> Piece for &[T] {
    fn length(&self) -> usize {
        self.len()
    }

    fn split(self, at: usize) -> (Self, Self) {
        self.split_at(at)
    }
}

impl<T: Send> Piece for &mut [T] {
    fn length(&self) -> usize {
        self.len()
    }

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
        let (mut result, mut done, mut stride) = (None, 0, 1);
        while rest.length() > 0 && !tasks.is_canceled() {
            let length = rest.length();
            if length > longest || (length > 1 && !tasks.group.has_queued_jobs()) {
                let (kept, given) = rest.split(length / 2);
                let given_start = start + done + length / 2;
                tasks.spawn(move |tasks| self.run(given, given_start, longest, tasks));
                rest = kept;
                if length > longest {
                    continue;
                }
            }
            let count = stride.min(rest.length().div_ceil(8));
            let (now, later) = rest.split(count);
            result = Some((self.step)(result, now, tasks));
            (rest, done, stride) = (later, done + count, LONGEST_STRIDE.min(stride * 2));
        }
        self.results.lock().extend(result.map(|result| (start, result)));
    }
}
