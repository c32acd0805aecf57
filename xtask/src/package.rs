//! Packages the crates, and uses each as a stranger would: from its package and from a git URL.

use std::path::Path;

use xshell::{Shell, cmd};

use crate::{PUBLISHED, Result, packages};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run(sh: &Shell) -> Result {
    let (root, outside) = (sh.current_dir(), sh.create_temp_dir()?);
    let packages = packages(PUBLISHED);
    cmd!(sh, "cargo package --locked --no-verify --target-dir target {packages...}").run()?;

    let mut patches = String::from("[patch.crates-io]\n");
    for name in PUBLISHED {
        let (archive, into) =
            (root.join(format!("target/package/{name}-{VERSION}.crate")), outside.path());
        cmd!(sh, "tar -xzf {archive} -C {into}").run()?;
        let unpacked = into.join(format!("{name}-{VERSION}"));
        if let Some(file) = ["README.md", "LICENSE-MIT", "LICENSE-APACHE"]
            .iter()
            .find(|file| !unpacked.join(file).is_file())
        {
            return Err(format!("the package of {name} has no {file}").into());
        }
        patches += &format!("{name} = {{ path = {unpacked:?} }}\n");
    }
    for name in PUBLISHED {
        let readme = sh.read_file(outside.path().join(format!("{name}-{VERSION}/README.md")))?;
        let git = format!("file://{}", root.display());
        for dependency in [
            format!("{name} = \"{VERSION}\"\n{patches}"),
            format!("{name} = {{ git = {git:?} }}\n"),
        ] {
            try_out(sh, outside.path(), &dependency, &readme)?;
        }
    }
    println!("each crate runs its README's example, from its package and from git");
    Ok(())
}

/// Builds and runs the first example of `readme` as a program of its own.
fn try_out(sh: &Shell, folder: &Path, dependency: &str, readme: &str) -> Result {
    let (attributes, example) = readme
        .split_once("```rust")
        .and_then(|(_, rest)| rest.split("```").next()?.split_once('\n'))
        .ok_or("a README has no example")?;
    // That of `concrt-nats` needs a server, and a runtime for its client.
    let (command, runtime) = match attributes {
        ",no_run" => ("build", "tokio = { version = \"1\", features = [\"rt-multi-thread\"] }\n"),
        _ => ("run", ""),
    };
    let _inside = sh.push_dir(sh.create_dir(folder.join("user"))?);
    sh.write_file(
        "Cargo.toml",
        format!(
            "[package]\nname = \"user\"\nedition = \"2024\"\n[dependencies]\n{runtime}{dependency}"
        ),
    )?;
    let body = example.split("\n# ").next().unwrap_or_default();
    sh.write_file(
        "src/main.rs",
        format!("fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{body}\nOk(())\n}}"),
    )?;
    sh.remove_path("Cargo.lock")?;
    Ok(cmd!(sh, "cargo {command} --quiet").env_remove("CARGO_TARGET_DIR").run()?)
}
