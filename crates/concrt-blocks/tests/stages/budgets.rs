use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use concrt_blocks::scheduler::{BoxError, CurrentScheduler, Event};
use concrt_testing::{eventually, properties, setup};
use proptest::prelude::*;

use super::*;

const HEAVIEST: usize = 9;

/// What the blobs that are alive weigh, and the most that they ever did.
#[derive(Clone, Default)]
struct Scale(Arc<[AtomicUsize; 2]>);

struct Blob(usize, Scale);

impl Scale {
    fn blob(&self, seed: usize) -> Blob {
        let weight = seed * 7 % (HEAVIEST + 1);
        self.0[1].fetch_max(self.0[0].fetch_add(weight, SeqCst) + weight, SeqCst);
        Blob(weight, self.clone())
    }
}

impl Blob {
    /// It takes a time that depends on the weight.
    fn successor(&self, index: usize) -> Self {
        sleep(self.0 as u64 % 3);
        self.1.blob(self.0 + index + 1)
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.1.0[0].fetch_sub(self.0, SeqCst);
    }
}

type Blobs = Pipeline<'static, Blob>;

/// Adds a stage of that `kind`, which is done with a blob only when it has dropped it.
fn add(blobs: Blobs, (kind, width, is_unordered): (u8, usize, bool)) -> Blobs {
    let (next, expand) =
        (|it: Blob| it.successor(0), |it: Blob| (0..3).map(move |n| it.successor(n)));
    let ordered = |lanes: Blobs| if is_unordered { lanes.unordered() } else { lanes };
    match kind {
        0 => blobs.map(next),
        1 => blobs.flat_map(expand),
        2 => ordered(blobs.par_map(width, next)),
        3 => ordered(blobs.par_flat_map(width, expand)),
        4 => ordered(blobs.map_local(width, || Ok(()), move |(), blob| Ok(next(blob)))),
        5 => blobs.map_by_key(width, |blob| blob.0, move |_: &mut Option<()>, blob| Ok(next(blob))),
        _ => ordered(blobs.map_async(width, async |blob| {
            Context::sleep_async(ms(blob.0 as u64)).await?;
            Ok(blob.1.blob(blob.0 + 1))
        })),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    ForEach,
    SendTo,
    Failure,
    Cancel,
}

/// Gives how many results came. A failure or a cancel comes with the third.
fn run(blobs: Blobs, ending: Ending) -> usize {
    let (count, network) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(None::<Network>)));
    let (counted, kept) = (count.clone(), network.clone());
    let consume = move |_: Blob| -> Result<(), BoxError> {
        sleep(2);
        let network = network.lock().unwrap().clone().unwrap();
        match (counted.fetch_add(1, SeqCst), ending) {
            (2, Ending::Failure) => return Err("planted".into()),
            (2, Ending::Cancel) => network.cancel(),
            _ => {}
        }
        Ok(())
    };
    let blobs = blobs.with_network(move |wired| *kept.lock().unwrap() = Some(wired));
    let outcome = match ending {
        Ending::SendTo => blobs.send_to(&BlockBuilder::new().try_call(consume)),
        _ => blobs.try_for_each(consume),
    };
    assert_eq!(outcome.is_ok(), matches!(ending, Ending::ForEach | Ending::SendTo));
    count.load(SeqCst)
}

proptest! {
    #![proptest_config(properties(48))]

    #[test]
    fn pipelines_stay_within_the_bound_end_at_any_limit_and_leave_nothing_charged(
        pipelines in prop::collection::vec((
            prop::collection::vec((0..7u8, 1..4usize, any::<bool>()), 1..3),
            prop_oneof![3 => Just(Ending::ForEach), 3 => Just(Ending::SendTo), 1 => Just(Ending::Failure), 1 => Just(Ending::Cancel)],
        ), 1..3),
        limit in prop_oneof![1..3usize, 1..40usize], workers in 1..4usize, seed: u64,
    ) {
        sim::run(seed, || {
            let (_setup, budget, scale) = (setup(workers), Budget::new(limit), Scale::default());
            let (mut calls_and_stages, mut runs) = (0, Vec::new());
            for (stages, ending) in pipelines.clone() {
                let (scale, charged) = (scale.clone(), |blobs: Blobs| blobs.charge(&budget, |blob| blob.0));
                let source = charged(Pipeline::new((0..24).map(move |seed| scale.blob(seed))));
                let blobs = stages.iter().fold(source, |blobs, &stage| charged(add(blobs, stage)));
                calls_and_stages += 1 + stages.iter().map(|&(kind, width, _)| if kind < 2 { 1 } else { width + 1 }).sum::<usize>();
                let whole = 24 * 3usize.pow(stages.iter().filter(|stage| matches!(stage.0, 1 | 3)).count() as u32);
                let expected = if matches!(ending, Ending::Failure | Ending::Cancel) { 3 } else { whole };
                runs.push((CurrentScheduler::get().spawn(move || run(blobs, ending)), expected));
            }
            // What a failure discards is released a moment before it is dropped.
            let discards = runs.iter().any(|&(_, expected)| expected == 3);
            runs.into_iter().for_each(|(run, expected)| assert_eq!(run.join().unwrap(), expected));
            let bound = limit + calls_and_stages * HEAVIEST;
            assert_eq!(budget.used(), 0);
            assert!(budget.peak() <= bound, "{budget:?} is over {bound}");
            assert!(discards || scale.0[1].load(SeqCst) <= bound, "{:?} is over {bound}", scale.0);
        });
    }
}

