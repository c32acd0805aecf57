//! The value that travels through a pipeline, with its share of an acknowledgement.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use concrt_blocks::scheduler::BoxError;
use futures_util::FutureExt;

use crate::failure::{Failure, FailureKind};
use crate::outcome::Outcome;
use crate::receipt::Receipt;

/// A value, together with the duty to acknowledge the messages that it came from.
///
/// A message is acknowledged once every envelope that came from it has been acknowledged: by
/// [`ack`](Self::ack), by a [`Publisher`](crate::Publisher), or by a stage that
/// [discards](concrt_blocks::discard) it, such as `filter`. If one of the envelopes fails, or is
/// dropped in any other way, the message is tried again.
///
/// Do the work inside [`map`](Self::map), [`try_map`](Self::try_map) or
/// [`map_async`](Self::map_async). They record an error or a panic as the cause for a dead letter,
/// and let the worker see which job hangs.
///
/// A clone, such as `tee` makes, shares the acknowledgement. The message id of a clone's result
/// depends on how many clones were made before it.
///
/// ```
/// use concrt::blocks::{Batching, Pipeline};
/// use concrt_nats::Envelope;
///
/// let mut lengths = Vec::new();
/// Pipeline::new(["to be", "or not"].map(Envelope::new))
///     .flat_map(|line| line.map(|line| line.split(' ')).split())
///     .filter(|word| *word.value() != "or")
///     .batch(Batching::new(2))
///     .map(|words| Envelope::merge(words).map(|words| words.concat().len()))
///     .for_each(|length| length.map(|length| lengths.push(length)).ack())?;
/// assert_eq!(lengths, [4, 3]);
/// # Ok::<(), concrt::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "an envelope that is dropped is given back; `ack` says that it is done"]
pub struct Envelope<T> {
    pub(crate) value: T,
    pub(crate) receipt: Receipt,
}

impl<T> Envelope<T> {
    /// Creates an envelope that came from no message, for a [`Publisher`](crate::Publisher) or a
    /// test.
    pub fn new(value: T) -> Self {
        Self { value, receipt: Receipt::default() }
    }

    /// Returns the value.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Acknowledges the envelope. The server is told in the background, at the latest when the run
    /// returns.
    pub fn ack(mut self) {
        self.receipt.settle(Outcome::Succeeded);
    }

    /// Fails this try of the job. A `cause` from [`reject`](crate::reject) or
    /// [`retry_after`](crate::retry_after) also decides what happens next.
    pub fn fail(mut self, cause: impl Into<BoxError>) {
        self.receipt.fail(FailureKind::Unclassified, &*cause.into());
    }

    /// Replaces the value with the result of `f`.
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> Envelope<U> {
        let Self { value, mut receipt } = self;
        Envelope { value: receipt.call(|_| f(value)), receipt }
    }

    /// Like [`map`](Self::map), for a function that can fail.
    ///
    /// # Errors
    /// The error of `f`, with which the envelope has [failed](Self::fail). Like any error, it fails
    /// the run unless the stage has `skip_errors`.
    pub fn try_map<U>(
        self,
        f: impl FnOnce(T) -> Result<U, BoxError>,
    ) -> Result<Envelope<U>, BoxError> {
        self.map(f).transpose(FailureKind::Unclassified)
    }

    /// Like [`try_map`](Self::try_map), for the stage `map_async`.
    ///
    /// # Errors
    /// The error of the future.
    pub async fn map_async<U, F: Future<Output = Result<U, BoxError>>>(
        self,
        f: impl FnOnce(T) -> F,
    ) -> Result<Envelope<U>, BoxError> {
        let Self { value, mut receipt } = self;
        receipt.enter_call();
        let result = AssertUnwindSafe(async { f(value).await }).catch_unwind().await;
        let value = receipt.end_call(FailureKind::Unclassified, result);
        Envelope { value, receipt }.transpose(FailureKind::Unclassified)
    }

    /// Returns the envelope if `keep` returns true, and otherwise acknowledges it. Use this in the
    /// stage `filter_map`. Unlike the stage `filter`, it records a panic as the cause of the job's
    /// failure.
    pub fn filter(mut self, keep: impl FnOnce(&T) -> bool) -> Option<Self> {
        if self.receipt.call(|_| keep(&self.value)) {
            return Some(self);
        }
        self.receipt.settle(Outcome::Discarded);
        None
    }

