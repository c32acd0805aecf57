//! `log_report`, on logs as servers write them and as people save them.

use std::fs;
use std::io::Write;
use std::process::{Command, Output};

use concrt_testing::watchdog;
use flate2::{Compression, write::GzEncoder};

use crate::support::{Folder, example, output_of};

const LOG: &str = r#"::1 - - [01/Feb/2026:10:00:00 +0000] "GET /a\"b\\ HTTP/1.1" 200 10 "-" "say \"hi\""
10.0.0.1 - a [b] c [01/Feb/2026:10:00:00 +0000] "GET /\x22 HTTP/1.1" 304 - "http://x/" "Café" "10.9.9.9"
::1 - - [01/Feb/2026:11:29:59 +0100] "-" 400 0 "" ""
::1 - - [01/Feb/2026:10:29:50 +0000] "GET / HTTP/1.1" 200 5000000000 "-" "-"
::1 - - [01/Feb/2026:10:59:59 +0000] "GET / HTTP/1.1" 500 7 "-" "-"
"#;
const ROWS: [&str; 5] = [
    r#"10.0.0.1 1 304 0 GET /\x22 HTTP/1.1|Café"#,
    r#"::1 1 200 10 GET /a\"b\\ HTTP/1.1|say \"hi\""#,
    "::1 1 200 5000000000 GET / HTTP/1.1|-",
    "::1 1 400 0 -|",
    "::1 2 500 7 GET / HTTP/1.1|-",
];

/// Writes `logs` into `folder` as the files `0`, `1` and so on, and returns the command that loads
/// them into the database `db`.
fn log_report(folder: &Folder, logs: &[&[u8]]) -> Command {
    let mut command = example("log_report");
    command.current_dir(folder.path()).args(["--database", "db"]);
    for (number, log) in logs.iter().enumerate() {
        folder.write(&number.to_string(), log);
        command.arg(number.to_string());
    }
    command
}

fn rows(folder: &Folder) -> Vec<String> {
    let query = "SELECT concat_ws(' ', client, visit, status, bytes, request || '|' || agent)
        FROM requests ORDER BY 1";
    let database = rusqlite::Connection::open(folder.join("db")).unwrap();
    let mut query = database.prepare(query).unwrap();
    query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// Returns the database's bytes, if there is a database. Checks that no journal is left.
fn database_bytes(folder: &Folder) -> Option<Vec<u8>> {
    assert!(!folder.join("db-journal").exists());
    fs::read(folder.join("db")).ok()
}

#[track_caller]
fn summary(command: &mut Command) -> String {
    String::from_utf8(output_of(command)).unwrap()
}

#[track_caller]
fn assert_failed(output: Output, cause: &str) {
    crate::support::assert_reports_failure(&output, cause);
    assert!(output.stdout.is_empty(), "{output:?}");
}

fn gzip(text: &str) -> Vec<u8> {
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(text.as_bytes()).unwrap();
    member.finish().unwrap()
}

#[test]
fn with_no_argument_it_reports_on_its_sample() {
    let _watchdog = watchdog();
    let summary = summary(&mut example("log_report"));
    assert!(summary.contains("requests  9\n") && summary.contains("clients   4\nvisits    5\n"));
    assert!(
        summary
            .contains("rejected  1, the first at sample.log:8: the request has no closing quote")
    );
}

#[test]
fn every_form_of_a_log_gives_the_same_rows_and_summary() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    let clean = summary(&mut log_report(&folder, &[LOG.as_bytes()]));
    assert!(
        clean.contains("clients   2\nvisits    3\nbytes     5000000017\nrejected  0"),
        "{clean}"
    );

    let saved = format!("\u{feff}{}", LOG.trim_end().replace('\n', "\r\n\r\n \n"));
    let members = [gzip(&LOG[..100]), gzip(""), gzip(&LOG[100..])].concat();
    let (first_line, other_lines) = LOG.split_at(LOG.find("10.0").unwrap());
    let each_line = |before: &str, after: &str| -> String {
        LOG.lines().map(|line| format!("{before}{line}{after}\n")).collect()
    };
    let virtual_host = each_line("www.example.org:443 ", "");
    let traffic = each_line("", " 512 9800");
    let forms: [&[&[u8]]; 6] = [
        &[saved.as_bytes()],
        &[&members],
        &[&[&members, &[0; 40_000][..]].concat()],
        &[first_line.trim_end().as_bytes(), b"", &gzip(other_lines)],
        &[virtual_host.as_bytes()],
        &[traffic.as_bytes()],
    ];
    for form in forms {
        assert_eq!(summary(&mut log_report(&folder, form)), clean);
        assert_eq!(rows(&folder), ROWS);
    }
    for arguments in [&["-"][..], &[]] {
        let piped = fs::File::open(folder.write("piped", &members)).unwrap();
        assert_eq!(summary(log_report(&folder, &[]).args(arguments).stdin(piped)), clean);
    }
}

