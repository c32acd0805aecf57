//! Queries 5, 7, 8 and 11 of Nexmark, a benchmark about an auction site. Times are in milliseconds.
//! The benchmarks time these same functions.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Range;
use std::time::Duration;

use concrt_streams::blocks::Pipeline;
use concrt_streams::{EventTime, Timed, Timestamp, Window, Windowed};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

pub const FIRST_TIME: u64 = 1_700_000_000_000;
pub const WINDOW: Duration = Duration::from_secs(10);
pub const STEP: Duration = Duration::from_secs(2);
pub const LATENESS: Duration = Duration::from_secs(4);

/// A result of any query.
pub type Row = [i64; 4];

/// How many events a lane reads at a time.
const PIECE: usize = 2000;

/// Events that can be read in pieces, side by side.
pub trait Events: Send + Sync + 'static {
    fn count(&self) -> usize;
    fn read(&self, indices: Range<usize>) -> impl Iterator<Item: Borrow<Event>>;
}

/// Events that are generated as they are read, shuffled in groups of 100.
pub struct Generated {
    pub count: usize,
    pub per_second: usize,
}

impl Events for Generated {
    fn count(&self) -> usize {
        self.count
    }

    fn read(&self, indices: Range<usize>) -> impl Iterator<Item: Borrow<Event>> {
        let generator = EventGenerator::new(NexmarkConfig {
            base_time: FIRST_TIME,
            out_of_order_group_size: 100,
            first_rate: self.per_second,
            next_rate: self.per_second,
            ..NexmarkConfig::default()
        });
        generator.with_offset(indices.start as u64).take(indices.len())
    }
}

/// Gives the time of each event that `columns` selects, with those columns.
fn select<T: Send + 'static>(
    events: impl Events,
    columns: impl Fn(&Event) -> Option<T> + Send + Sync + 'static,
) -> Timed<'static, (i64, T)> {
    let starts = Pipeline::new((0..events.count()).step_by(PIECE));
    let selected = starts.par_flat_map(2, move |start| {
        let select = |event: &Event| Some((event.timestamp() as i64, columns(event)?));
        let piece = events.read(start..events.count().min(start + PIECE));
        Vec::from_iter(piece.filter_map(|event| select(event.borrow())))
    });
    selected.event_time(|&(time, _)| Timestamp::from_millis(time), LATENESS)
}

/// The highest score so far, and all that have it.
#[derive(Clone)]
pub struct Best<T>(pub i64, pub Vec<T>);

impl<T> Best<T> {
    pub fn new() -> Self {
        Self(i64::MIN, Vec::new())
    }

    #[inline]
    pub fn add(&mut self, score: i64, items: impl IntoIterator<Item = T>) {
        match score.cmp(&self.0) {
            Ordering::Less => {}
            Ordering::Equal => self.1.extend(items),
            Ordering::Greater => *self = Self(score, Vec::from_iter(items)),
        }
    }

    fn merge(&mut self, Self(score, items): Self) {
        self.add(score, items);
    }
}

/// The auctions with the most bids in each sliding window: its start, the auction and the count.
pub fn q5(events: impl Events) -> Pipeline<'static, Row> {
    let auction =
        |event: &Event| if let Event::Bid(bid) = event { Some(bid.auction) } else { None };
    let add = |best: &mut Best<_>, count: Windowed<_, _>| best.add(count.value, [count.key]);
    select(events, auction)
        .window(2, Window::sliding(WINDOW, STEP), |bid| bid.1, || 0, |n, _| *n += 1, |n, m| *n += m)
        .event_time(Windowed::time, Duration::ZERO)
        .window(1, Window::tumbling(STEP), |_| (), Best::new, add, Best::merge)
        .flat_map(|Windowed { end, value: Best(count, auctions), .. }| {
            auctions.into_iter().map(move |id| [(end - WINDOW).as_millis(), id as i64, count, 0])
        })
}

/// The highest bids of each tumbling window: its start, the auction, the bidder and the price.
pub fn q7(events: impl Events) -> Pipeline<'static, Row> {
    let bid = |event: &Event| match event {
        Event::Bid(bid) => Some([bid.auction, bid.bidder, bid.price].map(|column| column as i64)),
        _ => None,
    };
    let add = |best: &mut Best<_>, (_, bid): (i64, [i64; 3])| best.add(bid[2], [bid]);
    select(events, bid)
        .window(1, Window::tumbling(WINDOW), |_| (), Best::new, add, Best::merge)
        .flat_map(|Windowed { start, value: Best(_, bids), .. }| {
            bids.into_iter()
                .map(move |[auction, by, price]| [start.as_millis(), auction, by, price])
        })
}

/// The people who have joined and opened an auction in one tumbling window: its start, the person
/// and the length of their name.
pub fn q8(events: impl Events) -> Pipeline<'static, Row> {
    type Seen = (Option<String>, bool);
    let person = |event: &Event| match event {
        Event::Person(person) => Some((person.id, (Some(person.name.clone()), false))),
        Event::Auction(auction) => Some((auction.seller, (None, true))),
        Event::Bid(_) => None,
    };
    let merge =
        |seen: &mut Seen, (name, sells): Seen| *seen = (name.or(seen.0.take()), seen.1 | sells);
    let add = move |seen: &mut Seen, (_, (_, more))| merge(seen, more);
    select(events, person)
        .window(2, Window::tumbling(WINDOW), |(_, (id, _))| *id, Seen::default, add, merge)
        .filter_map(|Windowed { key, start, value: (name, sells), .. }| {
            sells.then_some([start.as_millis(), key as i64, name?.len() as i64, 0])
        })
}

/// Each bidder's sessions: the bidder, the number of bids, the end and the start.
pub fn q11(events: impl Events) -> Pipeline<'static, Row> {
    let bidder = |event: &Event| if let Event::Bid(bid) = event { Some(bid.bidder) } else { None };
    select(events, bidder)
        .window(2, Window::sessions(WINDOW), |bid| bid.1, || 0, |n, _| *n += 1, |n, m| *n += m)
        .map(|visit| {
            [visit.key as i64, visit.value, visit.end.as_millis(), visit.start.as_millis()]
        })
}
