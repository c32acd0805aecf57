//! Warnings of options that a kind of block cannot honour.

use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

use concrt_scheduler::internal::trace;

use super::Options;
use crate::exec::OnError;

/// What one or two of the builder's methods set.
#[derive(Clone, Copy)]
pub(super) enum Setting {
    Capacity,
    Weight,
    Filter,
    Errors,
    Blocking,
}

impl<I> Options<I> {
    #[track_caller]
    pub(super) fn warn_of(&self, ignored: &[Setting], kind: &str) {
        static WARNED: Mutex<BTreeSet<(&Location<'_>, &str)>> = Mutex::new(BTreeSet::new());
        let site = Location::caller();
        for option in ignored.iter().filter_map(|&setting| self.method_for(setting)) {
            if WARNED.lock().unwrap_or_else(PoisonError::into_inner).insert((site, option)) {
                trace!(warn, "builder option ignored", option = option, kind = kind, site = site);
            }
        }
    }

    /// The method that was called for `setting`, if one was.
    fn method_for(&self, setting: Setting) -> Option<&'static str> {
        let screen = self.screen.as_deref();
        match (setting, &self.on_error) {
            (Setting::Capacity, _) => {
                self.method_for(Setting::Weight).or(self.capacity.map(|_| "capacity"))
            }
            (Setting::Weight, _) => screen?.weight.as_ref().map(|_| "capacity_by"),
            (Setting::Filter, _) => screen?.filter.as_ref().map(|_| "filter"),
            (Setting::Blocking, _) => self.hints.is_blocking.then_some("blocking"),
            (Setting::Errors, OnError::Fail) => None,
            (Setting::Errors, OnError::Skip | OnError::SkipUnlessPanicked) => Some("skip_errors"),
            (Setting::Errors, OnError::Report(_)) => Some("errors_to"),
        }
    }
}
