#![doc = include_str!("../README.md")]
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

// Each of these imports only from those before it.
mod timestamp;
mod names;
mod outcome;
mod shelf;
mod feeds;
#[cfg(feature = "checkpoint")]
mod encoding;
mod input;
mod shards;
mod ops;
mod timed;
#[cfg(feature = "checkpoint")]
pub mod checkpoint;

pub use concrt_blocks as blocks;

pub use self::input::{Late, LateReason};
pub use self::ops::{Joined, KeyContext, Window, Windowed};
pub use self::timed::{EventTime, Timed};
pub use self::timestamp::Timestamp;
