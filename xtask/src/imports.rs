//! The import rules that cargo cannot check.
//!
//! - A list of `mod` declarations that follows the comment [`ORDERED`] has no circles: each module
//!   imports only from those before it. Modules outside the list may import from all.
//! - A layer's hidden module `internal` is used only by the layer directly above.

use std::path::{Path, PathBuf};

use xshell::Shell;

use crate::{PUBLISHED, Result};

const ORDERED: &str = "// Each of these imports only from those before it.";

/// Each crate that may use a hidden interface, with the crate whose interface that is.
const HIDDEN_INTERFACES: [(&str, &str); 4] = [
    ("concrt-scheduler", "concrt_resource"),
    ("concrt-blocks", "concrt_scheduler"),
    ("concrt-parallel", "concrt_scheduler"),
    ("concrt-agents", "concrt_blocks"),
];

struct SourceFile {
    path: PathBuf,
    /// The path of the file's module in its crate.
    module: Vec<String>,
    text: String,
}

pub fn check(sh: &Shell) -> Result {
    for package in PUBLISHED {
        let root = sh.current_dir().join("crates").join(package).join("src");
        let files = source_files(sh, &root, &[])?;
        for file in &files {
            check_order(file, &files)?;
            check_hidden_interfaces(package, file)?;
        }
    }
    Ok(())
}

/// Checks the ordered modules that `parent` declares, if it has any.
fn check_order(parent: &SourceFile, files: &[SourceFile]) -> Result {
    let order = ordered_modules(&parent.text);
    let child_of_parent = |path: &[String]| path.strip_prefix(&parent.module[..])?.first().cloned();
    for file in files {
        let Some(child) = child_of_parent(&file.module) else { continue };
        let Some(rank) = order.iter().position(|module| *module == child) else { continue };
        for name in imports(file).iter().filter_map(|path| child_of_parent(path)) {
            // The simulation's hooks stand in for the operating system, so any module may call
            // them. Macros are exported at the crate's root, under names that begin with `__`.
            let is_exempt = name == "simulation" || name.starts_with("__");
            if !is_exempt && !order[..=rank].contains(&name.as_str()) {
                let path = file.path.display();
                let allowed = &order[..rank];
                return Err(format!("{path} uses `{name}`, and may use only {allowed:?}").into());
            }
        }
    }
    Ok(())
}

fn check_hidden_interfaces(package: &str, file: &SourceFile) -> Result {
    for path in paths(&file.text) {
        let Some(position) = path.iter().position(|name| *name == "internal") else { continue };
        let is_allowed = match path[..position] {
            // A crate may name its own. `concrt-resource` re-exports its own from `manager`.
            [] | ["crate" | "$crate" | "manager"] => true,
            [layer] => HIDDEN_INTERFACES.contains(&(package, layer)),
            _ => false,
        };
        if !is_allowed {
            let (file, path) = (file.path.display(), path.join("::"));
            return Err(format!("{file} uses `{path}`, which is hidden from {package}").into());
        }
    }
    Ok(())
}

/// The files under `folder`, which holds the module at this path. Loom models are left out, since
/// they are tests and use the whole crate.
fn source_files(sh: &Shell, folder: &Path, module: &[String]) -> Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    for path in sh.read_dir(folder)? {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut module = module.to_vec();
        match name.as_str() {
            "models" | "loom" => continue,
            "lib" | "mod" => {}
            _ => module.push(name),
        }
        if path.is_dir() {
            files.extend(source_files(sh, &path, &module)?);
        } else {
            files.push(SourceFile { text: sh.read_file(&path)?, path, module });
        }
    }
    Ok(files)
}

/// The modules that are declared after [`ORDERED`], up to the next blank line.
fn ordered_modules(text: &str) -> Vec<&str> {
    let list = text.lines().skip_while(|line| *line != ORDERED).take_while(|line| !line.is_empty());
    list.filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')).collect()
}

/// The paths in `file` that begin with `crate` or `super`, as seen from the crate's root.
fn imports(file: &SourceFile) -> Vec<Vec<String>> {
    let from_root = |path: Vec<&str>| {
        let levels_up = path.iter().take_while(|name| **name == "super").count();
        let (base, rest) = match path[0] {
            "crate" => (&[][..], &path[1..]),
            "super" => (&file.module[..file.module.len() - levels_up], &path[levels_up..]),
            _ => return None,
        };
        Some(base.iter().cloned().chain(rest.iter().map(|name| name.to_string())).collect())
    };
    paths(&file.text).into_iter().filter_map(from_root).collect()
}

/// Every path of two or more names in `text`, outside comments and the tests at the end. A list
/// such as `a::{b, c}` gives one path for each of its entries.
fn paths(text: &str) -> Vec<Vec<&str>> {
    let lines = text.lines().take_while(|line| !line.starts_with("mod tests"));
    let code = lines.map(|line| line.split("//").next().unwrap_or_default());
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '$';

    let mut paths = Vec::new();
    let mut path = Vec::new();
    // The path before each `::{` that is still open.
    let mut prefixes: Vec<Vec<&str>> = Vec::new();
    let mut is_after_colon = false;
    for piece in code.flat_map(|line| line.split_inclusive(|c| !is_in_name(c))) {
        let name = piece.trim_end_matches(|c| !is_in_name(c));
        let separator = &piece[name.len()..];
        if !name.is_empty() {
            path.push(name);
        }
        if separator == "{" && name.is_empty() && is_after_colon {
            prefixes.push(path.clone());
        } else if separator != ":" {
            let prefix_length = prefixes.last().map_or(0, Vec::len);
            if path.len() > prefix_length.max(1) {
                paths.push(path);
            }
            if separator == "}" {
                prefixes.pop();
            }
            path = prefixes.last().cloned().unwrap_or_default();
        }
        is_after_colon = separator == ":";
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(module: &str, text: &str) -> SourceFile {
        let names = module.split_terminator('/').map(String::from).collect();
        SourceFile { path: module.into(), module: names, text: text.into() }
    }

    #[test]
    fn imports_are_found_in_every_form() {
        let text = "use crate::a::B;\n// crate::no\nuse crate::{\n C, d::E,\n};\n\
                    f(super::g(), super::super::h);\nmod tests {\nuse crate::I;";
        let found: Vec<_> =
            imports(&file("x/y", text)).iter().map(|path| path.join("::")).collect();
        assert_eq!(found, ["a::B", "C", "d::E", "x::g", "h"]);
    }

    #[test]
    fn a_module_may_import_only_from_the_ordered_modules_before_it() {
        let parent = file("x", &format!("{ORDERED}\nmod low;\npub mod high;\n\nmod other;"));
        let check = |module, text| check_order(&parent, &[file(module, text)]).is_ok();
        assert!(check("x/high/inner", "use super::super::low::A;"));
        assert!(check("x/other", "use super::high::A;"));
        assert!(!check("x/low", "use super::high::A;"));
        assert!(!check("x/high", "use crate::x::other::A;"));
    }

    #[test]
    fn a_hidden_interface_may_be_used_only_from_directly_above() {
        let check = |package, text| check_hidden_interfaces(package, &file("x", text)).is_ok();
        assert!(check("concrt-agents", "use concrt_blocks::internal::A;"));
        assert!(!check("concrt-agents", "use concrt_blocks::scheduler::internal::A;"));
        assert!(!check("concrt-nats", "use concrt_blocks::{Pipeline, internal::A};"));
    }
}
