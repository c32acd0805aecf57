//! Loads a CSV file with the columns `customer,cents` from standard input into `sales.db`.

use concrt::{BoxError, blocks::Batching, prelude::*};

fn main() -> Result<(), BoxError> {
    let mut db = rusqlite::Connection::open("sales.db")?;
    db.execute("CREATE TABLE IF NOT EXISTS sales (customer TEXT, cents INTEGER)", [])?;
    Ok(Pipeline::try_new(csv::Reader::from_reader(std::io::stdin()).into_records())
        .name("read")
        .try_par_map(2, |record| Ok(record.deserialize::<(String, i64)>(None)?))
        .name("parse")
        .batch(Batching::new(10_000))
        .try_for_each(|rows| {
            let batch = db.transaction()?;
            for row in rows {
                batch.prepare_cached("INSERT INTO sales VALUES (?, ?)")?.execute(row)?;
            }
            Ok(batch.commit()?)
        })?)
}
