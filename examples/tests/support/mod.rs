//! Finds the examples, which `cargo test` has built.

use std::process::Command;

pub fn example(name: &str) -> Command {
    let test = std::env::current_exe().unwrap();
    Command::new(test.ancestors().nth(2).unwrap().join("examples").join(name))
}
