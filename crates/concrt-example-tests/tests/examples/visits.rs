//! `visits`, on logs with late and bad lines.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use concrt_testing::{assert_says, eventually, watchdog};

use crate::support::{Folder, assert_fails_with, assert_reports_failure, example, output_of};

const HEADER: &str = "user,first,last,events\n";

fn line(user: &str, time: impl std::fmt::Display) -> String {
    format!("{{\"user\": \"{user}\", \"time\": {time}}}\n")
}

/// Returns the command that reads `log`, and prints its visits.
fn visits(folder: &Folder, log: impl AsRef<[u8]>) -> Command {
    let mut command = example("visits");
    command.current_dir(folder.path()).arg(folder.write("log", log)).args(["--output", "-"]);
    command
}

fn text_of(command: &mut Command) -> String {
    String::from_utf8(output_of(command)).unwrap()
}

#[test]
fn every_form_of_the_sample_gives_its_visits() {
    let _watchdog = watchdog();
    let sample = include_str!("../../../../examples/visits/sample.jsonl");
    let saved = format!("\u{feff}{}", sample.trim_end().replace('\n', "\r\n \t\r\n\r\n"));
    let expected = "ada,1772442000000,1772442605000,2\nalan,1772442630000,1772443500000,2\n\
                    ada,1772446500000,1772446500000,1\n";
    for log in [sample, &saved] {
        assert_eq!(text_of(&mut visits(&Folder::new(), log)), [HEADER, expected].concat());
    }
    assert_eq!(text_of(&mut visits(&Folder::new(), "")), HEADER);
}

#[test]
fn a_long_log_out_of_order_gives_the_visits_of_the_sorted_log() {
    let _watchdog = watchdog();
    // The times begin before 1970, and are multiples of 10 ms so that many gaps are exact.
    let event = |n: i64| (format!("user {}", n * n % 211), 10 * (n + n * 7919 % 200 - 20_000));
    let events = Vec::from_iter((0..40_000).map(event));
    let mut times: BTreeMap<_, Vec<_>> = BTreeMap::new();
    events.iter().for_each(|(user, time)| times.entry(user).or_default().push(*time));
    let mut expected = Vec::new();
    for (user, mut times) in times {
        times.sort_unstable();
        for visit in times.chunk_by(|earlier, later| later - earlier < 1500) {
            expected.push(format!(
                "{user},{},{},{}",
                visit[0],
                visit[visit.len() - 1],
                visit.len()
            ));
        }
    }

    let log: String = events.iter().map(|(user, time)| line(user, time)).collect();
    let output = text_of(visits(&Folder::new(), log).args(["--gap", "1.5", "--lateness", "2"]));
    let mut rows = Vec::from_iter(output.lines().skip(1));
    assert!(rows.is_sorted_by_key(|row| row.split(',').nth(2).unwrap().parse::<i64>().unwrap()));
    rows.sort_unstable();
    expected.sort_unstable();
    assert!(rows == expected && rows.len() > 5000, "{} rows of {}", rows.len(), expected.len());
}

#[test]
fn late_and_bad_lines_go_to_their_files_or_fail_the_job() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    let bad = [
        ("=cmd()\u{1b}\n".into(), "not a JSON object in UTF-8\t'=cmd()\\u{1b}"),
        ("[\"ada\", 5]\n".into(), "not a JSON object"),
        ("{\"user\": \"ada\"}\n".into(), "missing field `time` at column 15"),
        ("{\"user\": 7, \"time\": 1}\n".into(), "expected a string"),
        (line("ada", "\"2026-03-02T09:00:00\""), "with its offset"),
        (line("ada", 1_772_442_000_000_000u64), "a number must be milliseconds"),
        ("x".repeat(17 << 20) + "\n", "longer than the limit"),
    ];
    let mut log =
        [line("ada", 100_000), "\n".into(), line("alan", 39_999), line("alan", 40_000)].concat();
    log.extend(bad.iter().map(|(line, _): &(String, _)| line.as_str()));

    let late = "line 3: its time, 1970-01-01T00:00:39.999Z, is 1ms before the watermark";
    assert_fails_with(&mut visits(&folder, &log), late);
    assert_fails_with(visits(&folder, &log).args(["--late", "late"]), "visits: line 5: it is not");
    let output = text_of(visits(&folder, &log).args(["--late", "late", "--rejects", "rejects"]));
    assert_eq!(output, [HEADER, "alan,40000,40000,1\nada,100000,100000,1\n"].concat());

    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    assert!(
        read("late").starts_with("3\tits time") && read("late").ends_with(&line("alan", 39_999))
    );
    assert_eq!(read("rejects").lines().count(), bad.len());
    for ((row, (_, cause)), number) in read("rejects").lines().zip(bad).zip(5..) {
        assert!(row.starts_with(&format!("{number}\t")) && row.len() < 400, "{row}");
        assert_says(row, &[cause]);
    }
}

