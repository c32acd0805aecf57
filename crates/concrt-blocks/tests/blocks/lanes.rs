//! Parallel, keyed and async blocks.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use concrt_blocks::scheduler::{BoxError, Context, CurrentScheduler, Event, sim};
use concrt_blocks::*;
use concrt_testing::{Patiently, collect, eventually, read_all, send_all, setup};

fn events(count: usize) -> Arc<[Event]> {
    std::iter::repeat_with(Event::new).take(count).collect()
}

#[test]
fn keys_with_work_take_turns() {
    sim::check(10, || {
        let (_setup, all_sent) = (setup(2), Event::new());
        let gate = all_sent.clone();
        let stage =
            BlockBuilder::new().capacity(10_000).parallel(2).ordered_by(|&key: &u8| key).transform(
                move |key| {
                    gate.wait().unwrap();
                    Context::sleep(concrt_testing::MOMENT / 100).unwrap();
                    key
                },
            );
        // There are more hot keys than lanes.
        send_all(&stage, (0..3000).map(|n| (n % 3) as u8).chain([9]));
        all_sent.set();
        let before = stage.into_receiver().into_iter().position(|key| key.unwrap() == 9).unwrap();
        assert!(before < 100, "{before} calls came before that of the quiet key");
    });
}

/// Makes message 1 fail while 0 and 2 are running. Each goes on until it is released or told to stop.
fn fail_beside_running_calls(builder: BlockBuilder<usize, Parallel>, doomed: usize) -> Vec<usize> {
    let (began, told, release) = (events(3), Arc::new(AtomicUsize::new(0)), Event::new());
    let (count, released) = (told.clone(), release.clone());
    let stage = builder.try_transform(move |n| {
        began[n].set();
        began.iter().try_for_each(Event::wait)?;
        if n == 1 {
            return Err("planted".into());
        }
        while !Context::is_canceling() && !released.is_set() {
            Context::yield_now();
        }
        count.fetch_add(usize::from(Context::is_canceling()), Relaxed);
        Ok(n)
    });
    send_all(&stage, 0..3);
    eventually(|| told.load(Relaxed) == doomed);
    release.set();
    let (results, failure) = read_all(&stage);
    assert!(failure.unwrap().to_string().ends_with("planted"));
    assert_eq!((told.load(Relaxed), stage.stats().dropped_input), (doomed, doomed as u64));
    results
}

#[test]
fn a_failure_tells_the_calls_that_it_dooms_and_no_others() {
    let (_setup, three) = (setup(2), || BlockBuilder::new().parallel(3));
    assert_eq!(fail_beside_running_calls(three(), 1), [0]);
    assert_eq!(fail_beside_running_calls(three().unordered(), 2), [0usize; 0]);
    assert_eq!(fail_beside_running_calls(three().ordered_by(|&n| n), 2), [0usize; 0]);
}

// The next three take minutes if a message costs in proportion to those that wait.

#[test]
fn very_many_results_can_wait_behind_a_straggler() {
    const COUNT: usize = 150_000;
    let (_setup, last_began) = (setup(2), Event::new());
    let stage = BlockBuilder::new().capacity(COUNT).parallel(2).transform(move |n| {
        match n {
            0 => last_began.wait().unwrap(),
            _ if n == COUNT - 1 => last_began.set(),
            _ => Context::yield_now(),
        }
        n
    });
    send_all(&(&stage).into_sender(), 0..COUNT);
    assert!(collect(&stage).into_iter().eq(0..COUNT));
}

#[test]
fn other_keys_can_be_waited_for_beside_the_long_backlog_of_a_hot_one() {
    let (_setup, release) = (setup(2), Event::new());
    let gate = release.clone();
    let stage = BlockBuilder::new().capacity(usize::MAX).parallel(2).ordered_by(|&key: &u32| key);
    let stage = stage.try_call(move |key| Ok(if key == 0 { gate.wait() } else { Ok(()) }?));
    send_all(&stage, std::iter::repeat_n(0, 1_000_000));
    (1..=20_000).for_each(|key| stage.send_and_wait(key).unwrap());
    assert_eq!((stage.stats().processed, stage.stats().pending), (20_000, 1_000_000));
    stage.cancel();
    release.set();
}

