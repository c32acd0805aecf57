//! The ordering guarantees, over random networks and pipelines. `concrt_testing::model` and `chains` say what is checked.

use std::time::Duration;

use concrt_blocks::scheduler::{Context, Event, sim};
use concrt_blocks::*;
use concrt_testing::model::{Disturbance, Scenario, Shape, ordered_stages, runs, scenarios};
use concrt_testing::{chains, collect, properties, send_all, setup, threads, watchdog};
use proptest::prelude::*;

/// Real threads meet what a world cannot make, such as two on different cores in the same instant.
fn for_real_and_simulated(seed: u64, property: impl Fn()) {
    let _watchdog = watchdog();
    property();
    sim::run(seed, property);
}

proptest! {
    #![proptest_config(properties(48))]

    #[test]
    fn random_networks_agree_with_the_sequential_model(scenario in scenarios(8, 200), seed: u64) {
        for_real_and_simulated(seed, || {
            scenario.check();
        });
    }

    #[test]
    fn random_pipelines_agree_with_iterators(scenario in chains::scenarios(8, 150), seed: u64) {
        for_real_and_simulated(seed, || scenario.check());
    }

    #[test]
    fn runs_into_random_networks_are_done_when_they_return(runs in runs(100), seed: u64) {
        for_real_and_simulated(seed, || runs.check());
    }

    /// The left side is a shared queue. Each side is filtered, expanded or left as it is.
    #[test]
    fn a_clean_stop_after_a_zip_leaves_no_message_without_its_partner(
        shapes in [0..4u64, 0..4u64], capacity in 1..40usize, after in 1..30usize, workers in 1..4usize, seed: u64,
    ) {
        let [left, right] = shapes.map(|shape| move |n: u64| (0..[1, n % 2, n % 3, 2][shape as usize]).map(move |_| n));
        for_real_and_simulated(seed, || {
            let (_setup, jobs, stop) = (setup(workers), UnboundedBuffer::new(), Event::new());
            send_all(&(&jobs).into_sender(), 0..600);
            let sides = [(Pipeline::from_source(&jobs), left), (Pipeline::new(0..), right)];
            let [lefts, rights] = sides.map(|(side, shape)| side.capacity(capacity).flat_map(shape).capacity(capacity));
            let mut done = Vec::new();
            lefts.zip(rights).until(&stop).for_each(|(job, _)| {
                done.push(job);
                if done.len() == after {
                    stop.set();
                }
            }).unwrap();
            done.extend(collect(&jobs).into_iter().flat_map(left));
            assert_eq!(done, Vec::from_iter((0..600).flat_map(left)));
        });
    }

#[test]
    fn downstream_of_a_failure_sees_exactly_the_results_before_it(
        row in ordered_stages(), workers in 1..5usize, function in 0..3usize, rank in 0..300u32, panics: bool, seed: u64,
    ) {
        for_real_and_simulated(seed, || {
            let disturbance = Disturbance::Fail { function, rank, panics };
            Scenario { shape: Shape::Stages(row.clone()), workers: vec![workers], senders: vec![300], disturbance }.check();
        });
    }

    #[test]
    fn an_overwrite_buffer_never_goes_backwards(count in 1..2000u32, capacity in 1..4usize, workers in 1..4usize, seed: u64) {
        for_real_and_simulated(seed, || {
            let (_setup, latest, linked) = (setup(workers), OverwriteBuffer::new(), BoundedBuffer::new(capacity));
            latest.link_target(&linked).unwrap();
            let (subscriber, sender) = ((&latest).into_receiver(), latest.into_sender());
            threads::spawn(move || send_all(&sender, 1..=count));
            let subscribed = threads::spawn(move || collect(&subscriber));
            for seen in [collect(&linked), subscribed.join().unwrap()] {
                assert!(seen.is_sorted_by(|a, b| a < b) && seen.last() == Some(&count), "{seen:?}");
            }
        });
    }

    #[test]
    fn rival_choices_take_one_message_each(choices in 1..12usize, counts in [0..8usize, 0..8usize], workers in 1..4usize, seed: u64) {
        for_real_and_simulated(seed, || {
            let (_setup, sources) = (setup(workers), [(); 2].map(|()| UnboundedBuffer::new()));
            let rivals: Vec<_> = (0..choices).map(|_| Choice::new(sources.each_ref())).collect();
            sources.iter().zip(counts).for_each(|(source, count)| send_all(&source.into_sender(), 0..count));
            let mut taken: Vec<_> = rivals.iter().flat_map(collect).collect();
            assert_eq!(taken.len(), choices.min(counts[0] + counts[1]));
            taken.extend((0..2).flat_map(|index| collect(&sources[index]).into_iter().map(move |n| (index, n))));
            taken.sort();
            assert!(taken.into_iter().eq((0..2).flat_map(|index| (0..counts[index]).map(move |n| (index, n)))));
        });
    }

    #[test]
    fn rival_non_greedy_joins_take_all_or_none(counts in [0..200u64, 0..200u64, 0..200u64], workers in 1..4usize, seed: u64) {
        for_real_and_simulated(seed, || {
            let (_setup, sources) = (setup(workers), [(); 3].map(|()| UnboundedBuffer::new()));
            let sinks = [0, 1, 2].map(|index| {
                let sink = Call::new(|_| {});
                Join::new([&sources[index], &sources[(index + 1) % 3]], JoinType::NonGreedy).link_target(&sink).unwrap();
                sink
            });
            let keep_open = sources.each_ref().map(|source| source.into_receiver());
            sources.iter().zip(counts).for_each(|(source, count)| send_all(source, 0..count));
            sources[0].network().drain().unwrap();
            let pairs = sinks.map(|sink| sink.stats().processed);
            let left = keep_open.each_ref().map(|source| collect(source).len() as u64);
            assert_eq!([0, 1, 2].map(|index| pairs[index] + pairs[(index + 2) % 3] + left[index]), counts);
            assert!(left.iter().filter(|&&left| left > 0).count() <= 1, "a pair was left: {left:?}");
        });
    }
}

