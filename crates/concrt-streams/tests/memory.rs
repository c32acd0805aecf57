//! Memory follows what is open, and not the length of the input or the number of results.
//!
//! The allocator counts for the whole process, so each test runs in a process of its own.

use std::time::Duration;

use concrt_streams::blocks::Pipeline;
use concrt_streams::blocks::scheduler::BoxError;
use concrt_streams::checkpoint::{Job, JobErrorKind, Save, Store};
use concrt_streams::{EventTime, KeyContext, Timed, Timestamp, Window};
use concrt_testing::allocations::{Counting, bytes, largest};
use concrt_testing::{eventually, in_own_process, setup};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Events that own heap memory, and so travel in small rounds that are soon at their largest. Each
/// has a time in milliseconds.
fn events(count: i64, step: i64) -> Timed<'static, Box<i64>> {
    let times = Pipeline::new((0..count).map(move |n| Box::new((n ^ 7) * step))).capacity(256);
    times.event_time(|time| Timestamp::from_millis(**time), millis(7 * step as u64))
}

/// Every key is new, and has a few events.
#[expect(clippy::borrowed_box, reason = "it is the type of the events")]
fn key(time: &Box<i64>) -> i64 {
    **time / 4
}

fn windows(events: Timed<'static, Box<i64>>, window: Window) -> Pipeline<'static, ()> {
    events.window(2, window, key, || 0, |n, _| *n += 1, |n, other| *n += other).map(drop)
}

/// Returns the most bytes that were allocated when a result came, beyond those at the start.
fn peak(results: Pipeline<'static, ()>) -> usize {
    let before = bytes();
    results.capacity(256).fold(0, |peak, ()| bytes().max(peak)).unwrap().saturating_sub(before)
}

/// Each job would take over 4 MB if it kept just two words for each of its events.
fn assert_flat(job: impl Fn(i64) -> Pipeline<'static, ()>) {
    if in_own_process() {
        let _setup = setup(2);
        let [short, long] = [30_000, 300_000].map(|count| peak(job(count)));
        assert!(long < short + 2_000_000, "{short} bytes, and {long} on ten times the events");
    }
}

#[test]
fn tumbling_windows_forget_their_keys() {
    assert_flat(|count| windows(events(count, 1), Window::tumbling(millis(100))));
}

#[test]
fn sliding_windows_forget_their_keys() {
    assert_flat(|count| windows(events(count, 1), Window::sliding(millis(100), millis(50))));
}

#[test]
fn sessions_forget_their_keys() {
    assert_flat(|count| windows(events(count, 1), Window::sessions(millis(100))));
}

#[test]
fn a_join_does_not_keep_the_side_that_could_run_ahead() {
    assert_flat(|count| events(count, 1).join(events(count, 100), millis(5), key, key).map(drop));
}

#[test]
fn timers_that_are_far_off_and_then_canceled_are_forgotten() {
    let toggle = |_: &i64, _: &mut Option<()>, _, cx: &mut KeyContext<'_, ()>| {
        match cx.timer() {
            None => cx.set_timer(cx.time() + millis(1 << 30)),
            Some(_) => cx.cancel_timer(),
        }
        cx.emit(());
        Ok(())
    };
    assert_flat(|count| {
        events(count, 1).process_by_key(2, key, toggle, |_, _, _| Ok(())).map(drop)
    });
}

#[test]
fn the_many_results_of_a_long_sliding_window_are_not_all_made_at_once() {
    let window = |count| Window::sliding(millis(count as u64), millis(1));
    assert_flat(|count| windows(events(8, 1), window(count)));
}

/// A store that has these bytes.
struct Stored(Vec<u8>);

impl Store for Stored {
    fn load(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(Some(self.0.clone()))
    }

    fn commit(&mut self, _: &[u8]) -> Result<(), BoxError> {
        unreachable!("the job is never run")
    }
}

#[test]
fn a_checkpoint_with_any_byte_changed_or_cut_off_is_refused_with_no_large_allocation() {
    if !in_own_process() {
        return;
    }
    let whole = include_bytes!("streams/checkpoints/format-1.checkpoint");
    let open = |bytes| Job::in_store("job", Stored(bytes)).map(drop).map_err(|error| error.kind());
    assert_eq!(open(whole.into()), Ok(()));
    for index in 0..whole.len() {
        assert_eq!(open(whole[..index].into()), Err(JobErrorKind::Damaged));
        for change in [1, 0x80, 0xff] {
            let mut bytes = whole.to_vec();
            bytes[index] ^= change;
            assert_eq!(open(bytes), Err(JobErrorKind::Damaged));
        }
    }
    assert!(largest() < 1 << 20, "{}", largest());
}

#[test]
fn a_job_frees_its_state_however_it_ends() {
    if !in_own_process() {
        return;
    }
    let (_setup, folder) = (setup(2), tempfile::tempdir().unwrap());
    let input = folder.path().join("in");
    std::fs::write(&input, "1\n2\n3\n").unwrap();
    let before = bytes();
    for (name, last) in [("failed", "3"), ("finished", "")] {
        let job = Job::open(folder.path().join(name)).unwrap().every(Duration::ZERO);
        let lines = job.lines(&input).unwrap().par_map(1, str::to_owned).saved("large");
        let kept = lines.map_by_key(2, String::clone, |state, line| {
            *state = Some("x".repeat(1 << 20));
            if line == last { Err("bad line".into()) } else { Ok(()) }
        });
        assert_eq!(kept.for_each(drop).is_ok(), job.is_finished());
        eventually(|| bytes() < before + (1 << 19));
    }
}
