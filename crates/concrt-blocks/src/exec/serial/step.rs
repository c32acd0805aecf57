//! One step of a serial block: take the runner out, run user code under no lock, put it back.

use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use concrt_scheduler::internal::{Alarm, busy_clock};
use concrt_scheduler::{Error, Result};

use super::{ALARM, Demand, OPERATOR, Release, Runner, Running, Serial, Step, Suspension, Timer};
use crate::core::{Engine, Locked, Phase, Signal, State, longest_run, signal_waker, trim};
use crate::exec::call::{Cost, Failure, Meter};
use crate::exec::emitter::{Conditions, Requests};
use crate::exec::{Emitter, Event, OnError, Style, Until, tray};
use crate::profile::Occupancy;

/// What a step is given when it leaves the lock.
struct Plan {
    step: Step,
    /// How many inputs it has.
    count: usize,
    conditions: Conditions,
    /// The block's count of results before it.
    produced: u64,
}

/// What a step brings back.
struct Outcome {
    conditions: Conditions,
    requests: Requests,
    has_erred: bool,
    fatal: Option<Error>,
    held: Option<usize>,
    has_ready: bool,
    /// What has become of the timer, if anything.
    timer: Option<Timer>,
}

impl<I: Send + 'static, O: Send + 'static> Engine<Serial<I, O>> {
    #[inline]
    pub(super) fn step<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, Serial<I, O>>,
        step: Step,
    ) -> Locked<'a, Serial<I, O>> {
        let State { kind, store } = &mut *state;
        if step == Step::Retire {
            kind.retire(store);
            return state;
        }
        let available = if kind.suspension.is_some() { usize::MAX } else { kind.inbox.len() };
        let (began, is_sampled) = (kind.pace.start(available), store.metering.take_sample());
        if kind.is_lone(step) && began.is_none() && !is_sampled {
            return self.lone_step(state);
        }
        self.full_step(state, step, began, is_sampled)
    }

    /// Taking messages from the inbox changes nothing for anyone else.
    #[inline(always)]
    pub(super) fn unlock_for_step(&self, state: Locked<'_, Serial<I, O>>) {
        if state.store.output.is_routing_due() {
            self.commit(state);
        }
    }

    #[inline(never)]
    fn full_step<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, Serial<I, O>>,
        step: Step,
        began: Option<Instant>,
        is_sampled: bool,
    ) -> Locked<'a, Serial<I, O>> {
        let (runner, style) = (state.kind.runner.take(), state.kind.style);
        let mut runner = runner.expect("a step is chosen only while the runner is in");
        let plan = state.plan(step, &mut runner);
        state.store.note_occupancy(Occupancy::Calling);
        self.unlock_for_step(state);

        let is_watched = plan.count > 1 || style != Style::Function;
        let meter = Meter { began, is_watched, is_sampled, sleeps: false };
        let (outcome, cost) = meter.run(self, self, || self.perform(&mut runner, &plan, style));

        let Requests { close, cut_input, .. } = outcome.requests;
        let ends_input = close || cut_input || outcome.fatal.is_some();
        let mut state = if ends_input { self.lock() } else { self.relock() };
        state.conclude(runner, &plan, outcome, cost);
        if close {
            self.close_itself(&mut state.store);
        }
        state
    }

    #[inline]
    fn perform(self: &Arc<Self>, runner: &mut Runner<I, O>, plan: &Plan, style: Style) -> Outcome {
        let Runner { operator, on_error, run, weights, writer, alarm, waker, spilled } = runner;
        let mut spill = |result, weight| {
            *spilled += 1;
            self.spill(result, weight);
        };
        let (slots, cut) = writer.open();
        let mut out = Emitter::new(&mut spill, cut, plan.conditions);
        (out.slots, out.weights) = (Some(slots), weights);
        if style == Style::Async {
            out.waker = waker.get_or_insert_with(|| {
                signal_waker(Arc::downgrade(self) as _, || Signal::Wake(OPERATOR))
            });
        }
        // At the close there is no message to skip, and a failed finish must not pass for success.
        let policy =
            if plan.step == Step::Tell(Event::Close) { &OnError::Fail } else { &*on_error };
        let mut timer = None;
        let called = policy.call(&**self, || match plan.step {
            Step::Tell(Event::Timer) => {
                // The wake-up may be that of a timer which has been replaced since.
                timer = Some(self.poll_alarm(alarm)?);
                if timer != Some(Timer::Woken) {
                    return Ok(());
                }
                (*alarm, timer) = (Alarm::default(), Some(Timer::Off));
                operator.on_event(Event::Timer, &mut out)
            }
            Step::Tell(event) => operator.on_event(event, &mut out),
            _ => operator.on_run(run, &mut out),
        });

        let (conditions, requests, mut has_erred) = (out.conditions, out.requests, false);
        let mut settle = |failure: Failure| {
            has_erred = true;
            failure.settle(&**self)
        };
        let (mut fatal, mut held) = (called.err().and_then(&mut settle), None);
        let mut has_ready = true;
        if style == Style::PULLED && fatal.is_some() {
            // It runs no user code to tell, and may have given what it held just before it failed.
            held = Some(operator.held());
        } else if fatal.is_none() && style != Style::Function {
            let asked = OnError::Fail.call(&**self, || {
                (held, has_ready) = (Some(operator.held()), operator.has_ready());
                if let Some(deadline) = requests.timer {
                    *alarm = Alarm::new(deadline);
                    timer = Some(self.poll_alarm(alarm)?);
                }
                Ok(())
            });
            fatal = asked.err().and_then(settle);
        }
        Outcome { conditions, requests, has_erred, fatal, held, has_ready, timer }
    }

    /// Has the block woken when `alarm` rings, and tells how it stands.
    fn poll_alarm(self: &Arc<Self>, alarm: &mut Alarm) -> Result<Timer> {
        match alarm.poll(&signal_waker(Arc::downgrade(self) as _, || Signal::Wake(ALARM))) {
            Poll::Ready(rung) => rung.map(|()| Timer::Woken),
            Poll::Pending => Ok(if alarm.is_set() { Timer::Set } else { Timer::Off }),
        }
    }

    /// Takes a result that the tray has no slot for.
    #[cold]
    fn spill(&self, result: O, weight: usize) {
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        kind.collect(store);
        store.produce(|output| output.push(result, weight));
        self.commit(state);
    }
}

