//! What each kind of block does with its messages.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use concrt_blocks::scheduler::{Context, ErrorKind, Event, sim};
use concrt_blocks::*;
use concrt_testing::{collect, compute_until, send_all, setup};

fn three_in_three_out(block: impl Target<In = u8> + Source<Out = u8>) -> ([bool; 3], [u8; 3]) {
    ([33, 44, 55].map(|n| block.send(n).is_ok()), [(); 3].map(|()| block.receive().unwrap()))
}

#[test]
fn buffers_keep_all_the_latest_or_the_first() {
    let _setup = setup(2);
    assert_eq!(three_in_three_out(UnboundedBuffer::new()), ([true; 3], [33, 44, 55]));
    assert_eq!(three_in_three_out(OverwriteBuffer::new()), ([true; 3], [55; 3]));
    assert_eq!(three_in_three_out(SingleAssignment::new()), ([true, false, false], [33; 3]));
}

#[test]
fn a_call_and_an_unlinked_transformer_handle_each_message_on_a_worker() {
    let (_setup, (log, seen), sender) = (setup(2), mpsc::channel(), std::thread::current().id());
    send_all(
        &Call::new(move |n| log.send((n, std::thread::current().id() != sender)).unwrap()),
        [33, 44, 55],
    );
    assert_eq!(seen.iter().collect::<Vec<_>>(), [(33, true), (44, true), (55, true)]);

    let third = Transformer::new(|n: u8| format!("{:.2}", f64::from(n) * 0.33));
    send_all(&third, [33, 44, 55]);
    third.close();
    assert_eq!(collect(&third), ["10.89", "14.52", "18.15"]);
}

#[test]
fn the_originals_verbs_censor_and_format() {
    let _setup = setup(2);
    let censor = Transformer::new(|word: &str| if word == "darn" { "dear" } else { word });
    let format = Transformer::new(str::to_uppercase);
    censor.link_target(&format).unwrap();
    aal::asend(&censor, "foo").unwrap();
    assert_eq!(aal::receive(&format).unwrap(), "FOO");
    aal::send(&censor, "darn").unwrap();
    assert_eq!(format.stats().accepted, 2, "`send` returns after the result has been offered");
}

#[test]
fn a_filter_hands_back_what_it_declines() {
    let _setup = setup(2);
    let evens = BlockBuilder::new().filter(|n| n % 2 == 0).unbounded_buffer();
    let refused = (0..10)
        .filter_map(|n| aal::asend(&evens, n).err())
        .map(|error| (error.kind(), error.into_inner()));
    assert_eq!(refused.collect::<Vec<_>>(), [1, 3, 5, 7, 9].map(|n| (ErrorKind::Declined, n)));
    assert_eq!(
        std::iter::from_fn(|| aal::try_receive(&evens).ok()).collect::<Vec<_>>(),
        [0, 2, 4, 6, 8]
    );
}

/// The first outputs of MT19937, which come before its state wraps around.
fn mersenne_twister(seed: u32) -> impl Iterator<Item = u32> {
    let state: Vec<u32> = (1..625)
        .scan(seed, |x, i| {
            Some(std::mem::replace(
                x,
                (*x ^ (*x >> 30)).wrapping_mul(1_812_433_253).wrapping_add(i),
            ))
        })
        .collect();
    (0..227).map(move |i| {
        let mixed = (state[i] & 0x8000_0000) | (state[i + 1] & 0x7FFF_FFFF);
        let y = state[i + 397] ^ (mixed >> 1) ^ ((mixed & 1) * 0x9908_B0DF);
        let y = y ^ (y >> 11);
        let y = y ^ ((y << 7) & 0x9D2C_5680);
        let y = y ^ ((y << 15) & 0xEFC6_0000);
        y ^ (y >> 18)
    })
}

#[test]
fn a_transformer_admits_only_primes() {
    let _setup = setup(2);
    let primes =
        BlockBuilder::new().filter(|&n: &u32| n > 1 && (2..n).all(|d| n % d != 0)).transform(|n| n);
    mersenne_twister(99714).take(20).for_each(|n| _ = primes.send(n % 10_000));
    primes.close();
    assert_eq!(collect(&primes), [9973, 9349, 9241, 8893, 1297, 7127, 8647, 3229]);
}

#[test]
fn an_overwrite_buffer_gives_a_subscriber_each_value_once_and_a_late_or_full_one_the_latest() {
    let _setup = setup(2);
    let (latest, roomy, full, late) = (
        OverwriteBuffer::new(),
        UnboundedBuffer::new(),
        BoundedBuffer::new(1),
        UnboundedBuffer::new(),
    );
    latest.link_target(&roomy).and(latest.link_target(&full)).unwrap();
    let subscriber = (&latest).into_receiver();
    (1..=5).for_each(|n| latest.send_and_wait(n).unwrap());
    latest.link_target(&late).unwrap();
    assert_eq!(
        (subscriber.receive().unwrap(), subscriber.try_receive().unwrap_err().kind()),
        (5, ErrorKind::Empty)
    );
    drop(subscriber);
    latest.close();
    assert_eq!(
        (collect(&full), collect(&roomy), collect(&late)),
        (vec![1, 5], vec![1, 2, 3, 4, 5], vec![5])
    );
    assert_eq!(latest.receive().unwrap(), 5);
}

