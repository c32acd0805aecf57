//! Where messages go, and how capacity holds them back.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use concrt_blocks::scheduler::{ErrorKind, Event, sim};
use concrt_blocks::*;
use concrt_testing::{MOMENT, collect, poll_once, poll_with, read_all, send_all, setup, waker};

fn evens() -> LinkOptions<u32> {
    LinkOptions::new().filter(|n| n % 2 == 0)
}

#[test]
fn an_unmatched_message_holds_up_nobody_and_can_still_be_received() {
    let (_setup, buffer) = (setup(2), UnboundedBuffer::new());
    let call = BlockBuilder::new().filter(|n| n % 2 == 0).call(|n: u32| assert_ne!(n, 3));
    buffer.link_target(&call).unwrap();
    send_all(&buffer, [2, 3, 4]);
    buffer.close();
    call.wait().unwrap();
    assert_eq!((call.stats().processed, collect(&buffer)), (2, vec![3]));
}

#[test]
fn a_later_link_gets_what_was_set_aside_in_order() {
    let (_setup, [buffer, even, rest]) = (setup(2), [(); 3].map(|()| UnboundedBuffer::new()));
    buffer.link_with(&even, evens()).unwrap();
    (0..5).for_each(|n| buffer.send_and_wait(n).unwrap());
    buffer.link_target(&rest).unwrap();
    buffer.send(5).unwrap();
    buffer.close();
    assert_eq!((collect(&even), collect(&rest)), (vec![0, 2, 4], vec![1, 3, 5]));
}

