//! Builds the libraries with the oldest compiler and the oldest dependencies that their manifests
//! allow.

use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use crate::{PORTABLE_FEATURES, PUBLISHED, Result, SQLITE, manifest_of, packages};

pub fn run(sh: &Shell) -> Result {
    let root = sh.current_dir();
    let copy = sh.create_temp_dir()?;
    // `concrt-nats` is built in a workspace of its own, because async-nats requires newer versions
    // of some dependencies than the other libraries do.
    let layers = PUBLISHED.into_iter().filter(|&package| package != "concrt-nats");
    let [oldest, next] = [rust_version(sh, "concrt")?, rust_version(sh, "concrt-nats")?];
    let but_sqlite = format!("{PORTABLE_FEATURES},concrt/hwloc");
    for (top, built, most_features, version) in [
        ("concrt", packages(layers), &*but_sqlite, oldest),
        // rusqlite needs as new a compiler as async-nats does.
        ("concrt", packages(["concrt"]), SQLITE, next.clone()),
        ("concrt-nats", packages(["concrt-nats"]), "--all-features", next),
    ] {
        let _inside = sh.push_dir(copy_libraries(sh, top, &copy.path().join(top).join(&version))?);
        let toolchain = toolchain(sh, &version)?;
        for resolution in [None, Some("-Zdirect-minimal-versions")] {
            sh.remove_path("Cargo.lock")?;
            cmd!(sh, "cargo generate-lockfile --quiet {resolution...}")
                .env("RUSTC_BOOTSTRAP", "1")
                .run()?;
            for features in ["--no-default-features", most_features] {
                let built = &built;
                cmd!(sh, "{toolchain}/cargo build --quiet --locked {built...} {features}")
                    .env("RUSTC", toolchain.join("rustc"))
                    .env("CARGO_TARGET_DIR", root.join("target/oldest").join(&version))
                    .run()?;
            }
        }
        println!("{top} builds on Rust {version}, with the newest and the oldest dependencies");
    }
    Ok(())
}

/// Makes a workspace of `top` and the crates below it, without their dev-dependencies.
fn copy_libraries(sh: &Shell, top: &str, into: &Path) -> Result<PathBuf> {
    let crates = sh.create_dir(into.join("crates"))?;
    for package in PUBLISHED {
        cmd!(sh, "cp -RLp crates/{package} {crates}").quiet().run()?;
        let manifest = crates.join(package).join("Cargo.toml");
        let text = sh.read_file(&manifest)?;
        let tables = text.split("\n[").filter(|table| !table.contains("dev-dependencies]"));
        sh.write_file(&manifest, tables.collect::<Vec<_>>().join("\n["))?;
    }
    let manifest = sh.read_file("Cargo.toml")?;
    let (_, shared) = manifest.split_once("[workspace.package]").ok_or("Cargo.toml has changed")?;
    let head = format!("[workspace]\nresolver = \"3\"\nmembers = [\"crates/{top}\"]\n");
    sh.write_file(into.join("Cargo.toml"), format!("{head}[workspace.package]{shared}"))?;
    Ok(into.into())
}

fn rust_version(sh: &Shell, package: &str) -> Result<String> {
    Ok(manifest_of(sh, package)?["rust_version"]
        .as_str()
        .ok_or(format!("{package} has no rust-version"))?
        .into())
}

/// Returns the folder that has `cargo` and `rustc` of Rust `version`.
fn toolchain(sh: &Shell, version: &str) -> Result<PathBuf> {
    let variable = format!("RUST_{}", version.replace('.', "_"));
    let by_rustup = || cmd!(sh, "rustup which --toolchain {version} rustc").ignore_stderr().read();
    let folder = match sh.var_os(&variable) {
        Some(folder) => Some(PathBuf::from(folder)),
        None => by_rustup().ok().and_then(|rustc| Some(Path::new(&rustc).parent()?.into())),
    };
    let has_version = |folder: &PathBuf| {
        let output = cmd!(sh, "{folder}/rustc --version").read();
        output.is_ok_and(|output| output.starts_with(&format!("rustc {version}.")))
    };
    let advice =
        format!("run `rustup toolchain install {version}`, or set {variable} to its `bin` folder");
    Ok(folder.filter(has_version).ok_or(format!("Rust {version} is missing; {advice}"))?)
}
