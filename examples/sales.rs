//! Loads a CSV file with the columns `customer` and `cents` from standard input into `sales.db`.
//!
//! `cargo run --release --example sales --features sales < sales.csv`
//!
//! The header names the columns, in any order and case, and shows whether commas, semicolons or
//! tabs separate them. The rows are stored only if all of them are good.

use std::io::{self, Read};
use std::process::ExitCode;

use concrt::blocks::Batching;
use concrt::{BoxError, prelude::*};
use csv::{ReaderBuilder, StringRecord, Trim};

/// The header must end within so many bytes.
const LONGEST_HEADER: u64 = 64 << 10;

fn main() -> ExitCode {
    concrt_examples::exit("sales", load())
}

fn load() -> Result<(), BoxError> {
    let mut start = Vec::new();
    io::stdin().take(LONGEST_HEADER).read_to_end(&mut start)?;
    let columns = Columns::of(&start)?;
    let records = rows(columns.separator, start.chain(io::stdin())).skip(1);

    let mut database = rusqlite::Connection::open("sales.db")?;
    let load = database.transaction()?;
    load.execute("CREATE TABLE IF NOT EXISTS sales (customer TEXT, cents INTEGER)", [])?;
    Pipeline::try_new(records)
        .name("read")
        .try_par_map(2, |record| columns.read(&record))
        .name("parse")
        .batch(Batching::new(10_000))
        .try_for_each(|sales| {
            let mut insert = load.prepare_cached("INSERT INTO sales VALUES (?, ?)")?;
            Ok(sales.into_iter().try_for_each(|sale| insert.execute(sale).map(drop))?)
        })?;
    Ok(load.commit()?)
}

/// The records that have anything in them, without the padding of their fields.
fn rows(separator: u8, input: impl Read) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let records = builder.from_reader(input).into_records();
    records.filter(|record| !record.as_ref().is_ok_and(|it| it.iter().all(str::is_empty)))
}

fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

/// What the header says.
struct Columns {
    separator: u8,
    /// How many there are, up to the last that has a name.
    count: usize,
    customer: usize,
    cents: usize,
}

impl Columns {
    /// Finds the separator with which the first row of `start` names each column once.
    fn of(start: &[u8]) -> Result<Self, BoxError> {
        let with = |separator| {
            let header = rows(separator, start).next()?.ok()?;
            let names = Vec::from_iter(header.iter().map(str::to_lowercase));
            let find = |name| {
                let first = names.iter().position(|it| it == name)?;
                (names.iter().rposition(|it| it == name) == Some(first)).then_some(first)
            };
            let count = names.iter().rposition(|name| !name.is_empty())? + 1;
            Some(Self { separator, count, customer: find("customer")?, cents: find("cents")? })
        };
        b",;\t".iter().copied().find_map(with).ok_or_else(|| {
            let text = String::from_utf8_lossy(start);
            let line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
            let found = excerpt(line);
            format!(
                "expected a header in UTF-8 that has the columns `customer` and `cents` once each, \
                 with commas, semicolons or tabs between them, but found {found:?}"
            )
            .into()
        })
    }

    fn read(&self, record: &StringRecord) -> Result<(String, i64), BoxError> {
        let [customer, cents] = [self.customer, self.cents].map(|at| record.get(at).unwrap_or(""));
        let separator = char::from(self.separator);
        let has_a_row = |field: &str| {
            field.split_once(['\r', '\n']).is_some_and(|(_, rest)| rest.contains(separator))
        };
        let flaw = if record.iter().skip(self.count).any(|field| !field.is_empty()) {
            format!("it has more fields than the header's {}", self.count)
        } else if customer.is_empty() {
            "the customer is missing".into()
        } else if record.iter().any(has_a_row) {
            "a field goes on into what looks like the next row, so a quote may be left open".into()
        } else if customer.starts_with('"') && customer.ends_with('"') {
            "the customer's quotes count only if no space comes before them".into()
        } else if let Ok(cents) = cents.parse() {
            return Ok((customer.into(), cents));
        } else {
            "the cents must be a whole number like 1250".into()
        };
        // The reader's line numbers miss blank lines, so the row is shown too.
        let number = record.position().map_or(0, csv::Position::record) + 1;
        let row = Vec::from_iter(record).join(&separator.to_string());
        Err(format!("row {number}, {:?}: {flaw}", excerpt(&row)).into())
    }
}