#[test]
fn a_bad_line_is_rejected_with_its_place_and_cause_and_stays_text() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    let good = LOG.lines().nth(3).unwrap();
    let longest = good.replace("GET /", &format!("GET /{}", "x".repeat(65_536 - good.len())));
    let bad = [
        ("\x1b[2J\tx".to_owned(), "there is no [time] before a quoted request\t\\u{1b}[2J\\tx"),
        (format!("www.example.org {good}"), "the line does not begin with a client"),
        (format!("www.example.org - {good}"), "the line does not begin with a client"),
        (format!("Feb  1 10:29:50 web nginx: {good}"), "the line does not begin with a client"),
        (good.replace("::1", "access.log:10.0.0.1"), "the line does not begin with a client"),
        (good.replace("::1", "10.0.0.1:51234"), "the line does not begin with a client"),
        (format!("{good} 512"), "there is unquoted text"),
        (good.replace("01/Feb", "30/Feb"), "the time is not valid\t::1 - - [30/Feb"),
        (good.replace(" 200 ", " 2000 "), "the status"),
        (good.replace(" 5000", " -5000"), "the size"),
        (good[..good.len() - 1].to_owned(), "the user agent"),
        (good.repeat(2), "there is unquoted text"),
        (longest.replace("GET", "POST"), "the line is too long"),
    ];
    let bad_lines: String = bad.iter().map(|(line, _)| format!("{line}\r\n")).collect();
    let second = format!("{}{longest}\r\n\n{bad_lines}{good}", format!("{good}\n").repeat(2000));
    let mut command = log_report(&folder, &[LOG.as_bytes(), second.as_bytes()]);
    assert!(summary(command.args(["--rejects", "rejects"])).contains("requests  2007\n"));
    let rejects = fs::read_to_string(folder.join("rejects")).unwrap();
    assert_eq!(rejects.lines().count(), bad.len());
    for ((number, reject), (_, cause)) in (2003..).zip(rejects.lines()).zip(bad) {
        assert!(
            reject.starts_with(&format!("1\t{number}\t{cause}")) && reject.len() < 400,
            "{reject}"
        );
    }
}

#[test]
fn a_job_that_fails_says_why_in_one_line_and_leaves_the_database_as_it_was() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    let long = LOG.repeat(8000);
    let zipped = gzip(&long);
    for has_database in [false, true] {
        let before = if has_database {
            summary(&mut log_report(&folder, &[LOG.as_bytes()]));
            database_bytes(&folder)
        } else {
            None
        };
        let fails = |command: &mut Command, cause| {
            assert_failed(command.output().unwrap(), cause);
            assert!(database_bytes(&folder) == before, "{cause}");
        };
        fails(log_report(&folder, &[b""]).arg("missing"), r#""missing": No such file"#);
        for length in [1, 30, zipped.len() - 3] {
            fails(
                &mut log_report(&folder, &[LOG.as_bytes(), &zipped[..length]]),
                r#""1": the gzip data is cut off"#,
            );
        }
        fails(
            &mut log_report(&folder, &[&[&zipped[..], b"\0\0more"].concat()]),
            "cut off or damaged",
        );
        fails(
            &mut log_report(&folder, &[b"an\nerror log"]),
            "2 rejected, the first at 0:1: there is no",
        );
        fails(&mut log_report(&folder, &[b"\n"]), "the input is empty");
        fails(log_report(&folder, &[b""]).args(["--rejects", "db"]), "would overwrite");
        if cfg!(target_os = "linux") {
            fails(
                log_report(&folder, &[LOG.as_bytes(), b"bad"]).args(["--rejects", "/dev/full"]),
                "No space left",
            );
            let job = log_report(&folder, &[long.as_bytes()]);
            let mut small_disk = Command::new("sh");
            small_disk.current_dir(folder.path()).args(["-c", r#"ulimit -f 200; exec "$0" "$@""#]);
            fails(small_disk.arg(job.get_program()).args(job.get_args()), "disk I/O error");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_huge_line_is_not_held_and_ctrl_c_ends_a_job_whose_input_is_quiet_or_ends_with_it() {
    use std::process::Stdio;

    use concrt_testing::{eventually, status_of};

    let _watchdog = watchdog();
    let folder = Folder::new();
    summary(&mut log_report(&folder, &[LOG.as_bytes()]));
    let before = database_bytes(&folder);
    for input_ends in [false, true] {
        let mut command = log_report(&folder, &[]);
        command.arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut job = command.spawn().unwrap();
        let mut input = job.stdin.take().unwrap();
        for _ in 0..100 {
            input.write_all(&[b'x'; 1 << 20]).unwrap();
        }
        input.write_all(LOG.repeat(1000).as_bytes()).unwrap();
        let peak = concrt_testing::peak_kilobytes(job.id()).unwrap();
        assert!(peak < 50_000, "{peak} kB");

        concrt_testing::signal(&job, "INT");
        // Wait until the signal has been delivered.
        eventually(|| {
            status_of(format!("/proc/{}", job.id()), "ShdPnd")
                .is_none_or(|pending| pending.bytes().all(|digit| digit == b'0'))
        });
        if input_ends {
            drop(input);
        }
        assert_failed(job.wait_with_output().unwrap(), "interrupted");
        assert!(database_bytes(&folder) == before);
    }
}
