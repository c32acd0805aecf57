//! Stopping early takes no more from a shared queue than iterators would.

use concrt_blocks::scheduler::Event;
use concrt_testing::{collect, send_all, threads};

use super::*;

type Chain = fn(Pipeline<'static, u32>) -> Pipeline<'static, u32>;

fn queue(jobs: u32) -> Receiver<u32> {
    let (sender, receiver) = channel(jobs as usize);
    send_all(&sender, 0..jobs);
    receiver
}

#[test]
fn the_jobs_that_an_early_stop_does_not_need_stay_in_their_queue() {
    let cases: [(Chain, &[u32], u32); 9] = [
        (|jobs| jobs.filter(|n| n % 3 == 2).take(2), &[2, 5], 6),
        (|jobs| jobs.par_map(4, |n| n).filter(|&n| n > 6).take(1), &[7], 8),
        (|jobs| jobs.flat_map(|n| [n; 3]).take(4), &[0, 0, 0, 1], 2),
        (|jobs| jobs.batch(Batching::new(4)).take(2).map(|batch| batch[0]), &[0, 4], 8),
        (|jobs| jobs.map(|n| n).take_while(|&n| n < 2), &[0, 1], 3),
        (
            |jobs| {
                jobs.try_map(|n| if n < 3 { Err("skipped".into()) } else { Ok(n) })
                    .skip_errors()
                    .take(1)
            },
            &[3],
            4,
        ),
        (
            |jobs| Pipeline::new(0..2).zip(jobs.filter(|n| n % 2 == 1)).map(|pair| pair.1),
            &[1, 3],
            4,
        ),
        (|jobs| jobs.map(|n| n).zip(Pipeline::new(0..3)).map(|pair| pair.0), &[0, 1, 2], 3),
        (|jobs| jobs.through(Transformer::new(|n| n + 1)).take(2), &[1, 2], 2),
    ];
    for (index, (chain, results, taken)) in cases.into_iter().enumerate() {
        simulated(|| {
            let jobs = queue(40);
            assert_eq!(chain(Pipeline::from_source(&jobs)).collect::<Vec<_>>().unwrap(), results);
            assert_eq!(collect(&jobs), Vec::from_iter(taken..40), "case {index}");
        });
    }
}

#[test]
fn after_a_filter_it_pulls_as_many_at_once_as_are_still_wanted() {
    simulated(|| {
        let (jobs, now) = (queue(40), stopwatch());
        let slow = Pipeline::from_source(&jobs).par_map(8, |n| (sleep(100), n).1);
        assert_eq!(slow.filter(|&n| n > 0).take(8).collect::<Vec<_>>().unwrap().len(), 8);
        assert_eq!((now(), collect(&jobs).len()), (200, 31));
    });
}

#[test]
fn the_profile_says_when_jobs_are_pulled_one_at_a_time_which_needs_another_reader() {
    for is_shared in [true, false] {
        simulated(|| {
            let (jobs, now, mut network) = (queue(8), stopwatch(), None);
            let slow = Pipeline::from_source(&jobs).par_map(8, |n| (sleep(100), n).1);
            let _other_reader = is_shared.then_some(jobs);
            slow.take_while(|_| true).with_network(|it| network = Some(it)).for_each(drop).unwrap();
            let says_so = network.unwrap().profile().to_string().contains("one job at a time");
            assert_eq!((now(), says_so), (if is_shared { 800 } else { 100 }, is_shared));
        });
    }
}

#[test]
fn rivals_that_take_a_few_jobs_each_lose_none() {
    simulated(|| {
        let jobs = queue(60);
        let rivals = [(); 3].map(|()| {
            let jobs = jobs.clone();
            let few =
                move || Pipeline::from_source(&jobs).filter(|_| true).take(4).collect::<Vec<_>>();
            threads::spawn(move || Vec::from_iter((0..5).flat_map(|_| few().unwrap())))
        });
        let mut done = rivals.map(|rival| rival.join().unwrap()).concat();
        done.sort_unstable();
        assert_eq!(done, Vec::from_iter(0..60));
    });
}

#[test]
fn until_limits_no_pull_and_finishes_all_that_was_pulled_through_a_zip() {
    simulated(|| {
        let (jobs, stop, mut done) = (queue(200), Event::new(), Vec::new());
        let ahead = Pipeline::from_source(&jobs).map(|n| n).capacity(50);
        let tickets = Pipeline::new((0..).inspect(|_: &u32| sleep(1)));
        ahead
            .zip(tickets)
            .until(&stop)
            .for_each(|(job, _)| (done.push(job), stop.set()).1)
            .unwrap();
        done.extend(collect(&jobs));
        assert_eq!(done, Vec::from_iter(0..200));
    });
}
