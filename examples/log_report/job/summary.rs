//! The totals that the program prints at the end.

use std::fmt;

use super::Request;

#[derive(Default)]
pub struct Summary {
    requests: u64,
    clients: u64,
    visits: u64,
    bytes: u128,
    /// The number of requests, indexed by the first digit of the status.
    classes: [u64; 10],
    pub rejected: Rejected,
}

#[derive(Default)]
pub struct Rejected {
    pub count: u64,
    /// The origin and cause of the first reject.
    pub first: Option<String>,
}

impl Summary {
    pub fn add(&mut self, request: &Request) {
        self.requests += 1;
        self.clients += u64::from(request.begins_visit && request.visit == 1);
        self.visits += u64::from(request.begins_visit);
        self.bytes += u128::from(request.bytes.unsigned_abs());
        self.classes[usize::from(request.status / 100)] += 1;
    }

    /// Fails if there was no request, since the input is then probably not an access log.
    pub fn check(&self) -> Result<(), String> {
        if self.requests > 0 {
            return Ok(());
        }
        match &self.rejected.first {
            Some(first) => Err(format!(
                "no line is in the combined log format: {} rejected, the first at {first}",
                self.rejected.count
            )),
            None => Err("the input is empty".into()),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "requests  {}", self.requests)?;
        for (class, count) in self.classes.iter().enumerate().filter(|&(_, &count)| count > 0) {
            writeln!(f, "  {class}xx     {count}")?;
        }
        writeln!(f, "clients   {}", self.clients)?;
        writeln!(f, "visits    {}", self.visits)?;
        writeln!(f, "bytes     {}", self.bytes)?;
        write!(f, "rejected  {}", self.rejected.count)?;
        if let Some(first) = &self.rejected.first {
            write!(f, ", the first at {first}")?;
        }
        Ok(())
    }
}
