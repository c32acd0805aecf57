//! A value of the user's own that each checkpoint holds.

use std::fmt;
use std::sync::Arc;

use concrt_blocks::scheduler::BoxError;

use super::error::JobError;
use super::exclusive::Exclusive;
use super::format::{Label, Part, Role};
use super::job::Job;
use super::types::Type;
use crate::encoding::{Data, Encoder};

impl Job {
    /// Returns a value that each checkpoint holds under this `name`. It is `initial` in a new job,
    /// and otherwise what was saved. Keep in it whatever a closure must remember between items.
    /// A change that the program makes before the run is made again on every start.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # std::env::set_current_dir(&folder)?;
    /// # std::fs::write("words.txt", "to\nbe\nor\nnot\n")?;
    /// let job = concrt_streams::checkpoint::Job::open("longest.job")?;
    /// let longest = job.value("longest", 0)?;
    /// let lengths = job.lines("words.txt")?.par_map(2, str::len);
    /// lengths.for_each(|length| longest.with(|longest| *longest = length.max(*longest)))?;
    /// assert_eq!(longest.get(), 3);
    /// # Ok::<(), concrt_streams::blocks::scheduler::BoxError>(())
    /// ```
    ///
    /// # Errors
    /// `ProgramChanged`, or `Invalid` if another state has the name.
    pub fn value<T: Data>(&self, name: &str, initial: T) -> Result<Value<T>, JobError> {
        let label = Label::new(Role::State, name, "value", &[Type::of::<T>()]);
        let value = Exclusive::new(self.saved(&label)?.unwrap_or(initial));
        let part = Arc::new(ValuePart { label, value });
        self.shared.set_up(|setup| setup.add(part.clone()))?;
        Ok(Value(part))
    }
}

/// A value that is saved with its job, as [`Job::value`] returns it. Clones share the value.
pub struct Value<T>(Arc<ValuePart<T>>);

impl<T> Value<T> {
    /// Calls `f` on the value. Other calls wait meanwhile, as for a `Mutex`.
    ///
    /// # Panics
    /// If it is called inside `f`.
    #[inline]
    #[track_caller]
    pub fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        self.0.value.with(f)
    }

    /// Returns a clone of the value.
    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.with(|value| value.clone())
    }
}

impl<T> Clone for Value<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.0.label.name).finish()
    }
}

struct ValuePart<T> {
    label: Label,
    value: Exclusive<T>,
}

impl<T: Data> Part for ValuePart<T> {
    fn label(&self) -> &Label {
        &self.label
    }

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        self.value.with(|value| out.put(value))
    }
}