    /// Combines many envelopes, such as a batch, into one. Acknowledging or failing the combined
    /// envelope acknowledges or fails them all.
    ///
    /// The combined result gets a new message id each time, since a redelivered message may be in
    /// another batch. To store each result once, [`unmerge`](Self::unmerge) the envelope or give
    /// its record an [id](crate::Record::id).
    pub fn merge(envelopes: impl IntoIterator<Item = Self>) -> Envelope<Vec<T>> {
        let (values, receipts) =
            envelopes.into_iter().map(|envelope| (envelope.value, envelope.receipt)).unzip();
        Envelope { value: values, receipt: Receipt::merge(receipts) }
    }
}

impl<T> Envelope<Vec<T>> {
    /// Undoes [`merge`](Self::merge): each value goes into the envelope that was merged at its
    /// position, and so has the same message id whichever batch it was in. Use this in the stage
    /// `flat_map`.
    ///
    /// # Panics
    /// Unless the envelope was merged from as many envelopes as it has values.
    pub fn unmerge(self) -> Vec<Envelope<T>> {
        let Self { value: values, mut receipt } = self;
        let receipts = receipt.call(|receipt| {
            let receipts = receipt.unmerge().expect("`unmerge` needs an envelope that was merged");
            let count = values.len();
            let merged = receipts.len();
            assert!(count == merged, "`unmerge` has {count} values for {merged} envelopes");
            receipts
        });
        receipt.settle(Outcome::Discarded);
        values
            .into_iter()
            .zip(receipts)
            .map(|(value, receipt)| Envelope { value, receipt })
            .collect()
    }
}

impl<T: IntoIterator> Envelope<T> {
    /// Returns a lazy iterator with an envelope for each item. Use this in the stage `flat_map`.
    /// The original envelope counts as acknowledged once the iterator is exhausted and all its
    /// envelopes are acknowledged.
    ///
    /// An item's message id depends on its position, so the items must come in the same order on
    /// every try.
    pub fn split(self) -> impl Iterator<Item = Envelope<T::Item>> {
        let Envelope { value: items, mut receipt } = self.map(T::into_iter);
        let mut items = Some(items.enumerate());
        std::iter::from_fn(move || {
            // After a panic there are no more items, since they would have no receipt.
            let mut rest = items.take()?;
            let Some((index, value)) = receipt.call(|_| rest.next()) else {
                receipt.settle(Outcome::Discarded);
                return None;
            };
            items = Some(rest);
            Some(Envelope { value, receipt: receipt.part(index) })
        })
    }
}

impl<T> Envelope<Result<T, BoxError>> {
    /// Moves the `Result` out of the envelope. An error fails the envelope with a failure of this
    /// `kind`.
    pub(crate) fn transpose(self, kind: FailureKind) -> Result<Envelope<T>, BoxError> {
        let Self { value, mut receipt } = self;
        let value = value.inspect_err(|error| receipt.fail(kind, &**error))?;
        Ok(Envelope { value, receipt })
    }
}

impl Receipt {
    /// Calls user code, and marks the receipt's jobs as being in a call meanwhile. If the code
    /// panics, this fails the receipt and resumes the panic.
    fn call<R>(&mut self, code: impl FnOnce(&Self) -> R) -> R {
        self.call_failing_as(FailureKind::Unclassified, code)
    }

    /// Like [`call`](Self::call), but a panic is a failure of this `kind`.
    pub(crate) fn call_failing_as<R>(
        &mut self,
        kind: FailureKind,
        code: impl FnOnce(&Self) -> R,
    ) -> R {
        self.enter_call();
        let result = catch_unwind(AssertUnwindSafe(|| code(self)));
        self.end_call(kind, result)
    }

    fn end_call<R>(&mut self, kind: FailureKind, result: std::thread::Result<R>) -> R {
        self.leave_call();
        result.unwrap_or_else(|payload| self.fail_and_resume_unwind(kind, payload))
    }

    #[cold]
    fn fail_and_resume_unwind(&mut self, kind: FailureKind, payload: Box<dyn Any + Send>) -> ! {
        let text = match payload.downcast_ref::<String>() {
            Some(text) => text.as_str(),
            None => payload.downcast_ref::<&str>().copied().unwrap_or("with no text"),
        };
        let cause = format!("panicked: {text}");
        self.settle(Outcome::Failed(Failure::new(kind, &cause).into()));
        resume_unwind(payload)
    }

    pub(crate) fn fail(&mut self, kind: FailureKind, error: &(dyn StdError + 'static)) {
        self.settle(Outcome::Failed(Failure::from_error(kind, error).into()));
    }
}

impl<T: fmt::Debug> fmt::Debug for Envelope<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Envelope").field(&self.value).finish()
    }
}
