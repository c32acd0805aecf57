//! Containers for parallel code. Each wraps a crate that does the work, to keep that crate out of
//! our API.

use std::cell::RefCell;
use std::fmt;

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// A value for each thread, to be combined at the end.
///
/// ```
/// use concrt_parallel::{Combinable, parallel_for};
///
/// let sums = Combinable::new(|| 0);
/// parallel_for(0..100, |index| sums.with(|sum| *sum += index));
/// assert_eq!(sums.combine(|a, b| a + b), 4950);
/// ```
#[doc(alias = "combinable")]
pub struct Combinable<T: Send> {
    values: ThreadLocal<CachePadded<RefCell<T>>>,
    init: Box<dyn Fn() -> T + Send + Sync>,
}

impl<T: Send> Combinable<T> {
    /// Each thread's value starts as `init()`.
    pub fn new(init: impl Fn() -> T + Send + Sync + 'static) -> Self {
        Self { values: ThreadLocal::new(), init: Box::new(init) }
    }

    /// Lets `f` change this thread's value.
    ///
    /// # Panics
    /// If it is called from inside `f`, also by way of a parallel loop.
    #[doc(alias = "local")]
    pub fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        f(&mut self.values.get_or(|| RefCell::new((self.init)()).into()).borrow_mut())
    }

    /// Combines the values in no particular order. If there are none, it gives `init()`.
    pub fn combine(self, f: impl FnMut(T, T) -> T) -> T {
        self.values
            .into_iter()
            .map(|value| value.into_inner().into_inner())
            .reduce(f)
            .unwrap_or_else(self.init)
    }
}

impl<T: Send> fmt::Debug for Combinable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Combinable").finish_non_exhaustive()
    }
}

/// A first-in, first-out queue without a limit, which never waits. To wait for items, use a buffer.
///
/// ```
/// let queue = concrt_parallel::ConcurrentQueue::new();
/// queue.push(1);
/// assert_eq!((queue.pop(), queue.pop()), (Some(1), None));
/// ```
#[derive(Debug)]
#[doc(alias = "concurrent_queue")]
pub struct ConcurrentQueue<T>(SegQueue<T>);

impl<T> ConcurrentQueue<T> {
    /// An empty one.
    pub fn new() -> Self {
        Self(SegQueue::new())
    }

    /// Adds an item at the back.
    pub fn push(&self, item: T) {
        self.0.push(item);
    }

    /// Takes the item at the front.
    #[doc(alias = "try_pop")]
    pub fn pop(&self) -> Option<T> {
        self.0.pop()
    }

    /// How many items it has now.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none now.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for ConcurrentQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A vector that can be added to while it is read. Its items never move.
///
/// ```
/// let squares = concrt_parallel::ConcurrentVec::new();
/// concrt_parallel::parallel_for(0..4, |n| _ = squares.push(n * n));
/// assert_eq!(squares.iter().sum::<usize>(), 14);
/// ```
#[derive(Debug)]
#[doc(alias = "concurrent_vector")]
pub struct ConcurrentVec<T>(boxcar::Vec<T>);

impl<T> ConcurrentVec<T> {
    /// An empty one.
    pub fn new() -> Self {
        Self(boxcar::Vec::new())
    }

    /// Adds an item, and gives its index.
    #[doc(alias = "push_back")]
    pub fn push(&self, item: T) -> usize {
        self.0.push(item)
    }

    /// The item at `index`, once its `push` has finished.
    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index)
    }

    /// How many items it has now.
    pub fn len(&self) -> usize {
        self.0.count()
    }

    /// Whether it has none now.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The items whose `push` has finished, by index.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, item)| item)
    }

    /// The items, by index.
    pub fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

impl<T> Default for ConcurrentVec<T> {
    fn default() -> Self {
        Self::new()
    }
}
