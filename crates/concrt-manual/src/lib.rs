//! Makes a doc test of each piece of Rust in `docs/`, and starts the servers that some of those
//! tests need.

mod servers;

pub use servers::{with_nats, with_site};

/// Declares a module for each page, with the page as its documentation, so that rustdoc runs the
/// page's code. Every page that has Rust in it must be listed.
macro_rules! pages {
    ($($page:ident)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../docs/", stringify!($page), ".md"))]
            mod $page {}
        )*

        #[cfg(test)]
        pub const PAGES: &[&str] = &[$(concat!(stringify!($page), ".md")),*];
    };
}

mod manual {
    pages!(actors agents blocks checkpoints guide nats networks profiling recipes schedulers stages stalls streams testing tokio tuning);
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    fn root() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
    }

    fn read(path: impl AsRef<Path>) -> String {
        std::fs::read_to_string(root().join(path)).unwrap()
    }

    fn pages() -> impl Iterator<Item = PathBuf> {
        let files = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
        files.filter(|file| file.extension().is_some_and(|extension| extension == "md"))
    }

    #[test]
    fn all_the_rust_in_the_manual_is_run() {
        for page in pages() {
            let text = read(&page);
            let name = page.file_name().unwrap().to_str().unwrap();
            assert_eq!(text.contains("```rust"), crate::manual::PAGES.contains(&name), "{name}");
            assert!(!text.contains("no_run") && !text.contains(",ignore"), "{name}");
        }
    }

    /// The README is not a doc test, but `concrt-example-tests` runs the example.
    #[test]
    fn the_program_in_the_readme_is_the_example() {
        let readme = read("README.md");
        let example = read("examples/first_pipeline.rs");
        let programs =
            readme.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
        assert_eq!(programs.collect::<Vec<_>>(), [example]);
    }

    #[test]
    fn every_link_leads_to_a_file_and_a_heading() {
        // GitHub derives an anchor from a heading in this way.
        let anchor = |heading: &str| -> String {
            let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
            kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
        };
        for page in pages().chain([root().join("README.md"), root().join("examples/README.md")]) {
            let text = read(&page);
            let prose: String = text.split("```").step_by(2).collect();
            for link in prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
                let (file, heading) = link.split_once('#').unwrap_or((link, ""));
                let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
                let is_heading = |line: &str| line.starts_with('#') && anchor(line) == heading;
                let exists =
                    target.exists() && (heading.is_empty() || read(target).lines().any(is_heading));
                assert!(exists, "{} links to {link}", page.display());
            }
        }
    }
}
