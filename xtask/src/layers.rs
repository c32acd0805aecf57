//! The layer rule: each layer depends on exactly the one below it.

use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{PUBLISHED, Result};

const BELOW: [&[&str]; PUBLISHED.len()] = [
    &[],
    &["concrt-resource"],
    &["concrt-scheduler"],
    &["concrt-blocks"],
    &["concrt-scheduler"],
    &["concrt-agents", "concrt-parallel"],
    &["concrt-agents"],
];

pub fn check(sh: &Shell) -> Result {
    let metadata: Value =
        serde_json::from_str(&cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?)?;
    for (name, below) in PUBLISHED.into_iter().zip(BELOW) {
        let package = list(&metadata["packages"])
            .find(|package| package["name"] == name)
            .ok_or(format!("{name} is missing"))?;
        let ours = list(&package["dependencies"])
            .filter(|dependency| dependency["kind"] != "dev" && dependency["path"].is_string());
        let found: Vec<&str> = ours.filter_map(|dependency| dependency["name"].as_str()).collect();
        if found != below {
            return Err(
                format!("{name} depends on {found:?}, and must on exactly {below:?}").into()
            );
        }
    }
    Ok(())
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
