//! The examples that need no input.

mod support;

#[track_caller]
fn prints(name: &str, arguments: &[&str], in_order: &[&str]) {
    let (_watchdog, output) =
        (concrt_testing::watchdog(), support::example(name).args(arguments).output().unwrap());
    let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    let found = in_order.iter().try_fold(&text[..], |rest, part| Some(rest.split_once(part)?.1));
    assert!(output.status.success() && found.is_some(), "{text}");
}

#[test]
fn first_pipeline() {
    prints("first_pipeline", &[], &["50000 primes from 2\n", "48933 primes from 1299721\n"]);
}

#[test]
fn topology() {
    prints("topology", &[], &["machine", "core", "scheduler 1 runs", "scheduler 2 runs"]);
}

#[test]
fn two_schedulers() {
    prints("two_schedulers", &[], &["bulk alone", "urgent alone", "side by side", "both on one"]);
}

#[test]
fn dining_philosophers() {
    prints("dining_philosophers", &[], &[&["ate 50 times"; 5][..], &["5 chopsticks"]].concat());
}

#[test]
fn adder_and_throttle() {
    prints(
        "adder_and_throttle",
        &[],
        &["11 after", "22 after", "33 after", "44 after", "55 after"],
    );
}

#[test]
fn priority_buffer() {
    prints("priority_buffer", &[], &["fire", "plumber", "plants", "mail"]);
}

#[test]
fn stalled() {
    prints(
        "stalled",
        &[],
        &[r#"nobody reads "archive""#, "digraph", r"archive\npending 0, held 2\nSTUCK"],
    );
}

#[test]
#[cfg(feature = "tokio")]
fn crawler() {
    prints("crawler", &[], &["fetched 40 pages, with 120 links"]);
}

#[test]
fn bank() {
    prints(
        "bank",
        &[],
        &[
            "moved 30",
            r#""teller" failed: there is no account"#,
            "500 is not",
            "moved 20",
            "checking: 50",
            "savings: 50",
        ],
    );
}

#[test]
fn primes() {
    prints("primes", &[], &["17984 primes", "1709600813"]);
}
