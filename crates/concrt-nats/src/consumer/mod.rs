//! A pull consumer as a source.

mod acks;
mod dead_letter;
mod delivery;
mod driver;
mod pull;
mod stall;

use std::error::Error as _;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer};
use async_nats::jetstream::stream::ConsumerErrorKind;
use async_nats::{Client, Message, jetstream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use self::delivery::Delivery;
use self::driver::{Ends, Order};
use crate::blocks::Pipeline;
use crate::blocks::internal::{finally, positive};
use crate::receipt::Receipt;
use crate::scheduler::internal::error;
use crate::scheduler::{Backoff, BoxError, ErrorKind, Result};
use crate::wire::{OUTAGE_LIMIT, RUNTIME_GONE, explain};
use crate::{Envelope, Publisher};

/// A pull consumer on the server, from which pipelines take their messages. Those of all processes that
/// open the same one share its messages.
///
/// ```
/// # async fn example(server: &str, stop: concrt::prelude::Event) -> Result<(), concrt::BoxError> {
/// # let jetstream = async_nats::jetstream::new(async_nats::connect(server).await?);
/// use concrt_nats::{Consumer, Publisher};
///
/// let dead = Publisher::open(&jetstream, "dead").await?;
/// let jobs = Consumer::open(&jetstream, "jobs", "workers").await?.dead_letters(dead);
/// let lines = jobs.pipeline(64, |message| Ok(String::from_utf8(message.payload.to_vec())?));
/// let lines = lines.until(&stop).start();
/// while let Some(line) = lines.next_async().await? {
///     line.map(|line| println!("{line}")).ack();
/// }
/// # Ok(()) }
/// # assert!(concrt_manual::with_nats(example, "dead").is_empty());
/// ```
#[derive(Clone)]
pub struct Consumer {
    name: Arc<str>,
    remote: PullConsumer,
    client: Client,
    runtime: Handle,
    retry: Backoff,
    dead_letters: Option<Publisher>,
    outage_limit: Duration,
    /// Each driver holds a receiver until it has ended. The value is the first failure among them.
    drivers: watch::Sender<Result<(), String>>,
}

impl Consumer {
    /// Looks up the `consumer` of `stream`. Call it in a tokio runtime, which must last as long as the work.
    ///
    /// # Errors
    /// `Failed` if either does not exist, it is not a pull consumer with explicit acknowledgements, or the
    /// server does not answer.
    pub async fn open(
        jetstream: &jetstream::Context,
        stream: &str,
        consumer: &str,
    ) -> Result<Self> {
        let (name, client) = (Arc::from(format!("{stream}/{consumer}")), jetstream.client());
        let failed = |cause: String| error(ErrorKind::Failed, Some(&name), cause);
        let remote: PullConsumer =
            jetstream.get_consumer_from_stream(consumer, stream).await.map_err(|error| {
                let why = match (error.kind(), error.source()) {
                    (ConsumerErrorKind::JetStream(answer), _) => answer.to_string(),
                    (ConsumerErrorKind::InvalidConsumerType, Some(why)) => why.to_string(),
                    _ => error.to_string(),
                };
                failed(explain(&client, Some(&format!("cannot open it: {why}"))))
            })?;
        let policy = remote.cached_info().config.ack_policy;
        if policy != AckPolicy::Explicit {
            return Err(failed(format!("its ack policy is {policy:?}, and must be Explicit")));
        }
        Ok(Self {
            name,
            remote,
            client,
            runtime: Handle::current(),
            retry: Backoff::new(Duration::from_millis(100), Duration::from_secs(10)),
            dead_letters: None,
            outage_limit: OUTAGE_LIMIT,
            drivers: watch::Sender::new(Ok(())),
        })
    }

    /// Sets how often a message that fails is tried, and the delays in between. The default is 5 times, with
    /// delays from 100 ms. A lower `max_deliver` of the consumer counts instead.
    ///
    /// The server does the counting, so a delivery that ended in a stop or a crash counts too. But only a
    /// failure is a message's last try, unless `max_deliver` forbids another.
    #[must_use]
    pub fn retry(self, backoff: Backoff) -> Self {
        Self { retry: backoff, ..self }
    }

    /// Has a message stored there when its last try has failed, and then acknowledged. Without this, such a
    /// message fails the run and stays in its stream.
    ///
    /// It keeps its payload and its headers, but for those that begin with `Nats-`. It gains `Concrt-Cause`,
    /// `Concrt-Tries`, `Concrt-Stream`, `Concrt-Sequence` and `Concrt-Subject`. If that makes it too large, it
    /// fails the run and stays too.
    #[must_use]
    pub fn dead_letters(self, publisher: Publisher) -> Self {
        Self { dead_letters: Some(publisher), ..self }
    }

    /// Sets how long the server may be away before the run fails. The default is a minute.
    #[must_use]
    pub fn outage_limit(self, limit: Duration) -> Self {
        Self { outage_limit: limit, ..self }
    }

    /// An endless pipeline of what `decode` makes of the messages. An error or a panic there is a failed try
    /// of that message, and the run goes on.
    ///
    /// It holds at most `in_flight` messages that are not acknowledged yet, and tells the server that they are
    /// in progress for as long as that takes. Twice what the stages work on at once suits slow jobs, since more
    /// would keep them from other workers. Quick jobs want a few hundred, and a batch must fit.
    ///
    /// `until` is the clean stop. However the run ends, it returns only when the server knows of all that was
    /// acknowledged, and has been given back the rest. That can take half a second. What it was told just
    /// before a reconnection may be lost, and those messages come again after their `ack_wait`.
    ///
    /// # Panics
    /// If `in_flight` is 0.
    #[track_caller]
    pub fn pipeline<'env, T: Send + 'static>(
        &self,
        in_flight: usize,
        mut decode: impl FnMut(&Message) -> Result<T, BoxError> + Send + 'env,
    ) -> Pipeline<'env, Envelope<T>> {
        let limit = positive("in_flight", in_flight);
        let ((orders, inbox), (sender, deliveries)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let handle = DriverHandle { orders, outcome: Arc::default() };
        let (drivers, _receiver) = (self.drivers.clone(), self.drivers.subscribe());
        let presence = Presence { driver: handle.clone(), drivers, _receiver };
        let ends = Ends { presence, handle: handle.clone(), orders: inbox, deliveries: sender };
        self.runtime.spawn(driver::run(self.clone(), limit, ends));

        let mut source = Source {
            driver: handle.clone(),
            deliveries,
            burst: Default::default(),
            has_begun: false,
        };
        let (watcher, name) = (handle.clone(), self.name.clone());
        let decoded =
            Pipeline::from_stream(futures_util::stream::poll_fn(move |cx| source.poll(cx)))
                .name(&*self.name)
                .with_network(move |network| watcher.send(Order::Watch(network)))
                .try_map(move |mut receipt: Receipt| {
                    let value =
                        receipt.guard(|it| decode(it.message().expect("it was just delivered")));
                    Envelope { value, receipt }.transpose()
                })
                .name(format!("{}: decode", self.name))
                .skip_errors();
        finally(decoded, async move {
            handle.flush().await.map_err(|cause| error(ErrorKind::Failed, Some(&name), cause))
        })
    }

    /// Waits until its pipelines have ended, none of their envelopes is left, and the server knows what became
    /// of them. It is for envelopes that outlive their run, as those from `start` or `collect` do.
    ///
    /// # Errors
    /// `Failed` with the first trouble that one of them had with the server, or with a message's last try.
    pub async fn settled(&self) -> Result<()> {
        self.drivers.closed().await;
        let outcome = self.drivers.borrow().clone();
        outcome.map_err(|cause| error(ErrorKind::Failed, Some(&self.name), cause))
    }
}

/// It lives as long as a driver, and leaves its outcome with the consumer.
struct Presence {
    driver: DriverHandle,
    drivers: watch::Sender<Result<(), String>>,
    _receiver: watch::Receiver<Result<(), String>>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.drivers.send_modify(|first| *first = first.clone().and(self.driver.outcome()));
    }
}

/// The way to a pipeline's driver.
#[derive(Clone)]
struct DriverHandle {
    orders: mpsc::UnboundedSender<Order>,
    /// It is set when the driver fails or ends, unless that is dropped with its runtime.
    outcome: Arc<OnceLock<Result<(), String>>>,
}

impl DriverHandle {
    /// A driver that has ended has nothing left to do.
    fn send(&self, order: Order) {
        _ = self.orders.send(order);
    }

    fn outcome(&self) -> Result<(), String> {
        self.outcome.get().cloned().unwrap_or_else(|| Err(RUNTIME_GONE.into()))
    }

    async fn flush(self) -> Result<(), String> {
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
struct Source {
    driver: DriverHandle,
    deliveries: mpsc::UnboundedReceiver<Vec<Receipt>>,
    burst: std::vec::IntoIter<Receipt>,
    has_begun: bool,
}

impl Source {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Receipt, String>>> {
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

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.name).finish()
    }
}