#[test]
fn a_line_from_a_wrong_clock_can_be_set_aside_in_place_of_all_after_it() {
    let _watchdog = watchdog();
    let log = [line("ada", 0), line("ada", "\"2100-01-01T00:00:00Z\""), line("ada", 5)].concat();
    let output =
        text_of(visits(&Folder::new(), log).args(["--max-leap", "86400", "--late", "late"]));
    assert_eq!(output, [HEADER, "ada,0,5,2\n"].concat());
}

#[test]
fn a_name_stays_text_in_a_spreadsheet() {
    let _watchdog = watchdog();
    let names = ["=1+1", "'=1+1", " @x", "-2", "\\tx", "a,\\\"b\\\"\\n", "o'neil"];
    let output = text_of(&mut visits(&Folder::new(), names.map(|name| line(name, 0)).concat()));
    let cells = ["'=1+1", "''=1+1", "' @x", "'-2", "'\tx", "\"a,\"\"b\"\"\n\"", "o'neil"];
    assert_eq!(output, HEADER.to_owned() + &cells.map(|cell| format!("{cell},0,0,1\n")).concat());
}

#[test]
fn no_file_is_written_over_the_input_or_another_output() {
    let _watchdog = watchdog();
    let (folder, log) = (Folder::new(), line("ada", 0));
    let kept = folder.write("kept", &log);
    for files in [["kept", "log"], ["kept", "./kept"], ["same", "./same"]] {
        let options = ["--late", files[0], "--rejects", files[1]];
        assert_fails_with(visits(&folder, &log).args(options), "would overwrite");
        for file in [&kept, &folder.join("log")] {
            assert_eq!(std::fs::read_to_string(file).unwrap(), log);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_fails_the_job_and_names_the_file() {
    let _watchdog = watchdog();
    let cause = r#""/dev/full": No space left"#;
    assert_fails_with(visits(&Folder::new(), "bad\n").args(["--rejects", "/dev/full"]), cause);
    assert_fails_with(example("visits").args(["/dev/null", "--output", "/dev/full"]), cause);
}

#[test]
fn a_visit_or_a_bad_line_from_a_pipe_is_reported_at_once() {
    let _watchdog = watchdog();
    let mut command = example("visits");
    command
        .args(["-", "--output", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut rows = BufReader::new(child.stdout.take().unwrap()).lines().skip(1);
    input.write_all([line("ada", 0), line("alan", 1_860_000)].concat().as_bytes()).unwrap();
    assert_eq!(rows.next().unwrap().unwrap(), "ada,0,0,1");
    input.write_all(b"bad\n").unwrap();
    assert_reports_failure(&child.wait_with_output().unwrap(), "line 3");
}

/// Returns the command that reads the log of `folder`, and writes all three files there.
fn with_three_files(folder: &Folder) -> Command {
    let mut command = example("visits");
    command.current_dir(folder.path()).args(["log", "--gap", "2", "--lateness", "1"]);
    command.args(["--output", "csv", "--late", "late", "--rejects", "rejects"]);
    command
}

#[test]
fn a_job_that_is_killed_leaves_the_files_of_one_whole_run() {
    let _watchdog = watchdog();
    let event = |n: i64| match n % 101 {
        0 => format!("bad line {n}\n"),
        1 => line("late", 10 * n - 5000),
        _ => line(&format!("user {}", n * n % 997), 10 * n + n % 7 * 100),
    };
    let files = |folder: &Folder| {
        ["csv", "late", "rejects"].map(|name| fs::read(folder.join(name)).unwrap())
    };
    // The log grows until the job lasts for longer than its first checkpoint takes to come.
    for count in std::iter::successors(Some(200_000), |count| Some(2 * count)) {
        let folder = Folder::new();
        folder.write("log", (0..count).map(event).collect::<String>());
        let job = || {
            let mut job = with_three_files(&folder);
            job.args(["--checkpoint", "job"]).stderr(Stdio::piped());
            job
        };
        let mut first = job().spawn().unwrap();
        eventually(|| folder.join("job/checkpoint").exists());
        first.kill().and(first.wait()).unwrap();
        let mut second = job().spawn().unwrap();
        let said = BufReader::new(second.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        second.kill().and(second.wait()).unwrap();
        let Some(line) = said.strip_prefix("visits: resuming at line ") else { continue };
        assert!((2..=count + 1).contains(&line.parse().unwrap()));

        assert!(job().output().unwrap().status.success());
        assert_eq!(job().output().unwrap().stderr, b"visits: the job has finished already\n");
        let resumed = files(&folder);
        output_of(&mut with_three_files(&folder));
        assert!(files(&folder) == resumed && resumed.iter().all(|file| file.len() > 1000));
        return;
    }
}

#[test]
fn a_job_refuses_standard_output_and_another_gap() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    let mut printing = visits(&folder, line("ada", 1));
    assert_fails_with(printing.args(["--checkpoint", "job"]), "--checkpoint needs files");
    let job = || {
        let mut job = example("visits");
        job.current_dir(folder.path()).args(["log", "--output", "csv", "--checkpoint", "job"]);
        job
    };
    output_of(&mut job());
    assert_fails_with(
        job().args(["--gap", "5"]),
        "visits: the state \"visits\" was saved as `sessions(1800s)",
    );
}
