//! The message of a real chain, the faults that strike it, and the stages that restore its order.

use std::collections::BTreeMap;
use std::panic::resume_unwind;

use concrt::BoxError;
use concrt::prelude::*;

use super::Fault;
use crate::Tracked;

#[derive(Clone, Debug)]
pub(super) struct Message {
    pub(super) value: u64,
    /// The position of the input that this message came from, before a stage that changes the
    /// order, and whether this is the last message from that input.
    pub(super) position: (usize, bool),
    /// Whether the message only marks its position, and is to be dropped once the order is
    /// restored. In a merge, this marks the messages of the other side.
    pub(super) is_void: bool,
    pub(super) _alive: Tracked,
}

pub(super) type Messages = Pipeline<'static, Message>;

impl Message {
    pub(super) fn new(value: u64, alive: Tracked) -> Self {
        Self { value, position: (0, true), is_void: false, _alive: alive }
    }

    pub(super) fn with(self, value: u64) -> Self {
        Self { value, ..self }
    }
}

impl Fault {
    pub(super) fn apply(self, message: Message) -> Result<Message, BoxError> {
        if !self.fails_on(message.value) {
            Ok(message)
        } else if self.panics {
            resume_unwind(Box::new("planted"))
        } else {
            Err("planted".into())
        }
    }

    /// Like [`Fault::apply`], for a function that cannot return an error.
    pub(super) fn apply_or_panic(self, value: u64) -> u64 {
        if self.fails_on(value) { resume_unwind(Box::new("planted")) } else { value }
    }
}

/// Gives each message its position, for [`restore`].
pub(super) fn number(pipeline: Messages) -> Messages {
    let mut positions = 0..;
    pipeline.map(move |message| Message { position: (positions.next().unwrap(), true), ..message })
}

/// Restores the order: releases the messages of each position once all earlier positions are
/// complete.
pub(super) fn restore(pipeline: Messages) -> Messages {
    let mut next = 0;
    let mut early = BTreeMap::<usize, Vec<Message>>::new();
    pipeline.flat_map(move |message| {
        assert!(message.position.0 >= next, "{message:?} came twice");
        early.entry(message.position.0).or_default().push(message);
        let mut due = Vec::new();
        while let Some(messages) = early.remove(&next) {
            next += usize::from(messages.last().is_some_and(|last| last.position.1));
            due.extend(messages.into_iter().filter(|message| !message.is_void));
        }
        due
    })
}
