//! Moves the client on from a server that has stopped answering.
//!
//! async-nats notices a silent server only after three pings, which is three minutes by default.
//! By then a run has failed, though the other servers of its cluster are well.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::Client;

use crate::clock::{Ticks, ticks};

/// How long a connection may bring nothing at all. To drop such a one costs the client's other
/// users nothing.
const SILENT: Ticks = ticks(Duration::from_secs(5));
/// How long it may bring nothing of use, as when its server is cut off from the cluster. This is
/// longer than an election.
const USELESS: Ticks = ticks(Duration::from_secs(20));

#[derive(Default)]
pub(crate) struct Failover {
    /// The client's count of bytes received, and when that last changed.
    received: (u64, Ticks),
    /// When the connection was last down or dropped.
    last_break: Ticks,
    /// How often it was dropped in this wait. Each time doubles the patience with a silent one, so
    /// that a large message gets through a slow link in the end.
    breaks: u32,
}

impl Failover {
    /// Drops the connection if that is due. The driver has `waited` for the server in vain.
    pub(crate) fn tick(&mut self, client: &Client, now: Ticks, waited: Ticks) {
        let received = client.statistics().in_bytes.load(Relaxed);
        if received != self.received.0 {
            self.received = (received, now);
        }
        if waited == 0 {
            self.breaks = 0;
        }
        if client.connection_state() != async_nats::connection::State::Connected {
            self.last_break = now;
        }
        let useless = waited.min(now - self.last_break);
        let silent = useless.min(now - self.received.1);
        if useless >= USELESS || silent >= SILENT << self.breaks.min(2) {
            (self.last_break, self.breaks) = (now, self.breaks + 1);
            let client = client.clone();
            // If the client's queue is full, the order is not to wait there for a new connection.
            tokio::spawn(async move {
                _ = tokio::time::timeout(Duration::from_secs(1), client.force_reconnect()).await;
            });
        }
    }
}
