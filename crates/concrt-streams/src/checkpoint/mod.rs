//! Jobs that resume where they were after a crash, and write each result exactly once. Needs the
//! feature `checkpoint`.
//!
//! ```
//! use concrt_streams::checkpoint::{Job, Save};
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # std::fs::write("words.txt", "to\nbe\nto\n")?;
//!
//! let job = Job::open("count.job")?;
//! let mut output = job.file("counts.txt")?;
//! job.lines("words.txt")?
//!     .par_map(2, str::to_owned)
//!     .saved("counts")
//!     .fold_by_key(2, String::clone, || 0, |count, _| *count += 1)
//!     .try_for_each(|(word, count)| Ok(writeln!(output, "{word} {count}")?))?;
//! assert_eq!(std::fs::read_to_string("counts.txt")?, "to 2\nbe 1\n");
//! # Ok::<(), concrt_streams::blocks::scheduler::BoxError>(())
//! ```
//!
//! | | |
//! |---|---|
//! | where checkpoints go | [`Job::open`], `Job::in_sqlite`, [`Job::in_store`] |
//! | sources | [`Job::lines`], [`Job::byte_lines`], [`Job::source`] |
//! | state | [`Save::saved`], [`Timed::saved`](crate::Timed::saved), [`Job::value`] |
//! | outputs | [`Job::file`], `Database`, a [`Store`] |
//!
//! The manual's page on checkpoints says what is promised, and gives the format.

// A checkpoint holds the sources up at their gates, waits until the pipeline is empty, and has each
// part write its state. `run` has those steps.
//
// Each of these imports only from those before it.
mod error;
mod types;
mod format;
mod disk;
mod store;
mod exclusive;
mod extent;
mod gate;
mod output;
mod stages;
mod run;
mod setup;
mod hook;
mod job;
mod lines;
mod resume;
mod value;
mod operator;
mod saved;
mod saved_timed;
#[cfg(feature = "sqlite")]
mod sqlite;

#[cfg(test)]
mod crashes;

#[cfg(feature = "sqlite")]
pub use rusqlite;

pub use self::error::{JobError, JobErrorKind};
pub use self::job::Job;
pub use self::output::Output;
pub use self::resume::Resume;
pub use self::saved::{Save, Saved};
pub use self::saved_timed::SavedTimed;
#[cfg(feature = "sqlite")]
pub use self::sqlite::Database;
pub use self::store::Store;
pub use self::value::Value;
pub use crate::encoding::Data;
pub use crate::ops::by_key::KeyResults;
