//! Nexmark's queries give what the same queries in SQL give on SQLite.

mod queries;

use std::borrow::Borrow;

use concrt_streams::blocks::Pipeline;
use concrt_testing::setup;
use nexmark::event::Event;
use rusqlite::Connection;

use self::queries::{Events, Generated, Row};

/// Five minutes of events. At this rate, many bidders have more than one session.
const EVENTS: Generated = Generated { count: 30_000, per_second: 100 };

fn database() -> rusqlite::Result<Connection> {
    let database = Connection::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE person (id, name, time);
         CREATE TABLE auction (seller, time);
         CREATE TABLE bid (auction, bidder, price, time);
         BEGIN",
    )?;
    for event in EVENTS.read(0..EVENTS.count) {
        let event: &Event = event.borrow();
        let time = event.timestamp() as i64;
        match event {
            Event::Person(person) => database
                .prepare_cached("INSERT INTO person VALUES (?, ?, ?)")?
                .execute((person.id as i64, &person.name, time))?,
            Event::Auction(auction) => database
                .prepare_cached("INSERT INTO auction VALUES (?, ?)")?
                .execute((auction.seller as i64, time))?,
            Event::Bid(bid) => database
                .prepare_cached("INSERT INTO bid VALUES (?, ?, ?, ?)")?
                .execute((bid.auction as i64, bid.bidder as i64, bid.price as i64, time))?,
        };
    }
    Ok(database)
}

fn assert_same_rows(query: Pipeline<'_, Row>, sql: &str) {
    let _setup = setup(2);
    let database = database().unwrap();
    let mut statement = database.prepare(sql).unwrap();
    let rows = statement.query_map((), |row| Ok([0, 1, 2, 3].map(|at| row.get_unwrap(at))));
    let mut expected: Vec<Row> = rows.unwrap().map(Result::unwrap).collect();
    let mut found: Vec<Row> = query.collect().unwrap();
    expected.sort_unstable();
    found.sort_unstable();
    assert!(expected.len() >= 30, "only {} rows", expected.len());
    assert_eq!(found, expected);
}

#[test]
fn the_events_are_out_of_order() {
    assert!(!EVENTS.read(0..200).map(|event| event.borrow().timestamp()).is_sorted());
}

#[test]
fn query_5_finds_the_hot_auctions() {
    let sql = "
        WITH back (steps) AS (VALUES (0), (1), (2), (3), (4)),
        counts AS (
            SELECT (time / 2000 - steps) * 2000 AS start, auction, count(*) AS bids
            FROM bid, back GROUP BY 1, 2
        )
        SELECT start, auction, bids, 0
        FROM (SELECT *, max(bids) OVER (PARTITION BY start) AS most FROM counts)
        WHERE bids = most";
    assert_same_rows(queries::q5(EVENTS), sql);
}

#[test]
fn query_7_finds_the_highest_bids() {
    let sql = "
        SELECT time / 10000 * 10000, auction, bidder, price
        FROM (SELECT *, max(price) OVER (PARTITION BY time / 10000) AS highest FROM bid)
        WHERE price = highest";
    assert_same_rows(queries::q7(EVENTS), sql);
}

#[test]
fn query_8_finds_the_new_sellers() {
    let sql = "
        SELECT DISTINCT person.time / 10000 * 10000, id, length(name), 0
        FROM person JOIN auction ON seller = id AND auction.time / 10000 = person.time / 10000";
    assert_same_rows(queries::q8(EVENTS), sql);
}

#[test]
fn query_11_counts_the_bids_of_each_session() {
    let sql = "
        WITH pauses AS (
            SELECT bidder, time, time - lag(time, 1, 0) OVER by_bidder >= 10000 AS is_first
            FROM bid WINDOW by_bidder AS (PARTITION BY bidder ORDER BY time)
        ),
        numbered AS (
            SELECT bidder, time, sum(is_first) OVER by_bidder AS session
            FROM pauses WINDOW by_bidder AS (PARTITION BY bidder ORDER BY time)
        )
        SELECT bidder, count(*), max(time) + 10000, min(time) FROM numbered GROUP BY bidder, session";
    assert_same_rows(queries::q11(EVENTS), sql);
}
