//! How far a source of lines has come, for code that reads the same input again later.

use std::task::{Poll, Waker};

/// A place between two lines of a reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinePosition {
    /// How many lines come before it.
    pub lines: u64,
    /// How many bytes come before it, with those lines' endings.
    pub bytes: u64,
}

/// Follows a source of lines, and may hold it up or end it. [`Lines::track`](crate::Lines::track)
/// has an example.
#[expect(unused_variables, reason = "the names are for the docs")]
pub trait LineTracker: Send {
    /// Called before each group of lines, with the `position` after those that have been passed on.
    /// Returns whether the source is to go on. After `Pending`, the source waits for `waker`.
    fn poll_go_on(&mut self, position: LinePosition, waker: &Waker) -> Poll<bool> {
        Poll::Ready(true)
    }

    /// Called with the last `position`, unless the reader fails. `is_whole` says whether the reader
    /// has ended there, and the source has not been stopped early.
    fn end(&mut self, position: LinePosition, is_whole: bool);
}