#[test]
fn unmatched_messages_fail_a_buffer_that_they_fill_unless_it_has_a_receiver() {
    sim::check(20, || {
        let (_setup, even) = (setup(2), UnboundedBuffer::new());
        let (clogged, read) = (BoundedBuffer::new(2), BoundedBuffer::new(2));
        clogged
            .link_with(&even, evens().isolated())
            .and(read.link_with(&even, evens().isolated()))
            .unwrap();
        let receiver = (&read).into_receiver();
        send_all(&clogged, [1, 3]);
        send_all(&read, [1, 3]);
        assert_eq!(clogged.send(5).unwrap_err().kind(), ErrorKind::Unrouted);
        assert_eq!(read_all(&clogged).0, [1, 3], "nothing is lost");
        assert_eq!(
            read.send_async(5).timeout(MOMENT).block().unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        assert_eq!(receiver.receive().unwrap(), 1);
    });
}

#[test]
fn one_unmatched_message_does_not_fail_a_buffer_whose_senders_wait_for_a_slow_target() {
    let (_setup, buffer) = (setup(2), BoundedBuffer::new(2));
    let call = BlockBuilder::new().capacity(1).call(|_| std::thread::yield_now());
    buffer.link_with(&call, evens()).unwrap();
    buffer.send(1).unwrap();
    std::thread::scope(|scope| {
        (0..3).for_each(|_| _ = scope.spawn(|| send_all(&buffer, [2; 300])));
    });
    buffer.close();
    call.wait().unwrap();
    assert_eq!((call.stats().processed, collect(&buffer)), (900, vec![1]));
}

#[test]
fn an_unmatched_result_fails_any_other_block_after_the_results_before_it() {
    let (_setup, block, even) = (setup(2), Transformer::new(|n| n), UnboundedBuffer::new());
    block.link_with(&even, evens()).unwrap();
    [2, 3, 4].into_iter().for_each(|n| _ = block.send(n));
    let (results, end) = read_all(&even);
    assert_eq!((results, end.unwrap().kind()), (vec![2], ErrorKind::Unrouted));
}

#[test]
fn a_full_filtered_target_is_waited_for_and_a_full_unfiltered_one_is_passed_over() {
    let (_setup, source, rest) = (setup(2), UnboundedBuffer::new(), UnboundedBuffer::new());
    let slow = BlockBuilder::new()
        .capacity(1)
        .filter(|n| n % 2 == 0)
        .call(|_: u32| std::thread::yield_now());
    source.link_target(&slow).and(source.link_target(&rest)).unwrap();
    send_all(&source, 0..200);
    source.close();
    assert_eq!(collect(&rest), (1..200).step_by(2).collect::<Vec<_>>());

    let (source, first, second) =
        (UnboundedBuffer::new(), BoundedBuffer::new(2), BoundedBuffer::new(1));
    source.link_target(&first).and(source.link_target(&second)).unwrap();
    send_all(&source, 0..4);
    assert_eq!(source.receive().unwrap(), 3, "a receiver gets what every link passed over");
    source.close();
    assert_eq!((collect(&first), collect(&second)), (vec![0, 1], vec![2]));
}

#[test]
fn unlinking_ends_neither_side_and_a_closed_target_cannot_be_linked() {
    let (_setup, [a, b]) = (setup(2), [(); 2].map(|()| UnboundedBuffer::new()));
    a.link_target(&b).unwrap().unlink();
    a.send(1).and(b.send(2)).unwrap();
    assert_eq!((a.receive().unwrap(), b.receive().unwrap()), (1, 2));
    b.close();
    assert_eq!(a.link_target(&b).unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn capacity_counts_running_and_untaken_messages_and_limits_only_admission() {
    let (_setup, block) = (setup(2), BlockBuilder::new().capacity(2).transform(|n: u8| n));
    block.send_and_wait(1).and(block.send(2)).unwrap();
    assert_eq!(block.try_send(3).unwrap_err().kind(), ErrorKind::Full);
    block.send_unbounded(3).unwrap();
    assert_eq!([(); 2].map(|()| block.receive().unwrap()), [1, 2]);
    block.try_send(4).unwrap();

    let default = Transformer::new(|n: u32| n);
    assert_eq!((0..2000).take_while(|&n| default.try_send(n).is_ok()).count(), 1024);
}

#[test]
fn a_result_inherits_its_weight_and_a_message_heavier_than_the_capacity_passes_alone() {
    let (_setup, block) =
        (setup(2), BlockBuilder::new().capacity_by(10, |&weight| weight).transform(|_: usize| ()));
    block.send_and_wait(6).and(block.try_send(4)).unwrap();
    assert!(
        block.try_send(1).is_err()
            && block.receive().is_ok()
            && block.try_send(usize::MAX).is_err()
    );
    block.receive().unwrap();
    block.try_send(usize::MAX).and(block.send_unbounded(usize::MAX)).unwrap();
    assert!(block.try_send(1).is_err());
    block.close();
    assert_eq!(collect(&block).len(), 2);
}

#[test]
fn zero_panics_and_names_the_argument() {
    let builds: [(_, fn()); 5] = [
        ("capacity", || drop(BoundedBuffer::<u8>::new(0))),
        ("capacity", || drop(channel::<u8>(0))),
        ("width", || drop(BlockBuilder::<u8>::new().parallel(0))),
        ("width", || drop(Pipeline::new([1]).par_map(0, |n| n))),
        ("size", || drop(BlockBuilder::<u8>::new().batch(0, None))),
    ];
    for (argument, build) in builds {
        assert!(
            std::panic::catch_unwind(build)
                .unwrap_err()
                .downcast_ref::<String>()
                .unwrap()
                .contains(argument)
        );
    }
}

#[test]
fn waiting_senders_are_served_in_order_and_one_that_leaves_passes_its_room_on() {
    let (_setup, buffer) = (setup(1), BoundedBuffer::new(1));
    buffer.send(0).unwrap();
    let [mut first, mut second, mut third] = [1, 2, 3].map(|n| buffer.send_async(n));
    assert!(
        [&mut first, &mut second, &mut third].into_iter().all(|send| poll_once(send).is_pending())
    );
    assert_eq!(buffer.receive().unwrap(), 0);
    assert!(buffer.try_send(9).is_err() && poll_once(&mut second).is_pending());
    assert_eq!(first.into_inner(), Some(1));
    assert!(poll_once(&mut third).is_pending() && poll_once(&mut second).is_ready());
    assert_eq!((second.into_inner(), buffer.receive().unwrap()), (None, 2));
}

#[test]
fn a_message_wakes_one_receiver_and_a_dropped_receive_passes_the_wake_up_on() {
    let (_setup, buffer, wakes) =
        (setup(1), UnboundedBuffer::new(), [(); 2].map(|()| Arc::<AtomicUsize>::default()));
    let [first, mut second] = wakes.clone().map(|wakes| {
        let mut receive = buffer.receive_async();
        let counting = waker(move || _ = wakes.fetch_add(1, SeqCst));
        assert!(poll_with(&mut receive, &counting).is_pending());
        receive
    });
    let counts = || wakes.each_ref().map(|wakes| wakes.load(SeqCst));
    buffer.send(7).unwrap();
    assert_eq!(counts(), [1, 0]);
    drop(first);
    assert_eq!(counts(), [1, 1]);
    assert!(matches!(poll_once(&mut second), std::task::Poll::Ready(Ok(7))));
}

#[test]
fn user_code_that_uses_its_own_block_finds_no_lock_held() {
    struct Nosy(Arc<OnceLock<Broadcast<Nosy>>>);
    impl Nosy {
        fn look(&self) -> bool {
            self.0.get().is_none_or(|block| block.stats().errors == 0)
        }
    }
    impl Clone for Nosy {
        fn clone(&self) -> Self {
            assert!(self.look());
            Self(self.0.clone())
        }
    }
    impl Drop for Nosy {
        fn drop(&mut self) {
            self.look();
        }
    }
    impl Wake for Nosy {
        fn wake(self: Arc<Self>) {
            self.look();
        }
    }
    let (_setup, cell, target) = (setup(1), Arc::new(OnceLock::new()), BoundedBuffer::new(1));
    let block = cell.get_or_init(|| {
        BlockBuilder::new().filter(Nosy::look).capacity_by(9, |nosy| nosy.look().into()).broadcast()
    });
    block.link_with(&target, LinkOptions::new().filter(Nosy::look)).unwrap();
    let (mut wait, waker) = (block.wait_async(), Waker::from(Arc::new(Nosy(cell.clone()))));
    assert!(poll_with(&mut wait, &waker).is_pending());
    (0..3).for_each(|_| block.send_and_wait(Nosy(cell.clone())).unwrap());
    block.cancel();
    assert_eq!(wait.block().unwrap_err().kind(), ErrorKind::Canceled);
}

#[test]
fn a_block_cannot_wait_for_itself() {
    let (_setup, cell) = (setup(2), Arc::new(OnceLock::<Transformer<u8, _>>::new()));
    let own = cell.clone();
    let block = cell.get_or_init(|| {
        Transformer::new(move |n| own.get().unwrap().send_and_wait(n).map_err(|error| error.kind()))
    });
    block.send(1).unwrap();
    assert_eq!(block.receive().unwrap(), Err(ErrorKind::InvalidState));
    block.close();
}

#[test]
fn send_and_wait_waits_for_its_own_message_only() {
    let (_setup, release) = (setup(2), Event::new());
    let gate = release.clone();
    let block = BlockBuilder::new().parallel(2).unordered().call(move |slow| {
        if slow {
            gate.wait().unwrap()
        }
    });
    let mut slow = block.send_and_wait_async(true);
    assert!(poll_once(&mut slow).is_pending());
    block.send_and_wait(false).unwrap();
    assert!(poll_once(&mut slow).is_pending());
    release.set();
    slow.block().unwrap();
    assert_eq!(block.stats().processed, 2);
}

#[test]
fn messages_may_be_zero_sized_over_aligned_or_not_sync() {
    #[derive(Debug, PartialEq)]
    #[repr(align(256))]
    struct Aligned(std::cell::Cell<u8>);
    let _setup = setup(2);
    let aligned = |()| Aligned(7.into());
    let mut count = 0;
    Pipeline::new([(); 3000])
        .map(|()| ())
        .map(aligned)
        .par_map(2, |a| a)
        .for_each(|a| count += usize::from(a == aligned(())))
        .unwrap();
    assert_eq!(count, 3000);
}

#[test]
fn two_links_to_one_target_keep_the_order_between_them() {
    let (_setup, source, target) = (setup(2), UnboundedBuffer::new(), BoundedBuffer::new(100));
    source.link_with(&target, evens()).unwrap();
    source.link_with(&target, LinkOptions::new().filter(|n| n % 2 == 1)).unwrap();
    send_all(&source.into_sender(), 0..10_000);
    assert!(collect(&target).into_iter().eq(0..10_000));
}

#[test]
fn messages_that_a_link_drops_may_all_panic_at_that() {
    struct Brittle(bool);
    impl Drop for Brittle {
        fn drop(&mut self) {
            assert!(!self.0, "planted");
        }
    }
    let (_setup, source, target) = (setup(1), UnboundedBuffer::new(), BoundedBuffer::new(1));
    send_all(&source, [false, true, true, true].map(Brittle));
    source
        .link_with(&target, LinkOptions::new().filter(|_| true).overflow(Overflow::DropNewest))
        .unwrap();
    assert_eq!(source.wait().unwrap_err().kind(), ErrorKind::Panicked);
    assert_eq!((source.stats().delivered, source.stats().dropped_output), (1, 3));
}
