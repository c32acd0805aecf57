//! The layer rule: each layer depends on exactly the one below it, and on no more by default.

use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{PUBLISHED, Result, manifest_of};

const BELOW: [&[&str]; PUBLISHED.len()] = [
    &[],
    &["concrt-resource"],
    &["concrt-scheduler"],
    &["concrt-blocks"],
    &["concrt-scheduler"],
    &["concrt-blocks"],
    &["concrt-agents", "concrt-parallel", "concrt-streams"],
    &["concrt-blocks"],
];

pub fn check(sh: &Shell) -> Result {
    for (name, below) in PUBLISHED.into_iter().zip(BELOW) {
        let package = manifest_of(sh, name)?;
        let ours = list(&package["dependencies"])
            .filter(|dependency| dependency["kind"] != "dev" && dependency["path"].is_string());
        let found: Vec<&str> = ours.filter_map(|dependency| dependency["name"].as_str()).collect();
        if found != below {
            return Err(
                format!("{name} depends on {found:?}, and must on exactly {below:?}").into()
            );
        }
    }
    // The examples are built with the features of every default member, their tests included.
    let default_build = cmd!(sh, "cargo tree --locked --prefix=none").read()?;
    if default_build.lines().any(|package| package.starts_with("tokio ")) {
        return Err("the README's first command would build tokio".into());
    }
    Ok(())
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
