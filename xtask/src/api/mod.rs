//! Checks that every signature that has been released is still there.
//!
//! `xtask/released-api.txt` has a line for each. The lines of today's crates come from rustdoc's JSON.

mod listing;
mod syntax;

use std::collections::BTreeSet;
use std::process::Command;

use xshell::{Shell, cmd};

use crate::{PUBLISHED, Result, packages};

const RELEASED: &str = "xtask/released-api.txt";
/// It is set when cargo runs this program in the place of rustdoc.
pub const AS_RUSTDOC: &str = "XTASK_AS_RUSTDOC";

pub fn check(sh: &Shell) -> Result {
    let (released, today) = (sh.read_file(RELEASED)?, signatures(sh)?);
    let lost: Vec<_> = released.lines().filter(|&line| !today.contains(line)).collect();
    for line in &lost {
        let name = line.split_inclusive(": ").next().unwrap_or_default();
        let is_new = |line: &&String| line.starts_with(name) && !released.contains(line.as_str());
        println!("- {line}");
        today.iter().filter(is_new).for_each(|line| println!("+ {line}"));
    }
    match lost.len() {
        0 => Ok(()),
        count => {
            Err(format!("{count} of the signatures in {RELEASED} have changed or gone").into())
        }
    }
}

/// Adds the signatures of `commit`, or else those of the working tree, to the released ones.
pub fn record(sh: &Shell, commit: Option<&String>) -> Result {
    let source = sh.clone();
    let checkout = sh.create_temp_dir()?;
    if let Some(commit) = commit {
        let folder = checkout.path();
        cmd!(sh, "git archive --output={folder}/tree.tar {commit}").run()?;
        cmd!(sh, "tar -xf {folder}/tree.tar -C {folder}").run()?;
        source.change_dir(folder);
    }
    let mut lines = signatures(&source)?;
    lines.extend(sh.read_file(RELEASED)?.lines().map(String::from));
    Ok(sh.write_file(RELEASED, lines.into_iter().map(|line| line + "\n").collect::<String>())?)
}

fn signatures(sh: &Shell) -> Result<BTreeSet<String>> {
    let published = PUBLISHED.into_iter().filter(|name| sh.path_exists(format!("crates/{name}")));
    let packages = packages(published.clone());
    cmd!(
        sh,
        "cargo doc --locked --quiet --no-deps --all-features --target-dir target {packages...}"
    )
    .env("RUSTDOC", std::env::current_exe()?)
    .env(AS_RUSTDOC, "1")
    .env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json")
    .run()?;
    let read = |name: &str| -> Result<_> {
        let json = sh.read_file(format!("target/doc/{}.json", name.replace('-', "_")))?;
        Ok(serde_json::from_str(&json)?)
    };
    Ok(listing::of(&published.map(read).collect::<Result<Vec<_>>>()?))
}

/// The JSON needs `RUSTC_BOOTSTRAP`. If cargo saw that variable, it would build every dependency again.
pub fn rustdoc(arguments: &[String]) -> Result {
    let status = Command::new("rustdoc").args(arguments).env("RUSTC_BOOTSTRAP", "1").status()?;
    if status.success() { Ok(()) } else { Err("rustdoc failed".into()) }
}
