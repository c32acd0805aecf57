//! Runs each program in `examples/` as a user would, and checks what it prints and writes.
//!
//! Run these tests with `cargo test` at the root, which builds the examples first. Cargo does not
//! rebuild the examples if you select only this package, or only this test program.

#[cfg(feature = "tokio")]
mod chat;
mod demos;
#[cfg(feature = "duplicates")]
mod duplicate_files;
mod email_pieces;
mod email_pipeline;
#[cfg(feature = "log-report")]
mod log_report;
#[cfg(feature = "nats")]
mod nats_workers;
#[cfg(feature = "gzip")]
mod parallel_gzip;
#[cfg(feature = "sales")]
mod sales;
mod support;
#[cfg(feature = "visits")]
mod visits;
mod word_count;
