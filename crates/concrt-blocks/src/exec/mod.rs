//! Running user code.
//!
//! What a block computes is an [`Operator`], which knows nothing of locks, workers or links. There
//! are two kinds of block that run one: [`serial`] has a single operator, and [`lanes`] has several,
//! which is also how futures run. Both go through the wrapper in [`call`], and both take messages in
//! *runs*, whose length [`pace`] sets. An adaptive pipeline makes [`direct`] calls until it has blocks.
//!
//! An actor is a [`Handler`], which its mailbox calls through the same wrapper.

mod call;
pub(crate) mod direct;
mod emitter;
mod gate;
mod handler;
pub(crate) mod lanes;
mod operator;
mod pace;
pub(crate) mod serial;
mod tray;

pub(crate) use self::call::{Meter, OnError};
#[cfg(all(test, not(concrt_loom)))]
pub(crate) use self::emitter::Conditions;
pub use self::emitter::Emitter;
pub(crate) use self::emitter::Until;
pub use self::handler::{Cue, Handler, Handling, Host};
pub(crate) use self::operator::{BoxOperator, Event, Input, Operator, Style, failed};
