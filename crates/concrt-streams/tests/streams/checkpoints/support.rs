//! A source and a store in memory.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use concrt_streams::blocks::scheduler::BoxError;
use concrt_streams::checkpoint::{Job, Resume, Store};

/// Gives some items, and lets other work in after every few.
pub struct Items<T> {
    items: Vec<T>,
    next: usize,
    has_yielded: bool,
    /// Whether the source waits for ever after its items, and does not end.
    stays_open: bool,
}

impl<T> Items<T> {
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        Self { items: items.into_iter().collect(), next: 0, has_yielded: false, stays_open: false }
    }

    pub fn open(items: impl IntoIterator<Item = T>) -> Self {
        Self { stays_open: true, ..Self::new(items) }
    }
}

impl<T: Clone + Send + 'static> Resume for Items<T> {
    type Item = T;
    type Position = usize;

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, BoxError>>> {
        self.has_yielded = self.next.is_multiple_of(3) && !self.has_yielded;
        if self.has_yielded {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Some(item) = self.items.get(self.next) else {
            self.next += usize::from(self.stays_open && self.next.is_multiple_of(3));
            return if self.stays_open { Poll::Pending } else { Poll::Ready(None) };
        };
        self.next += 1;
        Poll::Ready(Some(Ok(item.clone())))
    }

    fn position(&self) -> usize {
        self.next.min(self.items.len())
    }

    fn resume(&mut self, position: usize) -> Result<(), BoxError> {
        self.next = position;
        if position <= self.items.len() { Ok(()) } else { Err("it has fewer items".into()) }
    }
}

/// A store whose `results` are committed with each checkpoint, and that keeps all its commits.
#[derive(Clone, Default)]
pub struct Ledger<R> {
    pub results: Arc<Mutex<R>>,
    commits: Arc<Mutex<Vec<Commit<R>>>>,
}

/// A checkpoint, and the results so far.
type Commit<R> = (Vec<u8>, R);

impl<R: Clone + Default + Send + 'static> Ledger<R> {
    /// Opens a job that takes a checkpoint whenever it can.
    pub fn job(&self) -> Job {
        Job::in_store("job", self.clone()).unwrap().every(Duration::ZERO)
    }

    pub fn results(&self) -> R {
        self.results.lock().unwrap().clone()
    }

    pub fn checkpoints(&self) -> Vec<Vec<u8>> {
        self.commits.lock().unwrap().iter().map(|(checkpoint, _)| checkpoint.clone()).collect()
    }

    pub fn with_checkpoint(checkpoint: Vec<u8>) -> Self {
        Self { commits: Arc::new(vec![(checkpoint, R::default())].into()), ..Self::default() }
    }

    /// Returns what a crash after each commit would have left.
    pub fn crashes(&self) -> Vec<Self> {
        let only = |commit: &(_, _)| Arc::new(vec![commit.clone()].into());
        let commits = self.commits.lock().unwrap();
        commits.iter().map(|commit| Self { commits: only(commit), ..Self::default() }).collect()
    }
}

impl<T> Ledger<Vec<T>> {
    pub fn push(&self, result: T) {
        self.results.lock().unwrap().push(result);
    }
}

impl<R: Clone + Default + Send + 'static> Store for Ledger<R> {
    fn load(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        let (checkpoint, results) = self.commits.lock().unwrap().last().cloned().unzip();
        *self.results.lock().unwrap() = results.unwrap_or_default();
        Ok(checkpoint)
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), BoxError> {
        self.commits.lock().unwrap().push((checkpoint.into(), self.results()));
        Ok(())
    }
}
