//! How much blocks and pipelines allocate, and that they free it again.
//!
//! The allocator counts for the whole process, so each test runs in a process of its own. The tests
//! are a program of their own because one of them bounds the resident memory, which includes the
//! program's code, and so that the counters do not slow the other tests.

use std::io::Read;
use std::sync::Mutex;
use std::time::Duration;

use concrt_blocks::scheduler::{Context, Event};
use concrt_blocks::*;
use concrt_testing::allocations::{Counting, bytes, calls};
use concrt_testing::{in_own_process, poll_once, send_all, setup};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const MEGABYTE: usize = 1 << 20;

#[test]
fn a_pipeline_in_steady_state_allocates_nothing_per_message() {
    if in_own_process() {
        let _setup = setup(2);
        let head = Transformer::new(|n: u64| n);
        let middle = BlockBuilder::new().parallel(2).transform(|n| n);
        let sink = Call::new(|_| {});
        head.link_target(&middle).unwrap();
        middle.link_target(&sink).unwrap();
        let run = |count| {
            for n in 0..count {
                head.send(n).unwrap();
            }
        };
        run(200_000);
        let before = calls();
        run(1_000_000);
        // A few allocations remain, since the scheduler's queue allocates a segment now and then.
        assert!(calls() - before < 10_000, "{} allocations", calls() - before);
    }
}

#[test]
fn a_wait_that_is_ready_at_once_allocates_nothing() {
    if in_own_process() {
        let _setup = setup(1);
        let buffer = UnboundedBuffer::new();
        let event = Event::new();
        send_all(&buffer, [1, 2]);
        event.set();
        // Other threads allocate while they start.
        concrt_testing::eventually(|| {
            let before = calls();
            assert!(poll_once(&mut buffer.receive_async()).is_ready());
            assert!(poll_once(&mut buffer.send_async(3)).is_ready());
            assert!(poll_once(&mut event.wait_async()).is_ready());
            calls() == before
        });
    }
}

#[test]
fn heavy_items_and_huge_expansions_run_in_flat_memory() {
    if in_own_process() {
        let _setup = setup(2);
        let peak = std::sync::Arc::new(Mutex::new(0));
        let highest = peak.clone();
        let slow =
            BlockBuilder::new().capacity_by(8 * MEGABYTE, Vec::len).call(move |_: Vec<u8>| {
                std::thread::yield_now();
                let mut highest = highest.lock().unwrap();
                *highest = bytes().max(*highest);
            });
        send_all(&slow, std::iter::repeat_with(|| vec![0; MEGABYTE]).take(500));
        slow.close();
        slow.wait().unwrap();
        assert!(*peak.lock().unwrap() < 11 * MEGABYTE, "{peak:?}");

        let expansion = || Pipeline::new([1_000_000_000u64]).flat_map(|n| 0..n);
        let results = expansion().capacity(1024).start();
        assert!(results.into_iter().take(100_000).all(|_| bytes() < MEGABYTE));
        // A default capacity may grow to 256 KB, and the stage has several buffers of that size.
        assert!(expansion().start().into_iter().take(1_000_000).all(|_| bytes() < 2 * MEGABYTE));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn eight_pipelines_that_expand_a_hundredfold_stay_within_one_budget() {
    if in_own_process() {
        let scheduler = concrt_testing::scheduler(2);
        let budget = Budget::new(64 * MEGABYTE);
        let _watchdog = concrt_testing::watchdog();
        let is_spent = Event::new();
        let run = || {
            let mut total = 0;
            let outcome = Pipeline::new((0..100).map(|_| vec![1u8; 10_000]))
                .charge(&budget, Vec::len)
                .par_map(2, |packed| packed.repeat(100))
                .capacity(1024)
                .charge(&budget, Vec::len)
                .on(&scheduler)
                .for_each(|unpacked| total += is_spent.wait().map_or(0, |()| unpacked.len()));
            assert_eq!((outcome.is_ok(), total), (true, 100_000_000));
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(run);
            }
            // The consumers begin only when the stages have used up the budget.
            concrt_testing::eventually(|| {
                budget.used() >= 64 * MEGABYTE && scheduler.stats().running_threads == 0
            });
            is_spent.set();
        });
        let kilobytes = concrt_testing::peak_kilobytes(std::process::id()).unwrap();
        assert!(kilobytes * 1024 < 100_000_000 && budget.used() == 0, "{kilobytes} kB, {budget:?}");
    }
}

#[test]
fn the_memory_of_a_burst_is_given_back() {
    if in_own_process() {
        let _setup = setup(2);
        let buffer = UnboundedBuffer::new();
        for n in 0..10_000_000u64 {
            buffer.send(n).unwrap();
        }
        assert!(bytes() > 70 * MEGABYTE);
        for _ in 0..5_000_000 {
            buffer.receive().unwrap();
        }
        buffer.link_target(&Call::new(|_| {})).unwrap();
        concrt_testing::eventually(|| bytes() < 2 * MEGABYTE);
    }
}

