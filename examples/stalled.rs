//! A network that is stuck, because nobody reads its end. The timeout says so on standard error,
//! and the picture goes to standard output:
//!
//! `cargo run --example stalled | dot -Tsvg > stalled.svg`

use std::time::Duration;

use concrt::prelude::*;

fn main() -> concrt::Result<()> {
    let parse = BlockBuilder::new().name("parse").capacity(4).transform(|n: u32| n);
    let archive = BlockBuilder::new().name("archive").capacity(2).bounded_buffer();
    let copy = BlockBuilder::new().name("copy").capacity(2).broadcast();
    let index = BlockBuilder::new().name("index").call(drop);
    parse.link_target(&copy)?;
    copy.link_target(&index)?;
    copy.link_target(&archive)?;

    if let Err(stuck) =
        (0..100).try_for_each(|n| parse.send_async(n).timeout(Duration::from_millis(200)).block())
    {
        eprintln!("{stuck}");
        print!("{}", parse.network().to_dot());
    }
    Ok(())
}
