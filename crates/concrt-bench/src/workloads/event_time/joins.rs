//! The operators that first put their events in the order of time, beside loops that do so with a
//! binary heap.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use concrt::streams::{Joined, Timed};
use foldhash::HashMap;

use super::{Event, LATENESS, add_up, event, events, millis, timed};
use crate::harness::Role::{Ours, Peer};
use crate::harness::{Checksum, Entry, Workload};

const EVENTS: u64 = 4_000_000;
/// How many milliseconds apart partners may be, and how long a key may be silent.
const WITHIN: i64 = 100;

/// The events of a join's left side have odd values.
fn is_left(event: &Event) -> bool {
    event.2 % 2 == 1
}

/// The two sides, each of which reads half of the events.
fn sides() -> [Timed<'static, Event>; 2] {
    [0, 1].map(|first| timed((first..EVENTS).step_by(2).map(event)))
}

/// Calls `each` on all events in the order of their times, and at one time on the right side first.
fn in_order(mut each: impl FnMut(Event)) {
    let (mut waiting, mut greatest) = (BinaryHeap::new(), 0);
    for event in events(EVENTS) {
        greatest = greatest.max(event.1);
        waiting.push(Reverse((event.1, is_left(&event), event.2, event.0)));
        while let Some(&Reverse((time, _, value, key))) = waiting.peek()
            && time < greatest - LATENESS
        {
            waiting.pop();
            each((key, time, value));
        }
    }
    while let Some(Reverse((time, _, value, key))) = waiting.pop() {
        each((key, time, value));
    }
}

fn workload(name: &'static str, ours: fn() -> Checksum, serial: fn() -> Checksum) -> Workload {
    let entries: [Entry; _] = [("concrt", Ours, ours), ("serial loop", Peer, serial)];
    Workload::timed(name, EVENTS, serial, &entries)
}

pub fn sorted() -> Workload {
    let ours = || {
        let times = timed(events(EVENTS)).sorted();
        times.consume(|all| Checksum::of(all.map(|event| event.1 as u64))).expect("nothing fails")
    };
    let serial = || {
        let mut times = Checksum::default();
        in_order(|event| times.add(event.1 as u64));
        times
    };
    workload("sorted", ours, serial)
}

/// Reports each time that a key has been silent for a while.
pub fn timers() -> Workload {
    let ours = || {
        let mut total = Checksum::default();
        let silences = timed(events(EVENTS)).process_by_key(
            2,
            |event| event.0,
            |_, _: &mut Option<()>, _, cx| {
                cx.set_timer(cx.time() + millis(WITHIN));
                Ok(())
            },
            |&key, _, cx| {
                cx.emit([key, cx.time().as_millis() as u64, 0]);
                Ok(())
            },
        );
        silences.for_each(|silence| add_up(&mut total, silence)).expect("nothing fails");
        total
    };
    let serial = || {
        let mut total = Checksum::default();
        let (mut due, mut timers) = (HashMap::default(), VecDeque::new());
        let mut on_event = |(key, time, _): Event| {
            while let Some(&(key, at)) = timers.front().filter(|&&(_, at)| at <= time) {
                timers.pop_front();
                if due.get(&key) == Some(&at) {
                    due.remove(&key);
                    add_up(&mut total, [key, at as u64, 0]);
                }
            }
            due.insert(key, time + WITHIN);
            timers.push_back((key, time + WITHIN));
        };
        in_order(&mut on_event);
        on_event((0, i64::MAX - WITHIN, 0));
        total
    };
    workload("timers", ours, serial)
}

pub fn interval_join() -> Workload {
    let ours = || {
        let mut total = Checksum::default();
        let [left, right] = sides();
        let joined = left.join(right, millis(WITHIN), |event| event.0, |event| event.0);
        let add = |joined| match joined {
            Joined::<Event, Event>::Both(a, b) => {
                add_up(&mut total, [a.2.min(b.2), a.2.max(b.2), 0])
            }
            Joined::Left(alone) | Joined::Right(alone) => add_up(&mut total, [alone.2, 0, 0]),
        };
        joined.for_each(add).expect("nothing fails");
        total
    };
    let serial = || {
        let mut total = Checksum::default();
        let mut held = HashMap::<u64, VecDeque<(Event, bool)>>::default();
        let mut expiries = VecDeque::<Event>::new();
        let mut on_event = |event: Event| {
            while let Some(&(key, ..)) = expiries.front().filter(|old| old.1 < event.1 - WITHIN) {
                expiries.pop_front();
                let of_key = held.get_mut(&key).expect("the event is held");
                if let Some((alone, false)) = of_key.pop_front() {
                    add_up(&mut total, [alone.2, 0, 0]);
                }
                if of_key.is_empty() {
                    held.remove(&key);
                }
            }
            let (of_key, mut has_partner) = (held.entry(event.0).or_default(), false);
            for (other, paired) in
                of_key.iter_mut().filter(|(other, _)| is_left(other) != is_left(&event))
            {
                (*paired, has_partner) = (true, true);
                add_up(&mut total, [event.2.min(other.2), event.2.max(other.2), 0]);
            }
            of_key.push_back((event, has_partner));
            expiries.push_back(event);
        };
        in_order(&mut on_event);
        on_event((0, i64::MAX, 0));
        total
    };
    workload("interval-join", ours, serial)
}

pub fn lookup() -> Workload {
    let ours = || {
        let mut total = Checksum::default();
        let [events, values] = sides();
        let found = events.lookup(values, |event| event.0, |value| value.0);
        let add = |(event, value): (Event, Option<Event>)| {
            add_up(&mut total, [event.2, value.map_or(0, |value| value.2), 0]);
        };
        found.for_each(add).expect("nothing fails");
        total
    };
    let serial = || {
        let (mut total, mut values) = (Checksum::default(), HashMap::default());
        in_order(|event| {
            if is_left(&event) {
                add_up(&mut total, [event.2, values.get(&event.0).copied().unwrap_or(0), 0]);
            } else {
                values.insert(event.0, event.2);
            }
        });
        total
    };
    workload("lookup", ours, serial)
}
