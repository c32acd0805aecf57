//! The public methods of [`Pipeline`](super::Pipeline). No file here imports from another.

// The modules are declared in the order in which rustdoc should list their methods.
mod sources;
mod expand;
mod maps;
mod flat_maps;
mod keyed;
mod batches;
mod rates;
mod takes;
mod junctions;
mod branches;
mod block;
mod modifiers;
mod tuning;
mod ends;
mod folds;
mod forks;

pub use self::tuning::move_to_workers_after;
