//! Refuses an ask that would wait for ever behind a key of a registry.
//!
//! A message for a key whose actor is ending goes to the next actor, which starts only after that
//! end. So if the ending actor waits for the asker, nobody has made a mistake and yet none can go on.

use std::sync::{Arc, Weak};

use crate::life::Life;
use crate::scheduler::internal::{Activity, error};
use crate::scheduler::{ErrorKind, Result};

/// A longer chain of asks is taken to be a cycle that the asker is not part of.
const LONGEST_CHAIN: usize = 4096;

/// An ask for which an actor waits, or has waited.
#[derive(Clone)]
pub(crate) struct Question {
    pub(super) asked: Weak<Life>,
    /// The message is for the successor of the actor that was asked.
    pub(super) is_behind_end: bool,
    /// The asker holds it while it waits, and the `Reply` until that is used.
    pub(super) slot: Weak<dyn Send + Sync>,
}

impl Question {
    fn is_open(&self) -> bool {
        self.slot.strong_count() > 1
    }
}

/// Puts the `question` of `asker` on record. Of several that close a cycle at once, the last to do
/// that is sure to find the others.
///
/// # Errors
/// `InvalidState` if it closes a cycle through an actor that is ending.
pub(super) fn pose(asker: &Arc<Life>, mut question: Question) -> Result<()> {
    asker.set_question(question.clone());
    let mut ending = None;
    for _ in 0..LONGEST_CHAIN {
        let Some(asked) = question.asked.upgrade().filter(|_| question.is_open()) else { break };
        if question.is_behind_end {
            ending = Some(asked.name().clone());
        }
        if Arc::ptr_eq(&asked, asker) {
            let cause = "this ask closes a cycle through a key whose actor is stopping; the message \
                         will be handled after that stop, with nobody waiting for the answer";
            return ending
                .map_or(Ok(()), |key| Err(error(ErrorKind::InvalidState, Some(&key), cause)));
        }
        let Some(next) = asked.question() else { break };
        question = next;
    }
    Ok(())
}
