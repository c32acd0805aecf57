//! Notices a message that costs the worker its connection at each delivery.
//!
//! async-nats drops the connection over a message that it cannot read, and tells nobody which. The
//! messages behind it are lost with it, and come again behind it. The sign is a row of
//! reconnections between which the consumer's oldest unacknowledged message stays the same.

use super::settings::Info;

const RECONNECTIONS: u32 = 3;

#[derive(Default)]
pub(super) struct Jam {
    /// There has been a reconnection since the last lookup.
    pub(super) has_reconnected: bool,
    /// The consumer's ack floor, and how many reconnections have left it there.
    floor: u64,
    reconnections: u32,
}

impl Jam {
    /// While this holds, the worker pulls one message at a time, which frees those behind the bad one.
    pub(super) fn is_likely(&self) -> bool {
        self.reconnections >= RECONNECTIONS
    }

    /// Takes in a fresh `info` while the worker has `held` messages. Gives the words for a new jam.
    pub(super) fn note(&mut self, info: &Info, held: usize) -> Option<String> {
        if std::mem::replace(&mut self.floor, info.ack_floor.stream_seq) != self.floor {
            self.reconnections = 0;
        }
        let has_lost_some =
            std::mem::take(&mut self.has_reconnected) && info.num_ack_pending > held;
        self.reconnections += u32::from(has_lost_some);
        (has_lost_some && self.reconnections == RECONNECTIONS).then(|| {
            format!(
                "keeps losing its connection, and its first message after number {} stays \
                 unacknowledged. If the server is well, async-nats cannot read that message: its \
                 subject has white space beyond ASCII, or its headers are malformed. Delete it \
                 from the stream. Until then this worker takes one message at a time.",
                self.floor
            )
        })
    }
}
