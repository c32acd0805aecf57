//! Five philosophers share five chopsticks. Each takes both of theirs or neither, so none starves
//! holding one.

use concrt::prelude::*;
use concrt::scheduler::Context;

const NAMES: [&str; 5] = ["Hypatia", "Confucius", "Avicenna", "Spinoza", "Arendt"];
const MEALS: u32 = 50;

struct Chopstick;

fn main() -> concrt::Result<()> {
    let places = NAMES.map(|_| UnboundedBuffer::new());
    places.iter().try_for_each(|place| place.send(Chopstick))?;

    let philosophers: [Agent; 5] = std::array::from_fn(|seat| {
        let (left, right) = (places[seat].clone(), places[(seat + 1) % 5].clone());
        AgentBuilder::new().name(NAMES[seat]).build(move |_| {
            for _ in 0..MEALS {
                let (first, second) = receive_all((&left, &right))?;
                Context::yield_now();
                left.send(first)?;
                right.send(second)?;
            }
            println!("{} ate {MEALS} times", NAMES[seat]);
            Ok(())
        })
    });
    philosophers.iter().for_each(|philosopher| _ = philosopher.start());
    concrt::agents::wait_for_all(&philosophers)?;

    println!(
        "{} chopsticks are on the table",
        places.iter().map(|place| place.stats().held).sum::<u64>()
    );
    Ok(())
}
