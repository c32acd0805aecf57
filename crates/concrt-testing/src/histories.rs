//! A program that writes down all that happens in it, to show that one seed gives one history.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use concrt::agents::{ActorContext, Reply, wait_for_all};
use concrt::blocks::LinkOptions;
use concrt::parallel::{Combinable, CriticalSection, parallel_for, parallel_invoke};
use concrt::prelude::*;
use concrt::scheduler::{Context, Pinning, ThreadPriority};
use concrt::{BoxError, sim};

const SECOND: Duration = Duration::from_secs(1);
const SOUND: &str = "nothing here fails";

struct Total(u32);

impl Actor for Total {
    type Message = (u32, Reply<u32>);

    async fn handle(
        &mut self,
        (amount, reply): Self::Message,
        _: &ActorContext<Self::Message>,
    ) -> Result<(), BoxError> {
        self.0 += amount;
        reply.send(self.0);
        Ok(())
    }
}

/// Who did what and when. Its lock is never held across a call to concrt.
#[derive(Clone)]
struct Diary(Instant, Arc<Mutex<String>>);

impl Diary {
    fn note(&self, what: impl Display) {
        let (time, thread) = (Context::now() - self.0, std::thread::current());
        let who = thread.name().filter(|name| name.starts_with("concrt")).unwrap_or("body");
        *self.1.lock().expect(SOUND) += &format!("{time:?} {who} {what}\n");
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
    let second = Scheduler::new(policy).expect(SOUND);
    let named = |name: &str| BlockBuilder::<Parcel>::new().name(name);

    let (input, log) = (named("input").capacity(8).bounded_buffer(), diary.clone());
    let keyed = named("keyed").parallel(3).ordered_by(|parcel| (parcel.0 % 7).to_string());
    let keyed = keyed.transform_async(move |parcel| {
        log.note(format_args!("begins {}", parcel.0));
        async { Ok(Context::sleep_async(SECOND * (parcel.0 % 3)).await.map(|()| parcel)?) }
    });
    let (odd, even) =
        (named("odd").on(&second).transform(|parcel| parcel), named("even").unbounded_buffer());
    input.link_target(&keyed).expect(SOUND);
    keyed
        .link_with(&odd, LinkOptions::new().filter(|parcel: &Parcel| parcel.0 % 2 == 1))
        .expect(SOUND);
    keyed.link_target(&even).expect(SOUND);

    let adder = Address::spawn(Total(0));
    let rivals = ["first", "second"].map(|name| {
        let (odd, even, adder, diary) = (odd.clone(), even.clone(), adder.clone(), diary.clone());
        AgentBuilder::new().name(name).build(move |_| {
            for _ in 0..3 {
                let (odd, even) = receive_all((&odd, &even))?;
                let total = adder.ask(|reply| (odd.0 * even.0, reply))?;
                diary.note(format_args!("{name} sees {total}"));
            }
            Ok(())
        })
    });
    rivals.iter().for_each(|rival| _ = rival.start());
    (0..40).for_each(|n| assert!(input.send(Parcel(n, diary.clone())).is_ok()));

    let (pieces, turns) = (Combinable::new(Vec::new), CriticalSection::new(Vec::new()));
    parallel_invoke(
        || parallel_for(0..20, |index| pieces.with(|piece| piece.push(index))),
        || parallel_for(0..6, |index| turns.lock().expect(SOUND).push(index)),
    );
    diary.note(format_args!("{:?}", pieces.combine(|a, b| [a, b].concat())));
    diary.note(format_args!("{:?} {:?}", turns.into_inner(), second.stats()));

    let news = Broadcast::<()>::new();
    let readers = ["a", "b", "c", "d", "e", "f"]
        .map(|name| BlockBuilder::new().name(name).unbounded_buffer());
    readers.iter().for_each(|reader| _ = news.link_target(reader));
    news.close();
    wait_for_all(&rivals).expect(SOUND);
    diary.note(format_args!("{:?}", news.network().stats()));
    diary.note(input.network().stall_report());
    input.network().cancel();
    _ = input.network().wait_async().timeout(SECOND).block();
    diary.1.lock().expect(SOUND).clone()
}

/// FNV-1a over the histories of the first seeds.
pub fn digest() -> u64 {
    let bytes = (0..40).flat_map(|seed| sim::run(seed, busy_day).into_bytes());
    bytes.fold(0xCBF2_9CE4_8422_2325, |sum, byte| {
        (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    })
}
