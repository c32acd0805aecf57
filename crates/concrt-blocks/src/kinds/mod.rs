//! The kinds of block. Each is a `Kind` of the engine, or a `Logic` for its serial one.

pub(crate) mod batch;
pub(crate) mod broadcast;
pub(crate) mod buffer;
pub(crate) mod choice;
pub(crate) mod flat_map;
pub(crate) mod function;
mod gather;
pub(crate) mod join;
pub(crate) mod latest;
pub(crate) mod timer;
