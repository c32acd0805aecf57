//! Measures where each stage's time goes, and finds the bottleneck.
//!
//! Nothing here touches a block. Each stage keeps a [`TimeMeter`] and returns a [`Reading`] on
//! request, and a [`Profile`] is computed from readings. Times of type `f64` are in nanoseconds.
//!
//! | file | its job |
//! |---|---|
//! | `text` | fits names into a terminal's columns |
//! | `meter` | adds up the time that a stage's lanes spend in each state |
//! | `adaptive` | what adaptive pipelines have done on their callers |
//! | `reading` | one stage's counts and times at one moment |
//! | `row` | the figures that are derived from a reading |
//! | `diagnosis` | finds the bottleneck among the rows |
//! | `analysis` | the public `Profile`, which is rows and a diagnosis |
//! | `notes` | the lines on the stages' gauges, and on what they have chosen for themselves |
//! | `overhead` | estimates the cost of the messages themselves |
//! | `advice` | the last line, which says what to change |
//! | `table` | prints a profile |
//! | `report` | the output for `CONCRT_PROFILE`, `CONCRT_TRACE` and the feature `metrics` |

// Each of these imports only from those before it.
mod text;
mod meter;
mod adaptive;
mod reading;
mod row;
mod diagnosis;
mod analysis;
mod notes;
mod overhead;
mod advice;
mod table;
pub(crate) mod report;

pub(crate) use self::adaptive::AdaptiveStats;
pub(super) use self::analysis::Load;
pub use self::analysis::Profile;
pub(super) use self::meter::TimeMeter;
pub(super) use self::reading::{Metered, Reading, stage_address};
pub use self::row::StageProfile;
