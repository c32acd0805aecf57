//! Nexmark's queries beside a loop for each. The events come from the generator as they are needed,
//! which is how Nexmark is usually run, or else from memory. concrt reads them in two lanes.

#[path = "../../../../concrt-streams/tests/streams/nexmark/queries.rs"]
mod queries;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use concrt::prelude::*;
use foldhash::HashMap;
use nexmark::event::Event;

use self::queries::{Best, Events, Generated, Row};
use super::by_hand::{Sessions, Sliding, Windows};
use super::{STEP, add_up};
use crate::harness::Role::{Ours, Peer};
use crate::harness::{Checksum, Entry, Workload};

const EVENTS: usize = 1_000_000;
const WINDOW: i64 = queries::WINDOW.as_millis() as i64;
const SLIDE: i64 = queries::STEP.as_millis() as i64;
const LATENESS: i64 = queries::LATENESS.as_millis() as i64;

const GENERATED: Generated = Generated { count: EVENTS, per_second: 10_000 };

/// The events of [`GENERATED`], either from the generator or `IS_STORED` in memory.
#[derive(Default)]
pub struct Source<const IS_STORED: bool>;

impl Events for Source<false> {
    fn count(&self) -> usize {
        EVENTS
    }

    fn read(&self, indices: Range<usize>) -> impl Iterator<Item: Borrow<Event>> {
        GENERATED.read(indices)
    }
}

impl Events for Source<true> {
    fn count(&self) -> usize {
        EVENTS
    }

    fn read(&self, indices: Range<usize>) -> impl Iterator<Item: Borrow<Event>> {
        static STORED: LazyLock<Vec<Event>> = LazyLock::new(|| {
            GENERATED.read(0..EVENTS).map(|event| event.borrow().clone()).collect()
        });
        STORED[indices].iter()
    }
}

/// Adds the first three numbers of `row` to `total`. The loops do not work out the fourth.
fn add_row(total: &mut Checksum, [a, b, c, _]: Row) {
    add_up(total, [a, b, c].map(|number| number as u64));
}

fn ours(query: Pipeline<'_, Row>) -> Checksum {
    let mut total = Checksum::default();
    query.for_each(|row| add_row(&mut total, row)).expect("nothing fails");
    total
}

/// Calls `add` on each event with its time, and now and then `close` with the watermark.
fn serial<E: Events + Default, S>(
    mut state: S,
    add: impl Fn(&mut S, &Event, i64),
    close: impl Fn(&mut S, i64, &mut Checksum),
) -> Checksum {
    let (mut total, mut greatest) = (Checksum::default(), 0);
    for (event, count) in E::default().read(0..EVENTS).zip(1..) {
        let time = event.borrow().timestamp() as i64;
        assert!(time >= greatest - LATENESS, "no event is late");
        greatest = greatest.max(time);
        add(&mut state, event.borrow(), time);
        if count % STEP == 0 {
            close(&mut state, greatest - LATENESS, &mut total);
        }
    }
    close(&mut state, i64::MAX, &mut total);
    total
}

/// Removes the tumbling windows, which are kept by their starts, that end no later than
/// `watermark`.
fn closed<S>(windows: &mut BTreeMap<i64, S>, watermark: i64) -> BTreeMap<i64, S> {
    let open = windows.split_off(&(watermark - WINDOW + 1));
    std::mem::replace(windows, open)
}

fn serial_q5<E: Events + Default>() -> Checksum {
    type Counts = Sliding<SLIDE, { (WINDOW / SLIDE) as usize }>;
    let add = |counts: &mut Counts, event: &Event, time| {
        if let Event::Bid(bid) = event {
            counts.add(bid.auction as u64, time, 1);
        }
    };
    let close = |counts: &mut Counts, watermark, total: &mut Checksum| {
        let mut hottest = BTreeMap::new();
        counts.close(watermark, |(auction, end, count)| {
            hottest.entry(end).or_insert_with(Best::new).add(count as i64, [auction as i64]);
        });
        for (end, Best(count, auctions)) in hottest {
            auctions.into_iter().for_each(|id| add_row(total, [end - WINDOW, id, count, 0]));
        }
    };
    serial::<E, _>(Counts::beginning_at(queries::FIRST_TIME as i64), add, close)
}

fn serial_q7<E: Events + Default>() -> Checksum {
    type Highest = BTreeMap<i64, Best<[i64; 2]>>;
    let add = |windows: &mut Highest, event: &Event, time| {
        if let Event::Bid(bid) = event {
            let best = windows.entry(time / WINDOW * WINDOW).or_insert_with(Best::new);
            best.add(bid.price as i64, [[bid.auction as i64, bid.bidder as i64]]);
        }
    };
    let close = |windows: &mut Highest, watermark, total: &mut Checksum| {
        for (start, Best(price, bids)) in closed(windows, watermark) {
            bids.into_iter().for_each(|[auction, by]| add_row(total, [start, auction, by, price]));
        }
    };
    serial::<E, _>(Highest::new(), add, close)
}

fn serial_q8<E: Events + Default>() -> Checksum {
    type People = BTreeMap<i64, HashMap<usize, (Option<String>, bool)>>;
    let add = |windows: &mut People, event: &Event, time| {
        let window = time / WINDOW * WINDOW;
        match event {
            Event::Person(person) => {
                let people = windows.entry(window).or_default();
                people.entry(person.id).or_default().0 = Some(person.name.clone());
            }
            Event::Auction(auction) => {
                windows.entry(window).or_default().entry(auction.seller).or_default().1 = true;
            }
            Event::Bid(_) => {}
        }
    };
    let close = |windows: &mut People, watermark, total: &mut Checksum| {
        for (start, people) in closed(windows, watermark) {
            for (id, seen) in people {
                if let (Some(name), true) = seen {
                    add_row(total, [start, id as i64, name.len() as i64, 0]);
                }
            }
        }
    };
    serial::<E, _>(People::new(), add, close)
}

fn serial_q11<E: Events + Default>() -> Checksum {
    let add = |sessions: &mut Sessions<WINDOW>, event: &Event, time| {
        if let Event::Bid(bid) = event {
            sessions.add(bid.bidder as u64, time, 1);
        }
    };
    let close = |sessions: &mut Sessions<WINDOW>, watermark, total: &mut Checksum| {
        sessions
            .close(watermark, |(by, end, count)| add_row(total, [by as i64, count as i64, end, 0]));
    };
    serial::<E, _>(Sessions::default(), add, close)
}

/// The workloads of queries 5, 7, 8 and 11.
pub fn workloads<E: Events + Default>(names: [&'static str; 4]) -> [Workload; 4] {
    let workload = |name, ours: fn() -> Checksum, serial: fn() -> Checksum| {
        let entries: [Entry; _] = [("concrt", Ours, ours), ("serial loop", Peer, serial)];
        Workload::timed(name, EVENTS as u64, serial, &entries)
    };
    [
        workload(names[0], || ours(queries::q5(E::default())), serial_q5::<E>),
        workload(names[1], || ours(queries::q7(E::default())), serial_q7::<E>),
        workload(names[2], || ours(queries::q8(E::default())), serial_q8::<E>),
        workload(names[3], || ours(queries::q11(E::default())), serial_q11::<E>),
    ]
}