#[test]
fn a_single_assignment_reaches_a_link_made_afterwards_and_ends_it() {
    let (_setup, first, target) = (setup(1), SingleAssignment::new(), UnboundedBuffer::new());
    first.send(7).unwrap();
    first.wait().unwrap();
    first.link_target(&target).unwrap();
    assert_eq!((collect(&target), collect(&first.into_receiver())), (vec![7], vec![7]));
}

#[test]
fn a_broadcast_loses_nothing_unless_a_link_drops() {
    let (_setup, news) = (setup(2), Broadcast::new());
    let fast = (&news).into_receiver();
    let slow = BlockBuilder::new().capacity(5).call(|_| std::thread::yield_now());
    let (lossy, odd) = (BoundedBuffer::new(10), UnboundedBuffer::new());
    news.link_target(&slow).unwrap();
    news.link_with(&lossy, LinkOptions::new().overflow(Overflow::DropNewest)).unwrap();
    news.link_with(&odd, LinkOptions::new().filter(|n| n % 2 == 1)).unwrap();
    send_all(&news, 0..1000);
    news.close();
    slow.wait().unwrap();
    assert_eq!((collect(&fast), slow.stats().processed), ((0..1000).collect(), 1000));
    assert_eq!((collect(&lossy), news.stats().dropped_output), ((0..10).collect(), 990));
    assert_eq!(collect(&odd).len(), 500);
}

#[test]
fn a_broadcast_outlives_its_subscribers_and_a_new_one_starts_with_the_next_message() {
    let (_setup, news) = (setup(2), Broadcast::new());
    drop((&news).into_receiver());
    news.send(1).unwrap();
    let first = (&news).into_receiver();
    let second = (&news).into_receiver();
    news.send(2).unwrap();
    news.close();
    assert_eq!((collect(&first), collect(&second)), (vec![1, 2], vec![2]));
}

#[test]
fn a_parallel_block_runs_as_many_calls_as_its_width_and_no_more() {
    sim::check(10, || {
        let (_setup, running) = (setup(2), Arc::new(AtomicUsize::new(0)));
        let (count, gate) = (running.clone(), Event::new());
        let release = gate.clone();
        let wide = BlockBuilder::new().parallel(5).transform(move |n: usize| {
            if n >= 1000 {
                count.fetch_add(1, SeqCst);
                gate.wait().unwrap();
            }
            n
        });
        // The quick ones make the runs long, so the slow ones get into one run and must be taken back.
        send_all(&wide, 0..1020);
        sim::settle();
        assert_eq!(running.load(SeqCst), 5);
        release.set();
        wide.close();
        assert_eq!(collect(&wide), (0..1020).collect::<Vec<_>>());
    });
}

#[test]
fn unordered_and_keyed_results_pass_a_slow_call_but_not_one_of_their_key() {
    let _setup = setup(2);
    let wide = || BlockBuilder::<u8>::new().parallel(usize::MAX);
    for (builder, passing, held) in [
        (wide().unordered(), vec![1, 2, 3], vec![0]),
        (wide().ordered_by(|n| n % 2), vec![1, 3], vec![0, 2]),
    ] {
        let release = Event::new();
        let gate = release.clone();
        let block =
            builder.transform(move |n| if n == 0 { gate.wait().map(|()| n).unwrap() } else { n });
        send_all(&block, 0..4);
        let mut first: Vec<u8> = passing.iter().map(|_| block.receive().unwrap()).collect();
        first.sort();
        release.set();
        block.close();
        assert_eq!((first, collect(&block)), (passing, held));
    }
}

#[test]
fn scratch_state_is_made_once_for_each_lane() {
    let (_setup, made) = (setup(4), Arc::new(AtomicUsize::new(0)));
    let count = made.clone();
    let block = BlockBuilder::new()
        .parallel(3)
        .transform_with(move || count.fetch_add(1, SeqCst), |_, n: u32| Ok(n));
    send_all(&block, 0..1000);
    block.close();
    assert_eq!(collect(&block).len(), 1000);
    assert!((1..=3).contains(&made.load(SeqCst)));
}

#[test]
fn async_calls_overlap_without_threads() {
    let (_setup, all_there, arrived) = (setup(1), Event::new(), Arc::new(AtomicUsize::new(0)));
    let block = BlockBuilder::new().parallel(500).call_async(move |()| {
        let all_there = all_there.clone();
        if arrived.fetch_add(1, SeqCst) == 499 {
            all_there.set();
        }
        async move { Ok(all_there.wait_async().await?) }
    });
    send_all(&block, [(); 500]);
    block.close();
    block.wait().unwrap();
    assert!(scheduler::CurrentScheduler::get().stats().threads < 10);
}

