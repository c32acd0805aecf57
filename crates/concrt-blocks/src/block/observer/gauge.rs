//! Numbers of the user's own, which reports show beside a stage.

use std::fmt::Display;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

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
    value: AtomicI64,
    /// A number, and the text that reports print while the gauge has that number.
    text: Mutex<Option<(i64, Arc<str>)>>,
}

impl Gauge {
    /// Creates a gauge whose number is 0.
    pub fn new(name: &'static str) -> Self {
        Self(Arc::new(GaugeState { name, value: AtomicI64::new(0), text: Mutex::default() }))
    }

    /// Replaces the number.
    #[inline]
    pub fn set(&self, value: i64) {
        self.0.value.store(value, Relaxed);
    }

    /// Like [`set`](Self::set), and reports print `text` in the place of this number. Use it for a
    /// time or a size, for example.
    pub fn set_with_text(&self, value: i64, text: impl Display) {
        let text = text.to_string().into();
        let mut latest = lock(&self.0.text);
        *latest = Some((value, text));
        self.set(value);
    }

    /// Adds to the number, which wraps around at the limits of its type.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.value.fetch_add(amount, Relaxed);
    }

    /// Returns the number.
    #[inline]
    pub fn get(&self) -> i64 {
        self.0.value.load(Relaxed)
    }

    pub(crate) fn read(&self) -> GaugeReading {
        let latest = lock(&self.0.text);
        let value = self.get();
        let text = latest.clone().filter(|&(number, _)| number == value).map(|(_, text)| text);
        GaugeReading { name: self.0.name, value, text }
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
