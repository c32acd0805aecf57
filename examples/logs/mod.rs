//! The parts of `log_report`. Only `pipeline.rs` knows how they run beside each other.

mod database;
mod input;
pub mod pipeline;
mod rejects;
mod request;
mod summary;
mod visits;

pub use database::Database;
pub use input::{Chunk, Input};
pub use rejects::{Reject, Rejects};
pub use request::{LONGEST_LINE, Request};
pub use summary::Summary;
pub use visits::assign_visit;

/// What a job reads and writes.
pub struct Job {
    pub input: Input,
    pub rejects: Rejects,
    pub database: Database,
}
