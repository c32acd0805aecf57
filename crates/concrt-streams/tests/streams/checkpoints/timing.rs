//! When checkpoints are taken, how large they get, and what the profile says of them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use concrt_streams::blocks::scheduler::{BoxError, Context, Event, sim};
use concrt_streams::checkpoint::{Job, Store};
use concrt_streams::{EventTime, Timestamp};
use concrt_testing::threads::spawn;
use concrt_testing::{assert_says, setup};

use super::support::{Items, Ledger};
use crate::{secs, simulated, timed};

/// Takes a time for each commit, and records when they began.
struct Slow(Duration, Arc<Mutex<Vec<std::time::Instant>>>);

impl Store for Slow {
    fn load(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(None)
    }

    fn commit(&mut self, _: &[u8]) -> Result<(), BoxError> {
        let now = Context::now();
        self.1.lock().unwrap().push(now);
        Ok(Context::sleep(self.0)?)
    }
}

/// Returns the seconds between the checkpoints of a job whose commits take so long, and that has so
/// many items of 250 ms `in_flight`.
fn intervals(commit: Duration, in_flight: usize) -> Vec<u64> {
    let times = Arc::default();
    let job = Job::in_store("job", Slow(commit, Arc::clone(&times))).unwrap().every(secs(60));
    let items = job.source("items", Items::new(0..2000)).unwrap().capacity(in_flight);
    items.try_for_each(|_| Ok(Context::sleep(Duration::from_millis(250))?)).unwrap();
    let mut times = times.lock().unwrap().clone();
    times.pop();
    times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64().round() as u64).collect()
}

#[test]
fn the_interval_stretches_to_ten_times_what_saving_takes() {
    sim::check(2, || {
        let _setup = setup(2);
        assert_eq!(intervals(secs(1), 1), [60; 7]);
        assert_eq!(intervals(secs(12), 1), [120; 4]);
    });
}

#[test]
fn a_long_wait_for_the_items_in_flight_stretches_the_interval_only_to_twice_its_length() {
    sim::check(2, || {
        let _setup = setup(2);
        let gaps = intervals(Duration::ZERO, 200);
        assert!(gaps.len() >= 2 && gaps.iter().all(|gap| (61..=200).contains(gap)), "{gaps:?}");
    });
}

#[test]
fn a_quiet_job_takes_no_checkpoints_and_the_profile_shows_the_latest() {
    simulated(|| {
        let (ledger, stop) = (Ledger::<()>::default(), Event::new());
        let (watched, stopper) = (ledger.clone(), stop.clone());
        let mut watcher = None;
        let items = ledger.job().every(secs(1)).source("items", Items::open(0..5)).unwrap();
        let watch = |network: concrt_streams::blocks::Network| {
            watcher = Some(spawn(move || {
                Context::sleep(secs(61)).unwrap();
                let [checkpoint] = &watched.checkpoints()[..] else { panic!("there is one") };
                let (profile, size) = (network.profile(), checkpoint.len());
                let gauges = [
                    ("checkpoints", 1),
                    ("checkpoint size", size as i64),
                    ("checkpoint time", 0),
                    ("checkpoint age", 60_000),
                ];
                stopper.set();
                assert_eq!(profile.stages()[0].gauges, gauges);
                assert_says(&profile, &[&format!("size: {size} bytes"), "checkpoint age: 60s"]);
            }));
        };
        items.until(&stop).with_network(watch).for_each(drop).unwrap();
        watcher.unwrap().join().unwrap();
    });
}

#[test]
fn a_source_that_a_checkpoint_holds_up_is_not_idle() {
    simulated(|| {
        let job =
            Job::in_store("job", Slow(secs(100), Arc::default())).unwrap().every(Duration::ZERO);
        let seconds = job.source("seconds", Items::new(0..30)).unwrap().capacity(1);
        let mut sorted = Vec::new();
        let events = timed(seconds, 0).idle_after(secs(7)).saved("sorted");
        events.sorted().for_each(|time| sorted.push(time)).unwrap();
        assert_eq!(sorted, Vec::from_iter(0..30));
    });
}

#[test]
fn what_an_idle_source_lets_out_is_committed() {
    simulated(|| {
        let (ledger, stop) = (Ledger::default(), Event::new());
        let (watched, stopper) = (ledger.clone(), stop.clone());
        let watcher = spawn(move || {
            Context::sleep(secs(200)).unwrap();
            let crashed = watched.crashes().pop().unwrap();
            stopper.set();
            (crashed.job(), crashed.results()).1
        });
        let seconds = ledger.job().source("seconds", Items::open([2, 1])).unwrap().until(&stop);
        let events = timed(seconds, 60).idle_after(secs(10)).saved("sorted");
        events.sorted().for_each(|time| ledger.push(time)).unwrap();
        assert_eq!(watcher.join().unwrap(), [1, 2]);
    });
}

#[test]
fn a_side_that_is_far_ahead_waits_in_its_source_and_not_in_the_checkpoints() {
    let _setup = setup(2);
    let ledger = Ledger::<()>::default();
    let job = ledger.job();
    let [early, late] = [("early", 0), ("late", 100_000)].map(|(name, start)| {
        let times = job.source(name, Items::new(start..start + 100_000)).unwrap().capacity(64);
        times.event_time(|&time| Timestamp::from_nanos(time), Duration::ZERO)
    });
    let mut next = 0;
    let sorted = late.merge(early).saved("sorted").sorted();
    sorted.for_each(|time| assert_eq!(time, std::mem::replace(&mut next, time + 1))).unwrap();
    assert_eq!(next, 200_000);
    // A waiting event takes 18 bytes.
    let largest = ledger.checkpoints().iter().map(Vec::len).max().unwrap();
    assert!(largest < 18 * 40_000, "{largest}");
}
