//! Stands in for the feature `metrics`.

use std::sync::Arc;

use crate::observe::profile::Metered;

pub(super) fn add(_: Arc<dyn Metered>) {}

pub(super) fn remove(_: &dyn Metered) {}

pub(super) fn publish() -> bool {
    false
}