#[test]
fn futures_keys_weights_and_filters_allocate_nothing_per_message() {
    if in_own_process() {
        let _setup = setup(2);
        let weighted = || BlockBuilder::new().capacity_by(4096, |n: &u64| *n as usize % 7);
        let head = weighted()
            .parallel(64)
            .transform_async(async |n| Ok(Context::yield_async().await.map(|()| n)?));
        let keyed = weighted().parallel(2).ordered_by(|n| n % 5000).transform(|n| n);
        head.link_with(&keyed, LinkOptions::new().filter(|n| n % 2 == 0)).unwrap();
        let sink = Call::new(|_| {});
        head.link_target(&sink).unwrap();
        keyed.link_target(&sink).unwrap();
        send_all(&head, 0..50_000);
        let before = calls();
        send_all(&head, 0..200_000);
        assert!(calls() - before < 50_000, "{} allocations", calls() - before);
    }
}

#[test]
fn the_memory_of_a_burst_is_given_back_by_every_kind_of_lanes() {
    if in_own_process() {
        const COUNT: u64 = 150_000;
        let _setup = setup(1);
        let wide = |width| BlockBuilder::new().capacity(usize::MAX).parallel(width);
        let gates = [(); 4].map(|()| Event::new());
        let [ordered, many_keys, one_key, futures] = gates.clone();
        let stages = [
            wide(2).call(move |n: u64| {
                if n == 0 {
                    _ = ordered.wait();
                }
            }),
            wide(2).ordered_by(|&n| n).call(move |_| many_keys.wait().unwrap()),
            wide(2).ordered_by(|_| ()).call(move |_| one_key.wait().unwrap()),
            wide(usize::MAX).call_async(move |_| {
                let gate = futures.clone();
                async move { Ok(gate.wait_async().await?) }
            }),
        ];
        for (stage, gate) in stages.into_iter().zip(gates) {
            send_all(&stage, 0..COUNT);
            gate.set();
            concrt_testing::eventually(|| {
                stage.stats().processed == COUNT && bytes() < 5 * MEGABYTE
            });
        }
    }
}

#[test]
fn keys_cost_memory_in_proportion_and_give_it_back() {
    const KEYS: usize = 200_000;
    if in_own_process() {
        // Each key comes twice, and then the input goes quiet.
        let _setup = setup(2);
        let (_sender, quiet) = channel(1);
        let twice = || Pipeline::new((0..KEYS).chain(0..KEYS)).merge(Pipeline::from_source(&quiet));
        // A key's first message stores a state, and its second removes it.
        let toggle = |seen: &mut Option<()>, n| {
            if seen.take().is_some() {
                return Ok(Some(n));
            }
            *seen = Some(());
            Ok(None)
        };
        let pairs = [
            twice().map_by_key(2, |&n| n, toggle).filter_map(|second| second),
            twice().batch_by_key(Batching::new(2), |&n| n).capacity(2 * KEYS).map(|(n, _)| n),
        ];
        for pairs in pairs {
            let pairs = pairs.capacity(16).start();
            let mut peak = 0;
            for _ in 0..KEYS {
                pairs.receive().unwrap();
                peak = peak.max(bytes());
            }
            assert!((8 * KEYS..300 * KEYS).contains(&peak), "{peak}");
            concrt_testing::eventually(|| bytes() < 2 * MEGABYTE);
        }
    }
}

#[test]
fn a_network_keeps_only_a_summary_of_runs_that_ended_long_ago() {
    if in_own_process() {
        let _setup = setup(2);
        let writer = Call::new(|_: u64| {});
        let network = writer.network();
        let sender = (&writer).into_sender();
        let failing = BlockBuilder::new().try_transform(|_: u64| Err("planted".into()));
        failing.link_with(&writer, LinkOptions::new().isolated()).unwrap();
        failing.send_and_wait(0).unwrap_err();
        drop(failing);

        let peak_of_runs = |count| {
            let run = |_| Pipeline::new(0..3).map(|n| n).name("copy").send_to(&sender);
            (0..count).map(run).map(|ran| ran.map(|()| bytes()).unwrap()).max().unwrap()
        };
        let early = peak_of_runs(1000);
        let late = peak_of_runs(3000);
        assert!(late < early + MEGABYTE, "{early} bytes, and then {late}");

        drop(sender);
        assert!(network.wait().unwrap_err().to_string().contains("planted"));
        let copies = network.stats().into_iter().filter(|stats| stats.name == "copy");
        assert_eq!(copies.map(|stats| stats.processed).sum::<u64>(), 3 * 4000);
    }
}

