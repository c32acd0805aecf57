//! `topology` on a machine that hwloc makes up. It needs none of the other examples' crates.

mod support;

#[test]
fn a_synthetic_machine_is_divided_by_package() {
    let arguments = ["--synthetic", "pack:2 numa:1 core:2 pu:2", "4:4", "1"];
    let output = support::example("topology").args(arguments).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let parts = ["package 1", "[0, 1, 2, 3]", "[4, 5, 6, 7]"];
    let found = parts.iter().try_fold(&text[..], |rest, part| Some(rest.split_once(part)?.1));
    assert!(output.status.success() && found.is_some(), "{text}");
}
