//! Refuses a pipeline in which a crash would lose something that a stage holds.

use concrt_blocks::StageOutline;

use super::error::{JobError, JobErrorKind, refuse};
use crate::feeds::{Covered, FeedHook};

/// The kinds of stage that hold nothing once their messages have passed. Any other kind is refused,
/// so a new one is safe until it has been looked at.
const STATELESS: [&str; 14] = [
    "filter",
    "filter_map",
    "flat_map",
    "for_each",
    "for_each_async",
    "inspect",
    "map",
    "map_async",
    "map_local",
    "merge",
    "on_error",
    "par_filter_map",
    "par_flat_map",
    "par_map",
];

pub(super) fn check(stages: &[StageOutline]) -> Result<(), JobError> {
    // `for_each_async` starts its pipeline, and leaves nothing to receive.
    let stages = match stages {
        [rest @ .., last, _] if last.kind == "for_each_async" => rest,
        all => all,
    };
    match stages.iter().find(|stage| !is_safe(stage)) {
        Some(StageOutline { name, kind, .. }) => {
            let cause = format!("a checkpoint cannot save {name:?}; {}", advice(kind));
            refuse(JobErrorKind::Unsaved, cause)
        }
        None => Ok(()),
    }
}

fn is_safe(stage: &StageOutline) -> bool {
    let is_saved = stage.hooks::<Covered>().count() + stage.hooks::<FeedHook>().count() > 0;
    is_saved
        || match &*stage.kind {
            // Where such a batch ends depends on the clock anyway, so a checkpoint may end it.
            "batch" | "batch_by_key" => stage.has_period,
            "throttle" => true,
            kind => STATELESS.contains(&kind),
        }
}

fn advice(kind: &str) -> &'static str {
    match kind {
        "enumerate" | "fold" | "fold_by_key" | "map_by_key" | "process_by_key" => {
            "put `.saved(name)` before it"
        }
        "custom" => {
            "put `.saved(name)` before an operator such as `window`, and write a custom stage with \
             `.saved(name).process_by_key`"
        }
        "batch" | "batch_by_key" => {
            "give it a `max_age`, which lets a checkpoint end a batch early"
        }
        "take" | "take_while" => "stop the job with `until`",
        "collect" | "consume" | "par_fold" => "use `.saved(name).fold`, or a `Job::value`",
        "source" | "lines" | "from_source" | "from_stream" | "expand" => {
            "take every source from the job, with `Job::lines` or `Job::source`"
        }
        "divert_errors" | "fork" | "partition" | "pipeline" | "send_to" | "start" | "tee"
        | "through" => {
            "items must not leave the pipeline for another block, so handle them in `inspect`, \
             `on_error`, `on_late` or `for_each`"
        }
        _ => "it keeps items between calls, which only a stage after `.saved(name)` may do",
    }
}