proptest! {
    #![proptest_config(properties(32))]

    #[test]
    fn adaptive_pipelines_agree_with_iterators_wherever_they_move(scenario in chains::adaptive_scenarios(10), seed: u64) {
        let has_moved = |&items: &u64| {
            scenario.check_moving_after(items, || ());
            sim::run(seed, || scenario.check_moving_after(items, sim::settle))
        };
        (1..).take_while(has_moved).for_each(drop);
    }

    /// Random networks come to these two paths only now and then.
    #[test]
    fn small_messages_keep_their_order_through_split_runs_and_slow_calls(
        stages in prop::collection::vec((1..100usize, 1..4usize, 40..400u32), 1..4), workers in 1..4usize, seed: u64,
    ) {
        for_real_and_simulated(seed, || {
            let _setup = setup(workers);
            let pipeline = stages.iter().copied().fold(Pipeline::new(0..1000), |pipeline, (capacity, width, slow)| {
                // A call that waits gives up the rest of its run.
                let call = move |n: u32| (n.is_multiple_of(slow).then(|| Context::sleep(Duration::from_micros(200))), n).1;
                pipeline.map(call).capacity(capacity).par_map(width, call).capacity(100 - capacity)
            });
            assert!(collect(&pipeline.start()).into_iter().eq(0..1000));
        });
    }
}

proptest! {
    #![proptest_config(properties(64))]

    /// With few messages, most of a run is its beginning and its end, where most races are.
    #[test]
    fn small_random_networks_agree_with_the_model_under_many_schedules(scenario in scenarios(3, 8), seeds: [u64; 4]) {
        seeds.into_iter().for_each(|seed| sim::run(seed, || scenario.check()));
    }

    #[test]
    fn short_runs_into_random_networks_are_done_under_many_schedules(runs in runs(8), seeds: [u64; 4]) {
        seeds.into_iter().for_each(|seed| sim::run(seed, || runs.check()));
    }

#[test]
    fn short_random_pipelines_agree_with_iterators_under_many_schedules(scenario in chains::scenarios(3, 8), seeds: [u64; 4]) {
        seeds.into_iter().for_each(|seed| sim::run(seed, || scenario.check()));
    }
}
