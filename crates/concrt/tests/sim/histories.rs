//! One seed gives one history.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use concrt::blocks::{LinkOptions, receive_all};
use concrt::parallel::{Combinable, CriticalSection, parallel_for, parallel_invoke};
use concrt::prelude::*;
use concrt::scheduler::{Context, Pinning, ThreadPriority};
use concrt::sim;
use concrt_testing::{crowded, run_alone};

use crate::{Account, HOUR, Order, SECOND, start};

/// Who did what and when. Its lock is never held across a call to concrt.
#[derive(Clone)]
struct Diary(Instant, Arc<Mutex<String>>);

impl Diary {
    fn note(&self, what: impl Display) {
        let (time, thread) = (Context::now() - self.0, std::thread::current());
        let who = thread.name().filter(|name| name.starts_with("concrt")).unwrap_or("body");
        *self.1.lock().unwrap() += &format!("{time:?} {who} {what}\n");
    }
}

/// A message that notes when it is dropped.
struct Parcel(u32, Diary);

impl Drop for Parcel {
    fn drop(&mut self) {
        self.1.note(format_args!("drops {}", self.0));
    }
}

/// A little of everything, and above all of what could go by an address, a hash or the machine.
pub fn busy_day() -> String {
    let diary = Diary(Context::now(), Arc::default());
    let policy =
        Policy::new().with_pinning(Pinning::Core).with_thread_priority(ThreadPriority::High);
    let second = Scheduler::new(policy).unwrap();
    let named = |name: &str| BlockBuilder::<Parcel>::new().name(name);

    let (input, log) = (named("input").capacity(8).bounded_buffer(), diary.clone());
    let keyed = named("keyed").parallel(3).ordered_by(|parcel| (parcel.0 % 7).to_string());
    let keyed = keyed.transform_async(move |parcel| {
        log.note(format_args!("begins {}", parcel.0));
        async { Ok(Context::sleep_async(SECOND * (parcel.0 % 3)).await.map(|()| parcel)?) }
    });
    let (odd, even) =
        (named("odd").on(&second).transform(|parcel| parcel), named("even").unbounded_buffer());
    input.link_target(&keyed).unwrap();
    keyed.link_with(&odd, LinkOptions::new().filter(|parcel: &Parcel| parcel.0 % 2 == 1)).unwrap();
    keyed.link_target(&even).unwrap();

    let account = Address::spawn(Account(0));
    let rivals = ["first", "second"].map(|name| {
        let (odd, even, account, diary) =
            (odd.clone(), even.clone(), account.clone(), diary.clone());
        start(name, move || {
            for _ in 0..3 {
                let (odd, even) = receive_all((&odd, &even))?;
                account.send(Order::Add(i64::from(odd.0 * even.0)))?;
                diary.note(format_args!("{name} sees {}", account.ask(Order::Balance)?));
            }
            Ok(())
        })
    });
    (0..40).for_each(|n| assert!(input.send(Parcel(n, diary.clone())).is_ok()));

    let (pieces, turns) = (Combinable::new(Vec::new), CriticalSection::new(Vec::new()));
    parallel_invoke(
        || parallel_for(0..20, |index| pieces.with(|piece| piece.push(index))),
        || parallel_for(0..6, |index| turns.lock().unwrap().push(index)),
    );
    diary.note(format_args!("{:?}", pieces.combine(|a, b| [a, b].concat())));
    diary.note(format_args!("{:?} {:?}", turns.into_inner(), second.stats()));

    let (news, readers) = (Broadcast::<()>::new(), [(); 6].map(|()| UnboundedBuffer::new()));
    readers.iter().for_each(|reader| _ = news.link_target(reader));
    news.close();
    concrt::agents::wait_for_all(&rivals).unwrap();
    readers.iter().enumerate().for_each(|(n, reader)| (0..n).for_each(|_| _ = reader.send(())));
    diary.note(input.network().stall_report().to_string().lines().count());
    input.network().cancel();
    _ = input.network().wait_async().timeout(HOUR).block();
    diary.1.lock().unwrap().clone()
}

/// FNV-1a over the histories of the first seeds.
fn digest() -> u64 {
    let bytes = (0..40).flat_map(|seed| sim::run(seed, busy_day).into_bytes());
    bytes.fold(0xCBF2_9CE4_8422_2325, |sum, byte| {
        (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    })
}

#[test]
fn different_seeds_give_different_histories() {
    let histories: HashSet<_> = (0..100).map(|seed| sim::run(seed, busy_day)).collect();
    assert_eq!(histories.len(), 100);
}

#[test]
fn other_worlds_and_busy_threads_change_nothing() {
    let alone = digest();
    let digests = crowded(|| {
        std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(digest)).map(|world| world.join().unwrap())
        })
    });
    assert_eq!(digests, [alone; 3]);
}

#[test]
#[cfg(target_os = "linux")]
fn another_process_on_one_core_or_on_all_has_the_same_histories() {
    let name = "histories::another_process_on_one_core_or_on_all_has_the_same_histories";
    let core = concrt::resource::Topology::current().cpus()[0].id().to_string();
    let here = format!("{:x}", digest());
    for wrapper in [&["taskset", "-c", &core][..], &[]] {
        match run_alone(name, wrapper) {
            Some(there) => assert_eq!(there, here),
            None => {
                return std::io::Write::write_all(&mut std::io::stderr(), here.as_bytes()).unwrap();
            }
        }
    }
}

/// `cargo xtask test-all` compares what this prints in a debug build and in a release build.
#[test]
fn a_second_run_has_the_same_histories() {
    let first = digest();
    assert_eq!(digest(), first);
    println!("digest of histories: {first:x}");
}