impl<I: Send + 'static, O: Send + 'static> State<Serial<I, O>> {
    #[inline]
    fn plan(&mut self, step: Step, runner: &mut Runner<I, O>) -> Plan {
        let Self { kind, store } = self;
        kind.input_weights.clear();
        kind.is_woken &= step == Step::Tell(Event::Timer);
        match step {
            Step::Run => {
                if kind.demand == Demand::Awaited && store.has_demand() {
                    kind.demand = Demand::After(store.accounts.accepted());
                }
                // In a cycle that is being drained, a message may come after the end was announced.
                kind.knows_of_close = false;
                if kind.gathers.is_some() && kind.release == Release::Done {
                    kind.release = Release::Possible;
                }
                let count = kind.ahead_of_timer(store).unwrap_or(kind.inbox.len());
                let count = count.min(kind.pace.limit());
                kind.inbox
                    .take_run(count, &mut runner.run, |weights| kind.input_weights.extend(weights));
                kind.inbox.trim();
                runner.weights.clone_from(&kind.input_weights);
            }
            Step::Tell(Event::Timer) => kind.timer = Timer::Off,
            Step::Tell(Event::Release | Event::Close) => kind.release = Release::Done,
            _ => {}
        }
        let room = match (kind.style, step) {
            (Style::Eager | Style::Async, Step::Run) => {
                kind.room(runner.weights.iter().copied().max().unwrap_or(1), store).left
            }
            (Style::Eager | Style::Async, _) => {
                kind.room(kind.latest_weight, store).left.min(kind.pace.limit())
            }
            _ => 0,
        };
        // A batch weighs as many as it has messages.
        let is_weighted = kind.inbox.is_weighted() || kind.style == Style::PULLED;
        let count = runner.run.len();
        let slots = (count + std::mem::take(&mut runner.spilled)).max(room).min(longest_run::<O>());
        if !runner.writer.has(slots, is_weighted) {
            (runner.writer, kind.reader) = tray::tray(slots.next_power_of_two(), is_weighted);
        }
        kind.reader.rewind(&mut runner.writer);
        kind.running = Some(Running { since: busy_clock(), counted: 0, given: 0 });
        let (is_unread, is_failing) = (store.is_unread(), store.life.cause().is_some());
        let conditions = Conditions { weight: kind.latest_weight, room, is_unread, is_failing };
        Plan { step, count, conditions, produced: store.accounts.produced() }
    }

