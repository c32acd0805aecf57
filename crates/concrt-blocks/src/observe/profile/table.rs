//! A profile as text.

use std::fmt::{self, Display, Formatter};

use super::Profile;
use super::advice::advice;
use super::choices::notes;
use super::diagnosis::cores;
use super::row::Row;
use super::text::{fit, width};

pub(super) const COLUMNS: usize = 100;
/// What the other columns leave for the name and the bar.
const NAME_AND_BAR: usize = 44;
const WIDEST_NAME: usize = 32;
const WIDEST_BAR: usize = 20;
/// Each state's mark in the bar, and its heading.
const STATES: [(char, &str); 4] =
    [('#', "busy"), ('~', "runnable"), ('>', "blocked"), ('.', "starved")];

pub(super) struct Table<'a> {
    pub(super) profile: &'a Profile,
    /// Of more than these it shows those with the most load.
    pub(super) most_rows: usize,
}

impl Table<'_> {
    fn shown(&self) -> Vec<&Row> {
        let Profile { rows, diagnosis, .. } = self.profile;
        let rank =
            |row| if diagnosis.bottleneck() == Some(row) { f64::MAX } else { rows[row].load };
        let mut shown: Vec<usize> = (0..rows.len()).collect();
        shown.sort_by(|&a, &b| rank(b).total_cmp(&rank(a)));
        shown.truncate(self.most_rows);
        shown.sort_unstable();
        shown.into_iter().map(|row| &rows[row]).collect()
    }
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Profile { rows, elapsed, runs, .. }, shown) = (self.profile, self.shown());
        let (cores, nanos) = (cores(rows), (elapsed.as_nanos() as f64).max(1.0));
        write!(f, "Profile of {elapsed:.1?} on {cores} core{}", if cores == 1 { "" } else { "s" })?;
        if *runs > 1 {
            write!(f, ", the sum of {runs} runs")?;
        }
        if shown.len() < rows.len() {
            write!(f, ", the busiest {} of {} stages", shown.len(), rows.len())?;
        }

        let names: Vec<_> = shown.iter().map(|row| fit(&row.reading.name, WIDEST_NAME)).collect();
        let widest = names.iter().map(|name| width(name)).fold("stage".len(), usize::max);
        let cells = WIDEST_BAR.min(NAME_AND_BAR - widest);
        write!(f, "\n{:widest$} lanes messages  {:cells$}", "stage", "")?;
        STATES.iter().try_for_each(|(mark, heading)| write!(f, " {mark}{heading}"))?;
        writeln!(f, "  cpu")?;

        let all_cpu = rows.iter().map(Row::cpu).sum::<f64>().max(1.0);
        for (row, name) in shown.iter().zip(names) {
            let times = &row.reading.times;
            let shares = [row.busy, times.runnable, times.blocked, row.starved]
                .map(|time| (row.per_lane(time) / nanos).min(1.0));
            let (lanes, messages) =
                (count(row.reading.lanes() as u64, 5), count(row.reading.messages(), 8));
            let (padding, bar) = (widest - width(&name), bar(shares, cells));
            write!(f, "{name}{:padding$} {lanes:>5} {messages:>8}  {bar:cells$}", "")?;
            for (share, (_, heading)) in shares.into_iter().zip(STATES) {
                write!(f, " {:>1$.0}%", 100.0 * share, heading.len())?;
            }
            writeln!(f, " {:>3.0}%", 100.0 * row.cpu() / all_cpu)?;
        }
        shown
            .iter()
            .flat_map(|row| notes(row, nanos))
            .try_for_each(|note| writeln!(f, "{note}"))?;
        f.write_str(&advice(self.profile))
    }
}

/// What is left blank is the time before the stage's first message and after its end.
fn bar(shares: [f64; 4], cells: usize) -> String {
    let (mut bar, mut sum) = (String::new(), 0.0);
    for (share, (mark, _)) in shares.into_iter().zip(STATES) {
        sum += share;
        let end = cells.min((sum * cells as f64).round() as usize);
        bar.extend(std::iter::repeat_n(mark, end - bar.len()));
    }
    bar
}

/// In at most `columns`, of which there are five or more.
fn count(count: u64, columns: usize) -> String {
    let scaled = ["", "k", "M", "G", "T", "P", "E"].into_iter().zip(0..);
    let mut forms = scaled.map(|(unit, power)| format!("{}{unit}", count / 1000u64.pow(power)));
    forms.find(|form| form.len() <= columns).expect("no count has 10,000 E")
}
