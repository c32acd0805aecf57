//! Whole networks: their ends, their reports, and their size.

use concrt_blocks::scheduler::{ErrorKind, Event, sim};
use concrt_blocks::*;
use concrt_testing::{MOMENT, Tracker, collect, eventually, poll_once, read_all, send_all, setup};

fn named<T>(name: &str) -> BlockBuilder<T> {
    BlockBuilder::new().name(name)
}

#[test]
fn a_cycle_is_drained() {
    let (_setup, split) = (
        setup(2),
        named("split")
            .capacity(4)
            .flat_map(|n: u8| n.checked_sub(1).into_iter().flat_map(|n| [n, n])),
    );
    split.link_with(&split, LinkOptions::new().overflow(Overflow::Grow)).unwrap();
    split.send(12).unwrap();
    split.network().drain().unwrap();
    assert_eq!(
        (split.stats().processed, split.send(1).unwrap_err().kind()),
        (8191, ErrorKind::Closed)
    );
}

#[test]
fn draining_waits_for_messages_that_a_timer_throttles() {
    sim::check(20, || {
        let _setup = setup(2);
        for join_type in [JoinType::Greedy, JoinType::NonGreedy] {
            let (queue, ticks) = (UnboundedBuffer::new(), Timer::repeating(MOMENT / 5, ()));
            let count_down = BlockBuilder::new().flat_map(|((), n): ((), u8)| n.checked_sub(1));
            Join::new((&ticks, &queue), join_type).link_target(&count_down).unwrap();
            count_down.link_target(&queue).unwrap();
            queue.send(9).unwrap();
            ticks.start();
            queue.network().drain().unwrap();
            assert_eq!(count_down.stats().processed, 10);
        }
    });
}

#[test]
fn draining_passes_on_a_last_batch() {
    let (_setup, head, batch, tail) = (
        setup(2),
        UnboundedBuffer::new(),
        BlockBuilder::new().batch(9, None),
        Transformer::new(|batch| batch),
    );
    head.link_target(&batch).and(batch.link_target(&tail)).unwrap();
    send_all(&head, 0..3);
    tail.network().drain().unwrap();
    assert_eq!(collect(&tail), [[0, 1, 2]]);
}

#[test]
fn the_network_of_a_finished_block_still_reaches_those_that_work() {
    sim::check(20, || {
        let (_setup, head, release) = (setup(2), named("head").unbounded_buffer(), Event::new());
        let (gate, middle) = (release.clone(), Transformer::new(|()| ()));
        let tail = named("tail").call(move |()| gate.wait().unwrap());
        head.link_target(&middle).and(middle.link_target(&tail)).unwrap();
        drop(middle);
        send_all(&(&head).into_sender(), [()]);
        sim::settle();
        assert_eq!(head.network().stats().len(), 2);
        assert_eq!(
            head.network().wait_async().timeout(MOMENT).block().unwrap_err().origin(),
            Some("tail")
        );
        release.set();
        head.network().wait().unwrap();
    });
}

#[test]
fn a_network_follows_links_and_cancels_across_isolated_ones() {
    let (_setup, [a, b, c]) =
        (setup(2), ["a", "b", "c"].map(|name| named::<u8>(name).bounded_buffer()));
    let network = b.network();
    let names = || network.stats().into_iter().map(|stats| stats.name).collect::<String>();
    let link = b.link_target(&c).unwrap();
    a.link_with(&b, LinkOptions::new().isolated()).unwrap();
    assert_eq!(names(), "abc");
    link.unlink();
    assert_eq!(names(), "ab");
    network.cancel();
    assert!(a.wait().is_err() && c.send(1).is_ok());
}