#[test]
fn very_many_futures_can_fail_from_the_last_to_the_first() {
    const COUNT: usize = 60_000;
    let (_setup, turns, began) = (setup(1), events(COUNT), Arc::new(AtomicUsize::new(0)));
    let (last, count) = (turns[COUNT - 1].clone(), began.clone());
    let stage = BlockBuilder::new().capacity(COUNT).parallel(COUNT).call_async(move |n: usize| {
        let turns = turns.clone();
        count.fetch_add(1, Relaxed);
        async move {
            turns[n].wait_async().await?;
            turns[n.saturating_sub(1)].set();
            Err(format!("planted in {n}").into())
        }
    });
    send_all(&stage, 0..COUNT);
    eventually(|| began.load(Relaxed) == COUNT);
    last.set();
    assert!(stage.wait().unwrap_err().to_string().ends_with("planted in 0"));
}

#[test]
fn futures_begin_in_order_so_each_may_wait_for_the_one_before() {
    const COUNT: usize = 30_000;
    let _setup = setup(2);
    for width in [2, 3] {
        let turns = events(COUNT + 1);
        turns[0].set();
        let stage = BlockBuilder::new().parallel(width).transform_async(move |n: usize| {
            let turns = turns.clone();
            async move {
                for _ in 0..n * 7 % 4 {
                    Context::yield_async().await?;
                }
                turns[n].wait_async().await?;
                turns[n + 1].set();
                Ok(n)
            }
        });
        let sender = (&stage).into_sender();
        std::thread::spawn(move || send_all(&sender, 0..COUNT));
        assert!((0..COUNT).all(|n| stage.receive_async().patiently().unwrap() == n));
    }
}

#[test]
fn a_slow_poll_holds_up_neither_other_futures_nor_finished_results() {
    let (_setup, other_ran) = (setup(2), Event::new());
    let ran = other_ran.clone();
    let stage = BlockBuilder::new().parallel(4).unordered().transform_async(move |n: u32| {
        let ran = ran.clone();
        async move {
            if n == 5000 {
                concrt_testing::compute_until(&ran);
            }
            Ok(n)
        }
    });
    let sender = (&stage).into_sender();
    std::thread::spawn(move || send_all(&sender, 0..10_000));
    assert!((1..10_000).all(|_| stage.receive_async().patiently().unwrap() != 5000));
    other_ran.set();
    assert_eq!(collect(&stage), [5000]);
}

#[test]
fn a_waker_that_is_kept_keeps_no_future_and_a_late_one_harms_no_other() {
    let (_setup, tracker, wakers) =
        (setup(1), concrt_testing::Tracker::default(), Arc::new(Mutex::new(Vec::new())));
    let (kept, values) = (wakers.clone(), tracker.clone());
    let stage = BlockBuilder::new().transform_async(move |is_ready: bool| {
        let (kept, value) = (kept.clone(), values.track());
        poll_fn(move |cx| {
            let _in_use = &value;
            kept.lock().unwrap().push(cx.waker().clone());
            if is_ready { Poll::Ready(Ok::<_, BoxError>(())) } else { Poll::Pending }
        })
    });
    send_all(&stage, [true, false]);
    eventually(|| wakers.lock().unwrap().len() == 2);
    let first = wakers.lock().unwrap()[0].clone();
    first.wake();
    CurrentScheduler::get().spawn(|| {}).join().unwrap();
    assert_eq!((stage.stats().processed, tracker.alive()), (1, 1));
    stage.cancel();
    stage.wait().unwrap_err();
    assert_eq!(tracker.alive(), 0);
    wakers.lock().unwrap().drain(..).for_each(|waker| waker.wake());
}
