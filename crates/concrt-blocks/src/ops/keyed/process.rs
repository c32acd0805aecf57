//! A function of a message and its key's state that gives any number of results, and a last
//! function for each state.
//!
//! The lanes call the first function. The keyer calls the last one, in a *sweep* over all states:
//! at the end of the input, and from one timer for the states that have been idle. It gets those
//! events only while no message is in a lane or waits for one.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use concrt_scheduler::{BoxError, Context, Result};

use super::index::Index;
use super::lane::keyed_lanes;
use super::shape;
use super::states::States;
use crate::block::Gathers;
use crate::chunk::TrayWriter;
use crate::stage::{
    AnyOperator, Emitter, Operator, OperatorEvent, OperatorShape, Operators, StepContext, Style,
    Until, drive, failed,
};

/// The most sweeps in one idle time. A key is visited this often for each of its messages at most,
/// and expires this fraction of the idle time late at most.
const SWEEPS: u32 = 8;

/// What is kept for a key that has a state.
struct KeyState<K, S> {
    /// The lanes cannot reach the key in the keyer's index, so they have a second one.
    key: K,
    /// `None` only during a call, or after one that has panicked.
    state: Option<S>,
    /// When the key's latest message came, on the stage's [`StageClock`].
    last_seen: u64,
}

/// The time in nanoseconds since the stage began. Only the keyer reads the real clock, once for
/// each step.
struct StageClock {
    start: Instant,
    latest: AtomicU64,
}

impl StageClock {
    fn advance(&self) -> u64 {
        let now = (Context::now() - self.start).as_nanos() as u64;
        self.latest.store(now, Relaxed);
        now
    }

    /// Returns the instant that is `delay` after `time`, unless that is too far away to represent.
    fn after(&self, time: u64, delay: Duration) -> Option<Instant> {
        (self.start + Duration::from_nanos(time)).checked_add(delay)
    }
}

