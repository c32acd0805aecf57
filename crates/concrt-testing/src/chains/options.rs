//! Applies a random stage's options, as far as its kind accepts them.

use concrt::blocks::Budget;
use concrt::prelude::*;

use super::{ChainStage, StageKind, StageTuning};

#[derive(Clone, Copy)]
pub(super) struct StageOptions<'a> {
    pub(super) name: &'a str,
    pub(super) capacity: Option<usize>,
    pub(super) skips: bool,
    pub(super) tuning: StageTuning,
    pub(super) budget: &'a Budget,
}

impl ChainStage {
    pub(super) fn has_lanes(&self) -> bool {
        use StageKind::*;
        matches!(
            self.kind,
            ParMap
                | ParFlatMap
                | MapAsync
                | MapLocal
                | MapByKey
                | FoldByKey
                | ProcessByKey
                | FlushByKey
                | ParFilterMap
        )
    }

    /// The stage's tuning, without the options that its kind does not accept.
    pub(super) fn fitting_tuning(&self) -> StageTuning {
        let StageTuning { is_blocking, has_auto_width, charge } = self.tuning;
        StageTuning {
            is_blocking: is_blocking
                && self.has_lanes()
                && !matches!(self.kind, StageKind::MapAsync),
            has_auto_width: has_auto_width && self.has_lanes(),
            charge: charge
                .filter(|_| !matches!(self.kind, StageKind::Merge(_) | StageKind::Zip(_))),
        }
    }
}

impl StageOptions<'_> {
    /// Applies the options that any stage accepts.
    pub(super) fn plain<T: Send + 'static>(
        self,
        mut stage: Pipeline<'static, T>,
    ) -> Pipeline<'static, T> {
        let StageTuning { is_blocking, has_auto_width, charge } = self.tuning;
        if is_blocking {
            stage = stage.blocking();
        }
        if has_auto_width {
            stage = stage.auto_width();
        }
        if let Some(weight) = charge {
            stage = stage.charge(self.budget, move |_| weight);
        }
        stage = stage.name(self.name);
        if let Some(capacity) = self.capacity {
            stage = stage.capacity(capacity);
        }
        stage
    }

    /// Also applies `skip_errors`, for a stage that calls a function.
    pub(super) fn calling<T: Send + 'static>(
        self,
        stage: Pipeline<'static, T>,
    ) -> Pipeline<'static, T> {
        self.plain(if self.skips { stage.skip_errors() } else { stage })
    }
}