#[test]
fn a_timeout_says_which_sender_is_open_which_output_is_unread_and_what_runs_long() {
    let (_setup, release) = (setup(2), Event::new());
    let (gate, slow, unread) =
        (release.clone(), named("slow"), named("unread").capacity(1).bounded_buffer());
    let slow =
        slow.transform(move |n: u8| if n < 2 { n } else { gate.wait().map(|()| n).unwrap() });
    slow.link_target(&unread).unwrap();
    let (sender, line) = ((&slow).into_sender(), line!());
    send_all(&sender, 0..3);
    let findings = [
        format!(r#""slow" is kept open by the Sender made at {}:{line}"#, file!()),
        r#"nobody reads "unread", which holds 1"#.into(),
        r#""unread" is full (1 of 1), which holds up "slow""#.into(),
        r#"the function of "slow" has been running for"#.into(),
    ];
    // The clock that times a call runs while a worker is busy.
    let busy = release.clone();
    scheduler::CurrentScheduler::schedule_task(move || concrt_testing::compute_until(&busy));
    eventually(|| {
        let error = slow.wait_async().timeout(MOMENT).block().unwrap_err();
        error.downcast_ref::<StallReport>().is_some()
            && findings.iter().all(|finding| error.to_string().contains(finding))
    });
    release.set();
}

#[test]
fn the_report_names_the_blocks_of_a_diamond_with_unequal_rates() {
    sim::check(20, || {
        let (_setup, fork) = (setup(2), named("fork").capacity(2).broadcast());
        let (all, few) = (
            named("all").capacity(2).bounded_buffer(),
            named("few").flat_map(|n: u32| (n % 100 == 99).then_some(n)),
        );
        let _join = named("zip").join((&all, &few), JoinType::Greedy);
        fork.link_target(&all).and(fork.link_target(&few)).unwrap();
        send_all(&fork, 0..5);
        let report = fork.send_async(5).timeout(MOMENT).block().unwrap_err().to_string();
        assert!(
            ["fork", "all", "few", "zip"].iter().all(|name| report.contains(&format!("{name:?}"))),
            "{report}"
        );
    });
}

#[test]
fn the_picture_marks_failed_and_stuck_blocks_and_names_stay_text() {
    let (_setup, odd) = (setup(2), "a\"]; b -> {\\N <b>&lt;\n");
    let (stuck, failed) =
        (named(odd).capacity(1).bounded_buffer(), named("bad").try_call(|_| Err("no".into())));
    stuck.link_with(&failed, LinkOptions::new().isolated()).unwrap();
    stuck.send(0).unwrap();
    failed.wait().unwrap_err();
    send_all(&stuck, [1]);
    let mut waiting = stuck.send_async(2);
    assert!(poll_once(&mut waiting).is_pending());
    let dot = stuck.network().to_dot();
    assert!(
        dot.contains(r#"b0 [label="a\"]; b -> {\\N <b>&amp;lt;\\n\npending 0, held 1\nSTUCK"#),
        "{dot}"
    );
    assert!(dot.contains(r#"held 0\nFAILED"#) && dot.contains("b0 -> b1 [style=dashed]"), "{dot}");
    assert!(dot.contains("\n  node [shape=box"), "{dot}");
}

/// Runs on a stack that no recursion over the network would fit in.
fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    let run = || {
        let _watchdog = concrt_testing::watchdog();
        let _current = scheduler::CurrentScheduler::create(
            concrt_testing::policy(2).with_stack_size(256 << 10),
        )
        .unwrap();
        test();
    };
    std::thread::Builder::new()
        .name("a large network".into())
        .stack_size(256 << 10)
        .spawn(run)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_chain_of_twenty_thousand_is_run_failed_canceled_and_dropped() {
    on_a_small_stack(|| {
        for ending in ["close", "fail", "cancel", "drop"] {
            let (head, tracker) = (UnboundedBuffer::new(), concrt_testing::Tracker::default());
            let tail = (0..20_000).fold(head.outlet().clone(), |last, index| {
                let state = (index % 1000 == 1).then(|| tracker.track());
                let (buffer, add) = (BlockBuilder::new(), move |n: u32| (&state, n + 1).1);
                let next: Box<dyn Source<Out = u32>> = match index % 2 {
                    0 => Some(buffer.bounded_buffer())
                        .inspect(|next| _ = last.link_target(next))
                        .map(Box::new)
                        .unwrap(),
                    _ => Some(buffer.transform(add))
                        .inspect(|next| _ = last.link_target(next))
                        .map(Box::new)
                        .unwrap(),
                };
                next.outlet().clone()
            });
            head.send(0).unwrap();
            assert_eq!(tail.receive().unwrap(), 10_000);
            match ending {
                "close" => head.network().drain().unwrap(),
                "fail" => (&tail).into_receiver().fail("planted"),
                "cancel" => head.cancel(),
                _ => {}
            }
            drop(head);
            assert_eq!(read_all(&tail).1.is_some(), matches!(ending, "fail" | "cancel"));
            eventually(|| tracker.alive() == 0);
        }
    });
}

#[test]
fn ten_thousand_links_lead_into_and_out_of_one_block() {
    on_a_small_stack(|| {
        let hub = BoundedBuffer::new(8);
        let [sources, targets] =
            [(); 2].map(|()| (0..10_000).map(|_| BoundedBuffer::new(1)).collect::<Vec<_>>());
        sources.iter().zip(&targets).for_each(|(source, target)| {
            _ = source.link_target(&hub).and(hub.link_target(target)).unwrap()
        });
        sources.into_iter().zip(0..).for_each(|(source, n)| source.send(n).unwrap());
        hub.network().wait().unwrap();
        let mut all: Vec<u32> = targets.iter().flat_map(collect).collect();
        all.sort();
        assert_eq!(all, (0..10_000).collect::<Vec<_>>());
    });
}

#[test]
fn a_network_keeps_a_block_that_was_linked_later_and_has_ended_unseen() {
    let (_setup, (sender, receiver), tracker) = (setup(2), channel(4), Tracker::default());
    let networks = [sender.network(), receiver.network()];
    let middle = named("middle").transform(|n: u8| n);
    let flush = |_| Err("planted".into());
    middle.link_target(&named("writer").call_with(tracker.track(), |_, _| Ok(()), flush)).unwrap();
    receiver.link_target(&middle).unwrap();
    drop((sender, receiver, middle));
    eventually(|| tracker.alive() == 0);
    for network in networks {
        assert_eq!(network.wait().unwrap_err().origin(), Some("writer"));
        assert!(network.stats()[1..].iter().map(|block| &*block.name).eq(["middle", "writer"]));
    }
}

#[test]
fn a_network_lets_go_of_blocks_that_were_unlinked_whether_or_not_it_is_asked() {
    let (_setup, hub, tracker) = (setup(1), UnboundedBuffer::<u8>::new(), Tracker::default());
    let network = hub.network();
    for is_asked in [true, false] {
        for _ in 0..1000 {
            let state = tracker.track();
            let link = hub.link_target(
                &BlockBuilder::new().filter(move |_| (true, &state).0).bounded_buffer(),
            );
            assert!(!is_asked || network.stats().len() == 2);
            link.unwrap().unlink();
        }
        eventually(|| tracker.alive() < 100);
    }
    assert_eq!(network.stats().len(), 1);
}

#[test]
fn a_network_does_not_collect_the_past_receivers_of_a_broadcast() {
    let (_setup, news) = (setup(1), Broadcast::<u8>::new());
    let network = news.network();
    (0..1000).for_each(|_| drop((&news).into_receiver()));
    assert!(network.stats().len() < 100, "{} blocks", network.stats().len());
}