pub(crate) fn process_by_key<'env, K, S, I, O>(
    idle: Option<Duration>,
    key: impl Fn(&I) -> K + Send + Sync + 'env,
    each: impl Fn(&K, &mut Option<S>, I, &mut Emitter<'_, O>) -> Result<(), BoxError>
    + Send
    + Sync
    + 'env,
    finish: impl FnMut(K, S, &mut Emitter<'_, O>) -> Result<(), BoxError> + Send + 'env,
) -> Operators<'env>
where
    K: Hash + Eq + Send + 'static,
    S: Send + 'static,
    I: Send + 'static,
    O: Send + 'static,
{
    let states = States::new();
    let key = Arc::new(key);
    let clock = Arc::new(StageClock { start: Context::now(), latest: AtomicU64::new(0) });
    let sweeper = Sweeper {
        index: Index::new(states.clone()),
        finish,
        clock: clock.clone(),
        idle,
        has_timer: false,
        sweep: Sweep::default(),
        result: PhantomData,
    };
    let keyer = SweepingKeyer { sweeper, key: key.clone(), message: PhantomData };

    let lanes = keyed_lanes::<true, _, I, O>(states, move |cell, message, out| {
        let entry =
            cell.get_or_insert_with(|| KeyState { key: key(&message), state: None, last_seen: 0 });
        entry.last_seen = clock.latest.load(Relaxed);
        let outcome = each(&entry.key, &mut entry.state, message, out);
        if entry.state.is_none() {
            *cell = None;
        }
        refuse_timer(out).and(outcome)
    });
    let shape = OperatorShape { style: Style::Eager, ..shape::<I, O>(Some(Gathers::Totals)) };
    Operators { keyer: Some(Box::new(keyer)), ..Operators::of_factory(shape, lanes) }
}

/// Fails if the user's function has set a timer, which nothing would ever answer.
#[inline]
fn refuse_timer<O>(out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
    match out.step().requests.timer.take() {
        Some(_) => Err("`set_timer` does not fit `process_by_key`; use `expire_after`".into()),
        None => Ok(()),
    }
}

struct SweepingKeyer<K, S, F, G, I, O> {
    sweeper: Sweeper<K, S, G, O>,
    key: Arc<F>,
    message: PhantomData<fn(I)>,
}

impl<K: Hash + Eq, S, F: Fn(&I) -> K, G, I, O> AnyOperator for SweepingKeyer<K, S, F, G, I, O>
where
    G: FnMut(K, S, &mut Emitter<'_, O>) -> Result<(), BoxError>,
    I: Send + 'static,
    O: Send + 'static,
{
    fn run_step(&mut self, tray: &mut TrayWriter, step: &mut StepContext) -> Result<()> {
        let sweeper = &mut self.sweeper;
        match step.event {
            Some(OperatorEvent::Prune) => {
                sweeper.index.prune(&step.keys);
                Ok(())
            }
            Some(_) => drive(sweeper, tray, step),
            None => {
                if let Some(idle) = sweeper.idle {
                    let now = sweeper.clock.advance();
                    if !std::mem::replace(&mut sweeper.has_timer, true) {
                        step.requests.timer = Some(sweeper.clock.after(now, idle));
                    }
                }
                sweeper.index.list_keys(&*self.key, tray, step)
            }
        }
    }
}

/// Calls the last function on the states that are due, as far as there is room for results.
struct Sweeper<K, S, G, O> {
    index: Index<K, KeyState<K, S>>,
    finish: G,
    clock: Arc<StageClock>,
    /// How long a key must be idle to expire, or `None` if keys never do.
    idle: Option<Duration>,
    /// Whether the timer is set, or will be at the end of the sweep.
    has_timer: bool,
    sweep: Sweep,
    result: PhantomData<fn() -> O>,
}

/// The progress of one sweep.
#[derive(Default)]
struct Sweep {
    /// The numbers of the keys that are still to be visited.
    unvisited: Range<usize>,
    /// The states that were last seen before this time are due.
    due_before: u64,
    /// The earliest time at which one of the states that stay was last seen.
    oldest_kept: Option<u64>,
    /// How many states have been taken.
    taken: usize,
}

impl<K: Hash + Eq, S, G, O> Sweeper<K, S, G, O> {
    /// Takes out the next state that is due.
    fn take_next_due(&mut self) -> Option<KeyState<K, S>> {
        let Sweep { unvisited, due_before, oldest_kept, taken } = &mut self.sweep;
        let segments = self.index.states.segments();
        unvisited.find_map(|number| {
            // SAFETY: this is an event other than a prune, so no lane has a message.
            let mut cell = unsafe { segments.state(number) };
            let last_seen = cell.as_ref()?.last_seen;
            if last_seen >= *due_before {
                *oldest_kept = Some(oldest_kept.unwrap_or(u64::MAX).min(last_seen));
                return None;
            }
            *taken += 1;
            cell.take()
        })
    }

    /// Sets the timer for the next sweep, and frees the memory of the keys that have gone.
    fn end_sweep(&mut self, out: &mut Emitter<'_, O>) {
        let deadline = self.idle.zip(self.sweep.oldest_kept).and_then(|(idle, oldest)| {
            let soonest = self.clock.after(self.clock.advance(), idle / SWEEPS);
            self.clock.after(oldest, idle).max(soonest)
        });
        self.has_timer = deadline.is_some();
        out.set_deadline(deadline);
        if self.index.states.count_vacated(self.sweep.taken) {
            self.index.prune(&[]);
        }
    }
}

impl<K: Hash + Eq, S, G, O: Send + 'static> Operator for Sweeper<K, S, G, O>
where
    G: FnMut(K, S, &mut Emitter<'_, O>) -> Result<(), BoxError>,
{
    type In = ();
    type Out = O;
    const STYLE: Style = Style::Eager;

    fn on_message(&mut self, (): (), _: &mut Emitter<'_, O>) -> Result<()> {
        unreachable!("it gets only events")
    }

    fn on_event(&mut self, event: OperatorEvent, out: &mut Emitter<'_, O>) -> Result<()> {
        if out.step().is_failing {
            out.set_timer(None);
            return Ok(());
        }
        // The suspension comes first, so that the sweep goes on after an error that is skipped.
        out.suspend(Until::Room);
        if event != OperatorEvent::Resume {
            let due_before = match self.idle.filter(|_| event == OperatorEvent::Timer) {
                Some(idle) => {
                    let idle = u64::try_from(idle.as_nanos()).unwrap_or(u64::MAX);
                    (self.clock.advance() + 1).saturating_sub(idle)
                }
                None => u64::MAX,
            };
            self.sweep =
                Sweep { unvisited: 0..self.index.number_count(), due_before, ..Sweep::default() };
            // No error of a `Close` can be skipped, so the calls begin with the next event.
            return Ok(());
        }
        while out.step().room > 0 && !out.is_cut() {
            let Some(KeyState { key, state, .. }) = self.take_next_due() else {
                out.step().requests.suspend = None;
                self.end_sweep(out);
                break;
            };
            out.step().room -= 1;
            if let Some(state) = state {
                let outcome = (self.finish)(key, state, out);
                refuse_timer(out).and(outcome).map_err(failed)?;
            }
        }
        Ok(())
    }
}
