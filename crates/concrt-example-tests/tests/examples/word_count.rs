//! `word_count`, on texts as people save them.

use concrt_testing::watchdog;

use crate::support::{Folder, assert_fails_with, example, output_of};

#[test]
fn every_form_of_a_text_gives_the_same_counts() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    let text = "To be, or not to BE:\n“Déjà vu” isn't déjà - \u{1b}to\n".repeat(5000);
    let saved = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
    for form in [text, saved] {
        let output =
            output_of(example("word_count").arg(folder.write("text", form)).args(["--top", "4"]));
        assert_eq!(
            String::from_utf8(output).unwrap(),
            "15000 to\n10000 be\n10000 déjà\n5000 isn't\n"
        );
    }
    assert_eq!(output_of(example("word_count").arg(folder.write("empty", ""))), b"");
}

#[test]
fn a_text_that_cannot_be_read_is_named_with_the_cause() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    let latin = folder.write("latin", b"one\ncaf\xe9\n");
    assert_fails_with(example("word_count").arg(latin), "line 2: byte 4 is not UTF-8");
    assert_fails_with(example("word_count").arg("missing"), r#""missing""#);
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_input_is_counted_in_flat_memory() {
    let _watchdog = watchdog();
    let peak = crate::support::peak_kilobytes_on("word_count", b"word\n", 10);
    assert!(peak < 15_000, "{peak} kB");
}
