//! One step of a serial block: take the runner out, run user code under no lock, put it back.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use concrt_scheduler::internal::{Alarm, busy_clock, catch, on_behalf_of, watch};
use concrt_scheduler::{Context, Result};

use super::logic::{Requests, Spill};
use super::{Emitter, Hook, Runner, Running, Serial, Step, Style, Timer, tray};
use crate::engine::on_error::failure;
use crate::engine::queue::trim;
use crate::engine::{Core, Locked, Phase, Signal, State, Tag, poker};

/// What a step is told before it leaves the lock.
struct Plan {
    step: Step,
    style: Style,
    /// How many inputs it has.
    count: usize,
    room: usize,
    weight: usize,
    unread: bool,
    failing: bool,
}

/// What a step brings back.
struct Report {
    /// An error here fails the block.
    outcome: Result<()>,
    erred: bool,
    requests: Requests,
    held: Option<usize>,
    /// What has become of the timer, if anything.
    timer: Option<Timer>,
    room_used: usize,
}

impl<I: Send + 'static, O: Send + 'static> Core<Serial<I, O>> {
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
        let mut runner = kind.runner.take().expect("a step is chosen only while the runner is in");

        let available = if kind.suspended { usize::MAX } else { kind.inbox.len() };
        match step {
            Step::Run => {
                if kind.hungry && store.has_taker() {
                    kind.serve_after.get_or_insert(store.ledger.accepted);
                }
                kind.latest = kind.inbox.take_run(&mut runner.run, kind.pace.limit());
                kind.inbox.trim();
            }
            Step::Hook(Hook::Timer) => kind.timer = Timer::Off,
            _ => {}
        }
        let plan = Plan {
            step,
            style: kind.style,
            count: runner.run.len(),
            room: match kind.style {
                Style::Eager if step == Step::Run => kind.room(store),
                Style::Eager => kind.room(store).min(kind.pace.limit()),
                _ => 0,
            },
            weight: kind.latest.weight,
            unread: store.is_unread(),
            failing: store.cause().is_some(),
        };
        let slots = plan.count.max(plan.room);
        if runner.writer.slots() < slots {
            (runner.writer, kind.reader) = tray::tray(slots.next_power_of_two());
        }
        kind.reader.begin_run();
        kind.running = Some(Running { since: busy_clock(), counted: 0, results: 0 });
        let (produced, began) = (store.ledger.produced, kind.pace.start(available));
        let watched = plan.count > 1 || kind.style != Style::Function;
        // Taking a run changes nothing for anyone else.
        if store.is_routing_due() {
            self.commit(state)
        } else {
            drop(state)
        }

        if watched {
            watch(Some(self.clone()));
        }
        let report = on_behalf_of(self, || self.perform(&mut runner, &plan));
        if watched {
            watch(None);
        }
        let took = began.map(|began| Context::now() - began);

        let mut state = self.lock();
        state.conclude(runner, &plan, report, took, produced);
        state
    }

    #[inline]
    fn perform(&self, runner: &mut Runner<I, O>, plan: &Plan) -> Report {
        let Runner { driver, on_error, run, writer, alarm } = runner;
        let &Plan { step, room, weight, unread, failing, .. } = plan;
        let (requests, thread_bound) = (Requests::default(), PhantomData);
        let mut out = Emitter {
            tray: writer,
            block: self,
            requests,
            weight,
            room,
            unread,
            failing,
            thread_bound,
        };
        let mut timer = None;
        let outcome = failure(catch(|| match step {
            Step::Hook(Hook::Timer) => {
                // The poke may be that of a timer which has been replaced since.
                timer = Some(self.consult(alarm)?);
                if timer != Some(Timer::Poked) {
                    return Ok(());
                }
                (*alarm, timer) = (Alarm::default(), Some(Timer::Off));
                driver.hook(Hook::Timer, &mut out)
            }
            Step::Hook(hook) => driver.hook(hook, &mut out),
            _ => driver.run(run, &mut out),
        }));
        let (requests, room_used, erred) = (out.requests, room - out.room, outcome.is_err());
        let outcome = outcome.map_err(|error| self.blame(error)).or_else(|error| match step {
            // There is no message to skip, and a failed finish must not pass for success.
            Step::Hook(Hook::Close) => Err(error),
            _ => on_error.absorb(error, self),
        });

        let mut held = None;
        let aftermath = || {
            held = (plan.style == Style::Lazy).then(|| driver.holds());
            if let Some(deadline) = requests.timer {
                *alarm = Alarm::new(deadline);
                timer = Some(self.consult(alarm)?);
            }
            Ok(())
        };
        let outcome = match outcome {
            Ok(()) if plan.style == Style::Lazy => {
                catch(aftermath).flatten().map_err(|error| self.blame(error))
            }
            outcome => outcome,
        };
        Report { outcome, erred, requests, held, timer, room_used }
    }

    /// Has the block poked when `alarm` rings, and tells how it stands.
    fn consult(&self, alarm: &mut Alarm) -> Result<Timer> {
        let waker: Waker = poker(self.this.clone(), || Signal::Poke);
        match alarm.poll(&waker) {
            Poll::Ready(rung) => rung.map(|()| Timer::Poked),
            Poll::Pending => Ok(if alarm.is_set() { Timer::Set } else { Timer::Off }),
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> State<Serial<I, O>> {
    #[inline]
    fn conclude(
        &mut self,
        mut runner: Box<Runner<I, O>>,
        plan: &Plan,
        report: Report,
        took: Option<Duration>,
        produced: u64,
    ) {
        let Self { kind, store } = self;
        kind.harvest(store, 0);
        kind.reader.rewind(&mut runner.writer);
        let taken = plan.count - runner.run.len();
        // That leaves the message that failed, if one did.
        store.count_processed(
            taken - kind.running.take().map_or(0, |running| running.counted),
            kind.latest,
        );
        while let Some(message) = runner.run.pop_back() {
            kind.inbox.push_front(message, kind.latest);
        }
        trim(&mut runner.run);
        kind.runner = Some(runner);

        if let Some(took) = took {
            kind.pace.learn(taken.max(report.room_used), took);
        }
        if kind.style == Style::Eager {
            kind.suspended = report.requests.suspend
                || (kind.suspended && plan.step != Step::Hook(Hook::Demand));
            kind.filled = kind.room(store) == 0;
        }
        if let Some(held) = report.held {
            store.gate.add(held as u128);
            store.gate.remove(std::mem::replace(&mut kind.held, held) as u128);
            let demanded = plan.step == Step::Hook(Hook::Demand);
            kind.hungry = !demanded || store.ledger.produced > produced;
            kind.serve_after.take_if(|_| demanded);
            store.ask_links_again();
        }
        // A poke that came during the step stands, since it may be the new timer's.
        if let Some(timer) = report.timer.filter(|_| kind.timer != Timer::Poked) {
            kind.timer = timer;
        }
        kind.timer_went_last = plan.step == Step::Hook(Hook::Timer);
        kind.told_of_close |= plan.step == Step::Hook(Hook::Close);
        store.ledger.errors += u64::from(report.erred);
        if report.requests.close {
            store.close();
        }
        if let Err(error) = report.outcome {
            store.fail(Phase::Halted, error);
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Spill<O> for Core<Serial<I, O>> {
    fn spill(&self, tray: &mut tray::Writer<O>, result: O, weight: usize) {
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        kind.harvest(store, 1);
        kind.reader.rewind(tray);
        store.produce(|outbox| outbox.push(result, Tag::weighing(weight)));
        // A function's one result is passed on as soon as its step ends.
        if kind.style != Style::Function {
            self.commit(state);
        }
    }
}
