//! `sales`, the program in the README.

mod support;

use std::fs::File;

use tempfile::TempDir;

/// The rows that are stored, and what the program said if it failed.
fn load(csv: &str) -> (Vec<(String, i64)>, Option<String>) {
    let (_watchdog, folder) = (concrt_testing::watchdog(), TempDir::new().unwrap());
    let input = folder.path().join("sales.csv");
    std::fs::write(&input, csv).unwrap();
    let mut command = support::example("sales");
    let output = command.current_dir(&folder).stdin(File::open(input).unwrap()).output().unwrap();
    let db = rusqlite::Connection::open(folder.path().join("sales.db")).unwrap();
    let mut query = db.prepare("SELECT * FROM sales ORDER BY rowid").unwrap();
    let rows = query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
    (rows, (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap()))
}

#[test]
fn a_file_from_a_spreadsheet_loads_and_its_text_stays_text() {
    let csv = "\u{feff}customer,cents\r\n\"Zoë, Inc.\",1250\r\n\r\n'); DROP TABLE sales;--,-3";
    let rows = vec![("Zoë, Inc.".into(), 1250), ("'); DROP TABLE sales;--".into(), -3)];
    assert_eq!(load(csv), (rows, None));
}

#[test]
fn a_bad_line_is_named_and_exactly_the_rows_before_it_are_stored() {
    let good: String = (0..12_345).map(|cents| format!("ann,{cents}\n")).collect();
    let (rows, error) = load(&format!("customer,cents\n{good}bob,lots\n{good}"));
    assert!(rows.into_iter().map(|(_, cents)| cents).eq(0..12_345));
    let error = error.unwrap();
    assert!(error.contains("parse") && error.contains("line: 12347"), "{error}");
}