fn ones(budget: &Budget, count: usize) -> Pipeline<'static, usize> {
    Pipeline::new(0..count).charge(budget, |_| 1)
}

#[test]
fn a_result_is_charged_until_the_next_stage_is_done_with_it() {
    type Next = fn(Pipeline<'static, usize>, Event) -> Pipeline<'static, usize>;
    fn wait(go: &Event, n: usize) -> usize {
        go.wait().map(|()| n).unwrap()
    }
    let stages: [(Next, usize); _] = [
        (|line, go| line.map(move |n| wait(&go, n)), 5),
        (|line, go| line.par_map(9, move |n| wait(&go, n)), 5),
        (|line, go| line.map_by_key(2, |&n| n, move |_: &mut Option<()>, n| Ok(wait(&go, n))), 5),
        (|line, go| line.through(Transformer::new(move |n| wait(&go, n))), 5),
        (|line, _| line.flat_map(|n| [n; 9]).capacity(5), 5),
        (|line, _| line.throttle(1, ms(1)), 5),
        (|line, _| line.batch(Batching::new(99)).map(|all| all.len()), 0),
    ];
    simulated(|| {
        for (index, (next, used)) in stages.into_iter().enumerate() {
            let (budget, go) = (Budget::new(5), Event::new());
            let results = next(ones(&budget, 20), go.clone()).start();
            sim::settle();
            assert_eq!(budget.used(), used, "stage {index}");
            go.set();
            drop(results);
            eventually(|| budget.used() == 0);
        }
    });
}

#[test]
fn the_charges_of_a_keyed_stages_input_outlast_the_stage_before() {
    simulated(|| {
        let (budget, pass) = (Budget::new(99), |_: &mut Option<()>, n| Ok(n));
        let results = ones(&budget, 9).map_by_key(1, |_| sleep(1), pass).start();
        sim::settle();
        assert_eq!((budget.used(), concrt_testing::collect(&results).len()), (9, 9));
    });
}

#[test]
fn results_that_a_link_drops_are_released() {
    simulated(|| {
        let (budget, full) = (Budget::new(2), BoundedBuffer::new(1));
        let block = BlockBuilder::new().pipeline(|all| all.map(|n: u8| n).charge(&budget, |_| 1));
        block.link_with(&full, LinkOptions::new().overflow(Overflow::DropNewest)).unwrap();
        concrt_testing::send_all(&block, 0..9);
        sim::settle();
        assert_eq!((budget.used(), block.stats().dropped_output), (0, 8));
    });
}

#[test]
fn keep_latest_goes_on_taking_its_input_while_its_budget_is_spent() {
    simulated(|| {
        let latest = at_times(1..=20, 99).keep_latest(1).capacity(1).charge(&Budget::new(1), |_| 1);
        let seen = latest.map(|time| (sleep(50), time).1).collect::<Vec<_>>();
        assert_eq!(seen.unwrap(), [1, 20]);
    });
}

#[test]
fn a_stage_that_gathers_gives_its_results_only_as_the_budget_allows() {
    simulated(|| {
        let budget = Budget::new(4);
        let batches = Pipeline::new(0..40).batch_by_key(Batching::new(9), |n| n % 20);
        assert_eq!(timed(batches.charge(&budget, |(_, batch)| batch.len()), 1).len(), 20);
        assert_eq!((budget.peak(), budget.used()), (4, 0));
    });
}

#[test]
fn freed_room_goes_to_the_later_stage() {
    simulated(|| {
        let (budget, made) = (Budget::new(40), AtomicUsize::new(0));
        let (source, mut ahead) = ((0..50).inspect(|_| sleep(1)), Vec::new());
        let expand = |_| (0..10).inspect(|_| _ = made.fetch_add(1, SeqCst));
        let stages = Pipeline::new(source)
            .charge(&budget, |_| 2)
            .flat_map(expand)
            .capacity(1024)
            .charge(&budget, |_| 1);
        let outcome =
            stages.for_each(|_| (sleep(2), ahead.push(made.load(SeqCst) - ahead.len())).1);
        assert!(outcome.is_ok() && ahead[100..400].iter().all(|&ahead| ahead > 15), "{ahead:?}");
    });
}

#[test]
fn a_pipeline_that_comes_late_gets_its_part_of_a_budget_that_another_has_filled() {
    simulated(|| {
        let (budget, now) = (Budget::new(20), stopwatch());
        let first = ones(&budget, 80);
        let first = CurrentScheduler::get().spawn(move || timed(first, 2).len());
        sleep(10);
        let second = ones(&budget, 80).par_map(10, |_| sleep(10));
        // One at a time would take 800 ms.
        assert!(timed(second, 0).len() == 80 && now() < 150, "{} ms", now());
        assert_eq!(first.join().unwrap(), 80);
    });
}

#[test]
fn a_stall_report_and_a_profile_tell_of_a_stage_that_waits_for_its_budget() {
    simulated(|| {
        let results = ones(&Budget::new(3), 9).name("read").start();
        sleep(100);
        let report = results.network().stall_report().to_string();
        let stall = r#""read" waits for its budget, of which 3 of 3 is used"#;
        assert!(report.contains(stall), "{report}");
        let profile = results.network().profile();
        assert!(
            profile.to_string().contains(r#""read" waited for its budget 100% of the time."#),
            "{profile}"
        );
        assert_eq!(profile.stages()[0].blocked, ms(100));
    });
}
