//! Living beside tokio, behind the feature `tokio`. Without it, `off.rs` stands in.
//!
//! Any dependency of a program can switch the feature on. So nothing here refuses what would work
//! without it: a runtime that has shut down is entered like any other, and a blocking wait goes on.

mod budget;
mod context;
mod hold_up;
mod in_tokio;

pub(crate) use budget::{count_wait, has_budget, unconstrained};
pub use context::TokioContext;
pub(crate) use hold_up::HoldUp;
pub use hold_up::as_one_wait;
pub use in_tokio::InTokio;
