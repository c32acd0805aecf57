//! A sum for each key and window, over events that are a little out of order.

use std::sync::{Arc, Mutex};

use concrt::streams::Window;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Input, Operator};

use super::by_hand::{Sessions, Sliding, Sum, Tumbling, Windows};
use super::{Event, LATENESS, STEP, add_up, events, millis, timed};
use crate::harness::Role::{Ours, Peer, Shown};
use crate::harness::{Checksum, Entry, Workload};

const EVENTS: u64 = 10_000_000;

fn add_sum(total: &mut Checksum, (key, end, sum): Sum) {
    add_up(total, [key, end as u64, sum]);
}

fn ours(window: Window) -> Checksum {
    let mut total = Checksum::default();
    timed(events(EVENTS))
        .window(2, window, |event| event.0, || 0, |sum, event| *sum += event.2, |sum, n| *sum += n)
        .for_each(|sum| add_sum(&mut total, (sum.key, sum.end.as_millis(), sum.value)))
        .expect("nothing fails");
    total
}

fn serial<W: Windows + Default>() -> Checksum {
    let (mut total, mut windows, mut greatest) = (Checksum::default(), W::default(), 0);
    for (key, time, value) in events(EVENTS) {
        assert!(time >= greatest - LATENESS, "no event is late");
        greatest = greatest.max(time);
        windows.add(key, time, value);
        if value % STEP == 0 {
            windows.close(greatest - LATENESS, |sum| add_sum(&mut total, sum));
        }
    }
    windows.close(i64::MAX, |sum| add_sum(&mut total, sum));
    total
}

/// Two workers, of which the first also reads the input. timely's frontier is the watermark.
fn timely<W: Windows + Default>() -> Checksum {
    let total = Arc::new(Mutex::new(Checksum::default()));
    let shared = total.clone();
    let workers = timely::execute(timely::Config::process(2), move |worker| {
        let mut input = InputHandle::new();
        let total = shared.clone();
        worker.dataflow::<u64, _, _>(|scope| {
            let mut windows = W::default();
            let by_key = Exchange::new(|&(key, ..): &Event| key);
            let events = scope.input_from(&mut input).container::<Vec<Event>>();
            events.sink(by_key, "windows", move |(input, frontier)| {
                input.for_each(|_, events: &mut Vec<Event>| {
                    events.drain(..).for_each(|(key, time, value)| windows.add(key, time, value));
                });
                let watermark = frontier.frontier().first().map_or(i64::MAX, |&time| time as i64);
                let mut own = Checksum::default();
                windows.close(watermark, |sum| add_sum(&mut own, sum));
                let mut total = total.lock().expect("nothing panics");
                total.0 = total.0.wrapping_add(own.0);
            });
        });
        if worker.index() == 0 {
            let mut greatest = LATENESS;
            for event in events(EVENTS) {
                assert!(event.1 >= greatest - LATENESS, "no event is late");
                greatest = greatest.max(event.1);
                input.send(event);
                if event.2 % STEP == 0 {
                    input.advance_to((greatest - LATENESS) as u64);
                    worker.step();
                }
            }
        }
    });
    drop(workers.expect("timely starts"));
    *total.lock().expect("nothing panics")
}

fn workload<W: Windows + Default>(name: &'static str, ours: fn() -> Checksum) -> Workload {
    let entries: [Entry; _] = [
        ("concrt", Ours, ours),
        ("timely", Peer, timely::<W>),
        ("serial loop", Shown, serial::<W>),
    ];
    Workload::timed(name, EVENTS, serial::<W>, &entries)
}

pub fn tumbling() -> Workload {
    workload::<Tumbling<1000>>("tumbling", || ours(Window::tumbling(millis(1000))))
}

pub fn sliding() -> Workload {
    workload::<Sliding<1000, 10>>("sliding", || ours(Window::sliding(millis(10_000), millis(1000))))
}

pub fn sessions() -> Workload {
    workload::<Sessions<250>>("sessions", || ours(Window::sessions(millis(250))))
}
