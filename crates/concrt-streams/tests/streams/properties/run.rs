//! Runs a scenario for real.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::time::Duration;

use concrt_streams::blocks::scheduler::{BoxError, ErrorKind};
use concrt_streams::blocks::{Pipeline, Source, UnboundedBuffer};
use concrt_streams::checkpoint::Job;
use concrt_streams::{EventTime, Joined, KeyContext, Late, Timed, Timestamp, Window};

use super::scenario::{Event, Fault, Input, LatePolicy, Operator, Outcome, Scenario, process};
use crate::checkpoints::support::{Items, Ledger};

fn nanos(count: i64) -> Duration {
    Duration::from_nanos(count as u64)
}

/// Panics without printing, if `fault` is the `planned` one.
fn panic_at(planned: Fault, fault: Fault) {
    if planned == fault {
        resume_unwind(Box::new(format!("{fault:?}")));
    }
}

fn fail_at(planned: Fault, fault: Fault) -> Result<(), BoxError> {
    if planned == fault { Err(format!("{fault:?}").into()) } else { Ok(()) }
}

/// Calls an operator on `events`, with its state saved if they are those of a job.
macro_rules! operate {
    ($is_job:expr, $events:ident.$operator:ident($($argument:expr),*)) => {
        match $is_job {
            true => $events.saved("state").$operator($($argument),*),
            false => $events.$operator($($argument),*),
        }
    };
}

/// Where the late events of one input end up.
struct LateEvents<'a> {
    called: &'a Mutex<Outcome>,
    sent: UnboundedBuffer<Late<Event>>,
}

fn note_late(outcome: &Mutex<Outcome>, index: usize, late: Late<Event>) {
    outcome.lock().unwrap().late[index].push((late.event.id, late.watermark.as_nanos()));
}

fn timed<'a>(
    (input, index): (&'a Input, usize),
    job: Option<&Job>,
    fault: Fault,
    late: &'a LateEvents,
) -> Timed<'a, Event> {
    let end = input.fails_at_end.then(|| Err(format!("input {index}")));
    let mut events = match job {
        Some(job) => job.source(&index.to_string(), Items::new(input.events.clone())).unwrap(),
        None => Pipeline::try_new(input.events.iter().copied().map(Ok).chain(end)),
    };
    if let Some(capacity) = input.capacity {
        events = events.capacity(capacity);
    }
    let time = move |event: &Event| {
        panic_at(fault, Fault::Time(event.id));
        Timestamp::from_nanos(event.time)
    };
    let mut timed = events.event_time(time, nanos(input.lateness));
    if let Some(leap) = input.max_leap {
        timed = timed.max_leap(nanos(leap));
    }
    match input.policy {
        LatePolicy::Fail => timed,
        LatePolicy::Drop => timed.drop_late(),
        LatePolicy::Send => timed.late_to(&late.sent),
        LatePolicy::Call => timed.on_late(move |event| {
            fail_at(fault, Fault::Function(event.event.id))?;
            note_late(late.called, index, event);
            Ok(())
        }),
    }
}