#[test]
fn pipeline_blocks_that_merge_a_live_source_leave_nothing_behind() {
    if in_own_process() {
        let _setup = setup(2);
        let topic = Broadcast::<u8>::new();
        let (_sender, queue) = channel(1);
        let before = bytes();
        for live in [&topic as &dyn Source<Out = u8>, &queue].repeat(1000) {
            drop(BlockBuilder::new().pipeline(|all| all.merge(Pipeline::from_source(live))));
        }
        concrt_testing::eventually(|| bytes() < before + MEGABYTE / 2);
    }
}

#[test]
fn neither_one_late_key_nor_calls_that_panic_keep_the_memory_of_the_other_keys() {
    const KEYS: usize = 100_000;
    if in_own_process() {
        let _setup = setup(2);
        let (_sender, quiet) = channel(1);
        let keys = |keys: Vec<usize>| Pipeline::new(keys).merge(Pipeline::from_source(&quiet));
        let toggle = |seen: &mut Option<u64>, _| {
            let earlier = seen.take();
            if earlier.is_none() {
                *seen = Some(0);
            }
            Ok(earlier)
        };
        let all_but_the_last = keys((0..KEYS).chain(0..KEYS - 1).collect());
        let results = all_but_the_last.map_by_key(2, |&n| n, toggle).start();
        for _ in 1..2 * KEYS {
            results.receive().unwrap();
        }
        concrt_testing::eventually(|| bytes() < MEGABYTE);

        let fail = |_: &mut Option<u8>, n| match n {
            0 => Ok(()),
            _ => std::panic::resume_unwind(Box::new("planted")),
        };
        let failing = keys((0..5000).rev().collect()).map_by_key(1, |&n| vec![n; 100], fail);
        let results = failing.skip_errors().start();
        results.receive().unwrap();
        concrt_testing::eventually(|| bytes() < MEGABYTE);
    }
}

#[test]
fn no_line_is_allocated_and_a_line_that_is_too_long_is_not_held() {
    if in_own_process() {
        let _setup = setup(2);
        let text = "some words on a line\n".repeat(300_000);
        let before = calls();
        let lengths = Pipeline::lines(text.as_bytes()).par_map(2, str::len);
        assert_eq!(lengths.fold(0, |sum, length| sum + length).unwrap(), 20 * 300_000);
        assert!(calls() - before < 30_000, "{} allocations", calls() - before);
        drop(text);

        let huge = std::io::repeat(b'x').take(100 * MEGABYTE as u64).chain(&b"\nend"[..]);
        let lines = Pipeline::lines(Metered(huge, 2 * MEGABYTE)).max_line(1000);
        let rest: Vec<_> = lines.par_map(2, str::to_owned).skip_errors().collect().unwrap();
        assert_eq!(rest, ["end"]);
    }
}

#[test]
fn long_lines_do_not_pile_up_behind_a_slow_call() {
    if in_own_process() {
        let _setup = setup(2);
        let line = [&[b'x'; MEGABYTE][..], b"\n"].concat();
        let text = (0..60).fold(Box::new(std::io::empty()) as Box<dyn Read + Send>, |text, _| {
            Box::new(text.chain(&line[..]))
        });
        let lengths = Pipeline::lines(Metered(text, 16 * MEGABYTE)).try_par_map(2, |line| {
            Context::sleep(Duration::from_millis(20))?;
            Ok(line.len())
        });
        assert_eq!(
            lengths.capacity(1000).fold(0, |sum, length| sum + length).unwrap(),
            60 * MEGABYTE
        );
    }
}

/// A reader that checks at each read that no more than so many bytes are allocated.
struct Metered<R>(R, usize);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        assert!(bytes() < self.1, "{} bytes", bytes());
        self.0.read(buffer)
    }
}

#[test]
fn a_million_keys_that_expire_give_their_memory_back() {
    const KEYS: usize = 1_000_000;
    if in_own_process() {
        let _setup = setup(2);
        let (_sender, quiet) = channel(1);
        let keys = Pipeline::new(0..KEYS).merge(Pipeline::from_source(&quiet));
        let keep = |_: &_, state: &mut Option<u64>, _, _: &mut Emitter<'_, _>| {
            *state = Some(0);
            Ok(())
        };
        let expired = keys.process_by_key(
            2,
            |&key| key,
            keep,
            |_, _, out| {
                out.emit(bytes());
                Ok(())
            },
        );
        let expired = expired.expire_after(Duration::from_millis(500)).start();
        let peak = (0..KEYS).map(|_| expired.receive().unwrap()).max().unwrap();
        assert!(peak < 120 * KEYS, "{peak}");
        concrt_testing::eventually(|| bytes() < 2 * MEGABYTE);
    }
}
