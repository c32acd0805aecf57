//! Numbers of the user's own, which reports show beside a stage.

use std::fmt::Display;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use concrt_scheduler::Context;

use crate::std_lock::lock;

/// A number that your code keeps up to date, and that [profiles](crate::Profile), [stall
/// reports](crate::StallReport) and metrics show beside a stage. Clones share the number.
///
/// ```
/// use concrt_blocks::{Gauge, Pipeline};
///
/// let (bytes, mut network) = (Gauge::new("bytes"), None);
/// Pipeline::new(["to", "be"])
///     .inspect(|word| bytes.add(word.len() as i64))
///     .name("weigh")
///     .gauge(&bytes)
///     .with_network(|wired| network = Some(wired))
///     .for_each(drop)?;
/// let profile = network.expect("it has run").profile();
/// assert!(profile.to_string().contains(r#""weigh" has bytes: 4."#));
/// assert_eq!(profile.stages()[1].gauges, [("bytes", 4)]);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gauge(Arc<GaugeState>);

#[derive(Debug)]
struct GaugeState {
    name: &'static str,
    /// The number, less the milliseconds since `origin` if there is one.
    value: AtomicI64,
    origin: Option<Instant>,
    /// A number, and the text that reports print while the gauge has that number.
    text: Mutex<Option<(i64, Arc<str>)>>,
}

impl Gauge {
    /// Creates a gauge whose number is 0.
    pub fn new(name: &'static str) -> Self {
        Self::with_origin(name, None)
    }

    /// Creates a gauge whose number grows by 1 each millisecond, and that reports print as a time.
    /// Set it to 0 whenever something happens, to show how long ago that last was.
    pub fn age(name: &'static str) -> Self {
        Self::with_origin(name, Some(Context::now()))
    }

    fn with_origin(name: &'static str, origin: Option<Instant>) -> Self {
        let value = AtomicI64::new(0);
        Self(Arc::new(GaugeState { name, value, origin, text: Mutex::default() }))
    }

    #[inline]
    fn growth(&self) -> i64 {
        self.0.origin.map_or(0, |origin| (Context::now() - origin).as_millis() as i64)
    }

    /// Replaces the number.
    #[inline]
    pub fn set(&self, value: i64) {
        self.0.value.store(value.wrapping_sub(self.growth()), Relaxed);
    }

    /// Like [`set`](Self::set), and reports print `text` in the place of this number. Use it for a
    /// time or a size, for example.
    pub fn set_with_text(&self, value: i64, text: impl Display) {
        let text = text.to_string().into();
        let stored = value.wrapping_sub(self.growth());
        let mut latest = lock(&self.0.text);
        *latest = Some((value, text));
        self.0.value.store(stored, Relaxed);
    }

    /// Adds to the number, which wraps around at the limits of its type.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.value.fetch_add(amount, Relaxed);
    }

    /// Returns the number.
    #[inline]
    pub fn get(&self) -> i64 {
        self.0.value.load(Relaxed).wrapping_add(self.growth())
    }

    pub(crate) fn read(&self) -> GaugeReading {
        let growth = self.growth();
        let latest = lock(&self.0.text);
        let value = self.0.value.load(Relaxed).wrapping_add(growth);
        let text = latest.clone().filter(|&(number, _)| number == value).map(|(_, text)| text);
        let age = |_| format!("{:?}", Duration::from_millis(value.max(0) as u64)).into();
        GaugeReading { name: self.0.name, value, text: text.or_else(|| self.0.origin.map(age)) }
    }
}

/// A gauge's number at one moment.
#[derive(Clone, Debug)]
pub(crate) struct GaugeReading {
    pub(crate) name: &'static str,
    pub(crate) value: i64,
    text: Option<Arc<str>>,
}

impl GaugeReading {
    /// Lists `readings` on one line of a report, or returns `None` if there are none.
    pub(crate) fn list(readings: &[Self]) -> Option<String> {
        let shown = readings.iter().map(|Self { name, value, text }| match text {
            Some(text) => format!("{name}: {text}"),
            None => format!("{name}: {value}"),
        });
        let list = shown.reduce(|list, next| list + ", " + &next)?;
        Some(list.replace(char::is_control, " "))
    }
}
