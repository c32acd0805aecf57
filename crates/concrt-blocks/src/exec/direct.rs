//! Calling an operator with no block around it. Its results go straight to a function.

use std::sync::Arc;

use concrt_scheduler::internal::sync::atomic::AtomicBool;
use concrt_scheduler::{Error, Result};

use super::call::Failure;
use super::emitter::Conditions;
use super::{Emitter, OnError};
use crate::core::user_code;

/// What has come of a call, beside its results.
pub(crate) struct Answer {
    /// Boxed, since copying the room for one would cost each call more than all else here.
    pub(crate) error: Option<Box<Error>>,
    pub(crate) has_suspended: bool,
    pub(crate) wants_no_more: bool,
    pub(crate) room_left: usize,
}

/// Makes one `call` of an operator, which must set no timer, and wait for nothing but `room`.
#[inline(always)]
pub(crate) fn call<O>(
    call: impl FnOnce(&mut Emitter<'_, O>) -> Result<()>,
    mut sink: impl FnMut(O, usize),
    cut: &AtomicBool,
    (room, is_failing): (usize, bool),
) -> Answer {
    let conditions = Conditions { weight: 1, room, is_unread: false, is_failing };
    let mut out = Emitter::new(&mut sink, cut, conditions);
    Answer {
        error: user_code(|| call(&mut out).err().map(boxed))
            .unwrap_or_else(|panic| Some(boxed(panic))),
        has_suspended: out.requests.suspend.is_some(),
        wants_no_more: out.requests.cut_input,
        room_left: out.conditions.room,
    }
}

#[cold]
fn boxed(error: Error) -> Box<Error> {
    Box::new(error)
}

/// Applies the policy of the stage with this `name` to the error of a call, and gives that if it is fatal.
pub(crate) fn judge(policy: &OnError, name: &Arc<str>, error: Error) -> Option<Error> {
    match policy.apply(name, error) {
        Failure::Fatal(error) => Some(error),
        Failure::Skipped | Failure::Reported(_) => None,
    }
}
