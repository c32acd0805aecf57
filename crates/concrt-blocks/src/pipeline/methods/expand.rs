//! The source whose function finds more work as it goes.

use std::task::Context;

use concrt_scheduler::BoxError;

use crate::ops::{WorkList, expand};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::options::StageProperties;
use crate::pipeline::stage::StageDefinition;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Creates a pipeline that calls `f` on each of `roots`, and on each further item that a call
    /// pushes onto its second argument, for up to `width` items at a time. The pipeline passes on
    /// the items of what the calls return, in no particular order, and ends when no work is left.
    ///
    /// ```
    /// // Halves each range until it has one number.
    /// let numbers = concrt_blocks::Pipeline::expand([0..5], 2, |range, more| {
    ///     if range.len() == 1 {
    ///         return Ok(Some(range.start));
    ///     }
    ///     let middle = range.start + range.len() / 2;
    ///     more.extend([range.start..middle, middle..range.end]);
    ///     Ok(None)
    /// });
    /// assert_eq!(numbers.fold(0, |sum, number| sum + number)?, 10);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// The items wait in a list with no limit, so the recursion cannot deadlock and uses no stack.
    /// The newest items come first, which keeps that list short. `roots` is read at once. To visit
    /// each node of a graph only once, keep a set of the nodes that have been pushed. A profile
    /// counts each look at the list as a message, even if the list was empty.
    ///
    /// An error from `f` fails the pipeline. With [`skip_errors`](Self::skip_errors) the run goes
    /// on, also with the items that the failed call has pushed. After [`until`](Self::until), the
    /// items that are still in the list are dropped.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    #[doc(alias = "walk", alias = "recurse", alias = "unfold")]
    pub fn expand<I: Send + 'env, R>(
        roots: impl IntoIterator<Item = I>,
        width: usize,
        f: impl Fn(I, &mut Vec<I>) -> Result<R, BoxError> + Send + Sync + 'env,
    ) -> Self
    where
        R: IntoIterator<Item = T, IntoIter: Send + 'env> + 'env,
    {
        let list = WorkList::new(roots.into_iter().collect());
        let source_list = list.clone();
        let poll = move |cx: &mut Context<'_>| {
            source_list.poll_ticket(cx.waker()).map(|next| next.map(Ok::<(), BoxError>))
        };
        let source = StageDefinition::polling("work list", StageProperties::SOURCE, poll);
        Pipeline::with_source(source)
            .add_parallel("expand", StageProperties::FLAT_MAP, width, f, move |f| {
                expand(list.clone(), move |item, more| f(item, more))
            })
            .unordered()
    }
}
