//! The default names of stages.

use std::panic::Location;

/// The names of the stages that one method adds, such as `window@src/main.rs:7` for the last and
/// `window keys@src/main.rs:7` for one before it.
pub(crate) struct StageNames {
    method: &'static str,
    caller: &'static Location<'static>,
}

impl StageNames {
    #[track_caller]
    pub(crate) fn new(method: &'static str) -> Self {
        Self { method, caller: Location::caller() }
    }

    pub(crate) fn of_last(&self) -> String {
        self.at_caller(self.method)
    }

    pub(crate) fn of_part(&self, part: &str) -> String {
        self.at_caller(&format!("{} {part}", self.method))
    }

    fn at_caller(&self, kind: &str) -> String {
        format!("{kind}@{}:{}", self.caller.file(), self.caller.line())
    }
}