/// With a `ledger`, the scenario is a job that begins or resumes there.
pub fn run(scenario: &Scenario, width: usize, ledger: Option<&Ledger<Outcome>>) -> Outcome {
    let Scenario { ref inputs, split, operator, fault, skips } = *scenario;
    let (job, given) = (ledger.map(Ledger::job), ledger.cloned().unwrap_or_default().results);
    given.lock().unwrap().late.resize(inputs.len(), Vec::new());
    let late = Vec::from_iter(
        inputs.iter().map(|_| LateEvents { called: &given, sent: UnboundedBuffer::new() }),
    );
    let mut sides = (0..inputs.len())
        .map(|index| timed((&inputs[index], index), job.as_ref(), fault, &late[index]));
    let left = sides.by_ref().take(split).reduce(Timed::merge).unwrap();
    let right = sides.reduce(Timed::merge);
    let key = move |event: &Event| {
        panic_at(fault, Fault::Key(event.id));
        event.key
    };

    let row = |numbers: &[i64], ids| given.lock().unwrap().rows.push((numbers.to_vec(), ids));
    let outcome = match (operator, right) {
        (Operator::Join { within }, Some(right)) => {
            let joined = operate!(job.is_some(), left.join(right, nanos(within), key, key));
            for_each(joined, skips, |joined| match joined {
                Joined::Both(left, right) => row(&[left.id, right.id], vec![]),
                Joined::Left(left) => row(&[left.id, -1], vec![]),
                Joined::Right(right) => row(&[-1, right.id], vec![]),
            })
        }
        (Operator::Lookup, Some(right)) => for_each(
            operate!(job.is_some(), left.lookup(right, key, key)),
            skips,
            |(event, value)| {
                row(&[event.id, value.map_or(-1, |value| value.id)], vec![]);
            },
        ),
        (_, right) => {
            let all = right.into_iter().fold(left, Timed::merge);
            run_on_one_input((all, job.is_some()), scenario, width, key, row)
        }
    };

    let Err(error) = outcome else {
        for (index, LateEvents { sent, .. }) in late.iter().enumerate() {
            std::iter::from_fn(|| sent.try_receive().ok())
                .for_each(|late| note_late(&given, index, late));
        }
        return given.lock().unwrap().clone();
    };
    let failure = match error.downcast_ref::<Late<()>>() {
        Some(late) => format!("late {} {}", late.time.as_nanos(), late.watermark.as_nanos()),
        None => {
            let cause = error.to_string().rsplit(": ").next().unwrap().to_owned();
            if error.kind() == ErrorKind::Panicked { format!("panic {cause}") } else { cause }
        }
    };
    let rows = given.lock().unwrap().rows.clone();
    Outcome { rows, late: Vec::new(), failure: Some(failure) }
}

fn run_on_one_input(
    (events, is_job): (Timed<'_, Event>, bool),
    &Scenario { operator, fault, skips, .. }: &Scenario,
    width: usize,
    key: impl Fn(&Event) -> i64 + Send + Sync + 'static,
    mut row: impl FnMut(&[i64], Vec<i64>),
) -> concrt_streams::blocks::scheduler::Result<()> {
    let window = match operator {
        Operator::Sliding { length, step, offset } => {
            Window::sliding(nanos(length), nanos(step)).offset(nanos(offset))
        }
        Operator::Sessions { gap } => Window::sessions(nanos(gap)),
        Operator::Process { repeats } => {
            let on_event =
                move |_: &i64, left: &mut _, event: Event, cx: &mut KeyContext<'_, _>| {
                    fail_at(fault, Fault::Function(event.id))?;
                    cx.emit([event.id, cx.timer().map_or(-1, Timestamp::as_nanos), -1]);
                    match process::on_event(left, event.id, cx.time().as_nanos(), repeats) {
                        Some(Some(time)) => cx.set_timer(Timestamp::from_nanos(time)),
                        Some(None) => cx.cancel_timer(),
                        None => {}
                    }
                    Ok(())
                };
            let on_timer = |&key: &i64, left: &mut _, cx: &mut KeyContext<'_, _>| {
                let time = cx.time().as_nanos();
                cx.emit([key, time, cx.has_input_ended().into()]);
                if let Some(next) = process::on_timer(left, time, cx.has_input_ended()) {
                    cx.set_timer(Timestamp::from_nanos(next));
                }
                Ok(())
            };
            let results = operate!(is_job, events.process_by_key(width, key, on_event, on_timer));
            return for_each(results, skips, |numbers| row(&numbers, vec![]));
        }
        _ => {
            return for_each(operate!(is_job, events.sorted()), skips, |event| {
                row(&[event.id], vec![])
            });
        }
    };
    let fold = move |ids: &mut Vec<i64>, event: Event| {
        panic_at(fault, Fault::Function(event.id));
        ids.push(event.id);
    };
    let windows = operate!(is_job, events.window(width, window, key, Vec::new, fold, Vec::extend));
    for_each(windows, skips, |window| {
        row(&[window.key, window.start.as_nanos(), window.end.as_nanos()], window.value);
    })
}

fn for_each<T: Send + 'static>(
    results: Pipeline<'_, T>,
    skips: bool,
    each: impl FnMut(T),
) -> concrt_streams::blocks::scheduler::Result<()> {
    if skips { results.skip_errors() } else { results }.for_each(each)
}