#[test]
fn a_finished_result_never_waits_for_a_later_call() {
    let _setup = setup(2);
    for (is_parallel, waits) in [(false, false), (false, true), (true, false), (true, true)] {
        let (gate, release) = (Event::new(), UnboundedBuffer::new());
        let open = gate.clone();
        let stall = move |n: u32| {
            match n {
                5000 if waits => gate.wait().unwrap(),
                5000 => compute_until(&gate),
                _ => {}
            }
            n
        };
        let builder = BlockBuilder::new().capacity(10_000);
        let block = if is_parallel {
            builder.parallel(1).transform(stall)
        } else {
            builder.transform(stall)
        };
        block.link_target(&release).unwrap();
        send_all(&block, 0..6000);
        assert!((0..5000).all(|n| release.receive().unwrap() == n));
        open.set();
    }
}

#[test]
fn two_tasks_that_wake_each_other_do_not_starve_a_brief_block() {
    let (_setup, scheduler, done) = (setup(1), scheduler::CurrentScheduler::get(), Event::new());
    let finish = done.clone();
    let brief = BlockBuilder::new().capacity(4).call(move |is_last| {
        if is_last {
            finish.set()
        }
    });
    (0..1000).for_each(|_| brief.send_unbounded(false).unwrap());
    brief.send_and_wait(false).unwrap();
    let (ping, pong) = (UnboundedBuffer::new(), UnboundedBuffer::new());
    let players = [(ping.clone(), pong.clone()), (pong, ping.clone())].map(|(mine, theirs)| {
        let (brief, done) = (brief.clone(), done.clone());
        scheduler.spawn_async(async move {
            while !done.is_set() {
                let stroke: u32 = mine.receive_async().await.unwrap();
                if stroke == 100 {
                    brief.send_unbounded(true).unwrap();
                }
                theirs.send(stroke.saturating_add(1)).unwrap();
            }
            theirs.send(u32::MAX).unwrap();
        })
    });
    ping.send(0).unwrap();
    players.into_iter().for_each(|player| player.join().unwrap());
}

#[test]
fn a_batch_leaves_when_it_is_full_old_or_closed() {
    sim::check(20, || {
        let _setup = setup(2);
        let by_size = BlockBuilder::new().capacity(4).batch(3, None);
        send_all(&by_size, 0..4);
        by_size.close();
        assert_eq!(collect(&by_size), [vec![0, 1, 2], vec![3]]);

        // A steady trickle must not put the deadline off, as it would if the age were the newest's.
        let (age, start) = (Duration::from_millis(50), Context::now());
        let by_age = BlockBuilder::new().batch(usize::MAX, Some(age));
        let batch = (0..).find_map(|n| {
            by_age.send(n).unwrap();
            by_age.receive_async().timeout(age * 3 / 10).block().ok()
        });
        assert_eq!((batch.unwrap(), Context::now() - start), (vec![0, 1, 2, 3], age));
    });
}

#[test]
fn a_flat_map_makes_results_only_as_there_is_room() {
    let (_setup, made) = (setup(2), Arc::new(AtomicUsize::new(0)));
    let count = made.clone();
    let expand = BlockBuilder::new().capacity(8).flat_map(move |n: u64| {
        let count = count.clone();
        (0..n).inspect(move |_| _ = count.fetch_add(1, SeqCst))
    });
    send_all(&expand, [0, 1_000_000_000]);
    expand.close();
    assert!((0..100).all(|n| expand.receive().unwrap() == n));
    expand.wait().unwrap();
    assert!(made.load(SeqCst) <= 108);
}

#[test]
fn a_link_that_was_full_goes_on_with_the_latest_value_of_an_overwrite_buffer() {
    let _setup = setup(1);
    for capacity in [1, 2] {
        let (latest, full, began, release) =
            (OverwriteBuffer::new(), BoundedBuffer::new(capacity), Event::new(), Event::new());
        latest.link_target(&full).unwrap();
        (0..=capacity).for_each(|_| latest.send_and_wait(0).unwrap());
        let (busy, until) = (began.clone(), release.clone());
        scheduler::CurrentScheduler::schedule_task(move || {
            (busy.set(), concrt_testing::compute_until(&until)).1
        });
        began.wait().unwrap();
        send_all(&latest, 1..=5);
        (0..capacity).for_each(|_| assert_eq!(full.receive().unwrap(), 0));
        release.set();
        latest.close();
        assert_eq!(collect(&full), [5]);
    }
}

#[test]
fn a_batch_that_is_cut_short_counts_what_it_had_gathered_as_dropped() {
    let _setup = setup(2);
    for is_canceled in [true, false] {
        let batch = BlockBuilder::new().batch(10, None);
        let receiver = (&batch).into_receiver();
        (0..3).for_each(|n| batch.send_and_wait(n).unwrap());
        if is_canceled {
            batch.cancel()
        } else {
            receiver.clone().fail("planted")
        }
        batch.wait().unwrap_err();
        let BlockStats { processed, produced, dropped_output, .. } = batch.stats();
        assert_eq!((processed, produced, dropped_output), (3, 3, 3));
    }
}
