//! How a pipeline and its envelopes talk to their driver.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::sync::{mpsc, oneshot, watch};

use super::jobs::Key;
use crate::blocks::Network;
use crate::receipt::{Receipt, Verdict};
use crate::wire::RUNTIME_GONE;

/// How a driver has fared.
pub(super) type Outcome = Result<(), String>;

pub(super) enum Order {
    Watch(Network),
    Begin,
    Settle(Key, Verdict),
    Stop,
    /// Stops, and answers when the server knows all verdicts so far.
    Flush(oneshot::Sender<Outcome>),
}

/// The driver's side of its channels.
pub(super) struct Ends {
    pub(super) presence: Presence,
    pub(super) handle: DriverHandle,
    pub(super) orders: mpsc::UnboundedReceiver<Order>,
    pub(super) deliveries: mpsc::UnboundedSender<Vec<Receipt>>,
}

/// Makes both sides for a new driver, which counts among `drivers` until its side is dropped.
pub(super) fn connect(drivers: &watch::Sender<Outcome>) -> (Source, Ends) {
    let (to_driver, orders) = mpsc::unbounded_channel();
    let (deliveries, from_driver) = mpsc::unbounded_channel();
    let handle = DriverHandle { orders: to_driver, outcome: Arc::default() };
    let presence = Presence {
        driver: handle.clone(),
        drivers: drivers.clone(),
        _receiver: drivers.subscribe(),
    };
    let source = Source {
        driver: handle.clone(),
        deliveries: from_driver,
        burst: Default::default(),
        has_begun: false,
    };
    (source, Ends { presence, handle, orders, deliveries })
}

/// It lives as long as a driver, and leaves its outcome with the consumer.
pub(super) struct Presence {
    driver: DriverHandle,
    drivers: watch::Sender<Outcome>,
    _receiver: watch::Receiver<Outcome>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.drivers.send_modify(|first| *first = first.clone().and(self.driver.outcome()));
    }
}

/// The way to a pipeline's driver.
#[derive(Clone)]
pub(super) struct DriverHandle {
    pub(super) orders: mpsc::UnboundedSender<Order>,
    /// It is set when the driver fails or ends, unless that is dropped with its runtime.
    pub(super) outcome: Arc<OnceLock<Outcome>>,
}

impl DriverHandle {
    /// A driver that has ended has nothing left to do.
    pub(super) fn send(&self, order: Order) {
        _ = self.orders.send(order);
    }

    fn outcome(&self) -> Outcome {
        self.outcome.get().cloned().unwrap_or_else(|| Err(RUNTIME_GONE.into()))
    }

    pub(super) async fn flush(self) -> Outcome {
        let (answer, flushed) = oneshot::channel();
        self.send(Order::Flush(answer));
        // An order that is sent while the driver ends may be neither obeyed nor dropped.
        if self.orders.is_closed() {
            return self.outcome();
        }
        flushed.await.unwrap_or_else(|_| self.outcome())
    }
}

/// The driver pulls from the first poll of this until it is dropped.
pub(super) struct Source {
    pub(super) driver: DriverHandle,
    deliveries: mpsc::UnboundedReceiver<Vec<Receipt>>,
    burst: std::vec::IntoIter<Receipt>,
    has_begun: bool,
}

impl Source {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Receipt, String>>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.driver.send(Order::Begin);
        }
        loop {
            if let Some(receipt) = self.burst.next() {
                return Poll::Ready(Some(Ok(receipt)));
            }
            match ready!(self.deliveries.poll_recv(cx)) {
                Some(burst) => self.burst = burst.into_iter(),
                None => return Poll::Ready(self.driver.outcome().err().map(Err)),
            }
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.driver.send(Order::Stop);
    }
}