    #[inline]
    fn conclude(
        &mut self,
        mut runner: Box<Runner<I, O>>,
        plan: &Plan,
        outcome: Outcome,
        Cost { took, usage, .. }: Cost,
    ) {
        let Self { kind, store } = self;
        let Outcome { conditions, requests, has_erred, fatal, held, has_ready, timer } = outcome;
        kind.collect(store);
        let taken = plan.count - runner.run.len();
        // That leaves the message that failed, if one did.
        kind.count_processed(
            taken - kind.running.as_ref().map_or(0, |running| running.counted),
            store,
        );
        if kind.style.is_on_demand() {
            store.admission.remove(taken as u128);
        }
        while let Some(message) = runner.run.pop_back() {
            kind.inbox.push_front(message, kind.input_weights.pop().unwrap_or(1));
        }
        trim(&mut runner.run);
        (kind.runner, kind.running) = (Some(runner), None);
        (kind.latest_step, kind.latest_weight) = (plan.step, conditions.weight);
        kind.knows_of_close |= plan.step == Step::Tell(Event::Close);

        store.metering.add_sample(usage);
        if let Some(took) = took {
            kind.pace.learn(taken.max(plan.conditions.room - conditions.room), took);
        }
        if requests.suspend == Some(Until::Woken) {
            kind.suspension = Some(Suspension::Pending);
        } else if requests.suspend.is_some() {
            let is_full = kind.room(kind.latest_weight, store).left == 0;
            kind.suspension = Some(if is_full { Suspension::Full } else { Suspension::Yielded });
        } else if plan.step == Step::Tell(Event::Resume) {
            kind.suspension = None;
        }
        if let Some(held) = held {
            kind.set_held(held, store);
        }
        kind.release_charges(kind.unfinished(), store);
        kind.gate.iter_mut().for_each(|gate| gate.end_turn(store));
        // A wake-up that came during the step stands, since it may be the new timer's.
        if let Some(timer) = timer.filter(|_| kind.timer != Timer::Woken) {
            kind.timer = timer;
        }
        if kind.style.is_on_demand() {
            let has_given = store.accounts.produced() > plan.produced;
            let is_free =
                kind.style == Style::DELAYING && kind.held == 0 && kind.timer == Timer::Off;
            kind.is_polled &= !has_given;
            kind.demand = match (plan.step, kind.demand) {
                _ if !has_ready && is_free => Demand::Relayed,
                _ if !has_ready => Demand::Ignored,
                (Step::Tell(Event::Demand), _) if !has_given => Demand::Ignored,
                (Step::Tell(Event::Demand), _) | (_, Demand::Ignored | Demand::Relayed) => {
                    Demand::Awaited
                }
                (_, unchanged) => unchanged,
            };
            store.output.offer_again();
        }
        store.accounts.count_errors(usize::from(has_erred));
        store.accounts.lose(requests.dropped);

        if requests.cut_input {
            store.cut_input(&mut kind.inbox);
        }
        match (fatal, plan.step) {
            (Some(error), Step::Run | Step::Tell(Event::Resume)) => store.fail_at_latest(error),
            (Some(error), _) => store.fail(Phase::Halted, error),
            (None, _) => {}
        }
    }
}
