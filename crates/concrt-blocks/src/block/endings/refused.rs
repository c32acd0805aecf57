//! Lets go of a refused message that `?` has put into an error.
//!
//! The cause of a failure is shared and may be kept for good, and nobody can take the message out
//! of it again. A `Reply` or a `Sender` in there would keep somebody waiting. Since the message's
//! type is not known, a `SendError` is reached through the one call that passes through every
//! wrapper: `source`.

use std::cell::Cell;
use std::error::Error;

use concrt_scheduler::internal::sync::local;

use crate::block::lock::user_code;

/// A chain of sources may be a circle.
const DEEPEST: usize = 8;

local! {
    static IS_SHEDDING: Cell<bool> = Cell::new(false);
}

/// Drops the messages of the `SendError`s in `cause`, which is about to become that of a failure.
#[cold]
pub fn shed_messages(cause: &(dyn Error + 'static)) {
    let set = |is| IS_SHEDDING.try_with(|it| it.replace(is)).unwrap_or(false);
    let outer = set(true);
    _ = user_code(|| {
        let chain = std::iter::successors(Some(cause), |&it| {
            (!it.is::<concrt_scheduler::Error>()).then(|| it.source())?
        });
        chain.take(DEEPEST).count()
    });
    set(outer);
}

pub(crate) fn is_shedding() -> bool {
    IS_SHEDDING.try_with(Cell::get).unwrap_or(false)
}
