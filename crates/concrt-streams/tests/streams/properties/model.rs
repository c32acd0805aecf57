//! What a scenario must give, worked out with all events at hand and sorted.

use std::collections::BTreeMap;

use super::scenario::{Event, Fault, LatePolicy, Operator, Outcome, Scenario, process};

/// An event that is on time.
#[derive(Clone, Copy)]
struct Arrived {
    event: Event,
    number: usize,
    is_left: bool,
}

/// A result, after the time at which it is due and its rank among those of that time.
type Due = ((i64, usize), Vec<i64>, Vec<i64>);

/// What has arrived before the input ended or something failed.
#[derive(Default)]
struct Arrivals {
    /// Sorted by time, and then by arrival.
    events: Vec<Arrived>,
    late: Vec<Vec<(i64, i64)>>,
    /// The failure, and the watermark at that moment.
    failure: Option<(String, i64)>,
    /// The greatest time, also of an event whose key function has panicked.
    greatest: i64,
}

pub fn expect(scenario: &Scenario) -> Outcome {
    let Arrivals { events, late, failure, greatest } = arrivals(scenario);
    let watermark = failure.as_ref().map_or(i64::MAX, |&(_, watermark)| watermark);
    let mut failure = failure.map(|(failure, _)| failure);
    let mut results = match scenario.operator {
        Operator::Sliding { length, step, offset } => sliding(&events, length, step, offset),
        Operator::Sessions { gap } => sessions(&events, gap),
        Operator::Sorted => {
            events.iter().map(|e| ((e.event.time, 0), vec![e.event.id], vec![])).collect()
        }
        Operator::Process { repeats } => {
            processed(&events, scenario, repeats, (watermark, greatest), &mut failure)
        }
        Operator::Join { within } => joined(&events, within),
        Operator::Lookup => looked_up(&events),
    };
    results.retain(|&((time, _), ..)| time <= watermark);
    results.sort_by_key(|&(due, ..)| due);
    let rows = results.into_iter().map(|(_, numbers, ids)| (numbers, ids)).collect();
    let late = if failure.is_none() { late } else { Vec::new() };
    Outcome { rows, late, failure }.with_sorted_windows()
}

fn arrivals(&Scenario { ref inputs, split, operator, fault, skips }: &Scenario) -> Arrivals {
    // Each input's events and its failure, each after the watermark that it meets.
    let mut all = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let mut greatest = None;
        let watermark =
            |greatest: Option<i64>| greatest.map_or(i64::MIN, |time| time - input.lateness);
        let mut failure = input.fails_at_end.then(|| format!("input {index}"));
        for &event in &input.events {
            if fault == Fault::Time(event.id) {
                failure = Some(format!("panic {fault:?}"));
                break;
            }
            let is_leap =
                greatest.zip(input.max_leap).is_some_and(|(time, leap)| event.time > time + leap);
            let is_late = is_leap || event.time < watermark(greatest);
            all.push((watermark(greatest), index, Ok((event, is_late))));
            greatest = greatest.max(Some(event.time).filter(|_| !is_leap));
        }
        all.extend(failure.map(|failure| (watermark(greatest), index, Err(failure))));
    }
    all.sort_by_key(|&(watermark, index, _)| (watermark, index));

    let has_keys = !matches!(operator, Operator::Sorted);
    let folds = matches!(operator, Operator::Sliding { .. } | Operator::Sessions { .. });
    let late = vec![Vec::new(); inputs.len()];
    let mut arrivals = Arrivals { late, greatest: i64::MIN, ..Arrivals::default() };
    for (number, (watermark, index, next)) in all.into_iter().enumerate() {
        let is_skipped = skips && next.is_ok();
        let handled = next.and_then(|(event, is_late)| {
            let fails = fault == Fault::Function(event.id);
            if is_late {
                match inputs[index].policy {
                    LatePolicy::Fail => return Err(format!("late {} {watermark}", event.time)),
                    LatePolicy::Call if fails => return Err(format!("{fault:?}")),
                    LatePolicy::Drop => {}
                    _ => arrivals.late[index].push((event.id, watermark)),
                }
                return Ok(());
            }
            arrivals.greatest = arrivals.greatest.max(event.time);
            if (has_keys && fault == Fault::Key(event.id)) || (folds && fails) {
                return Err(format!("panic {fault:?}"));
            }
            arrivals.events.push(Arrived { event, number, is_left: index < split });
            Ok(())
        });
        if let (Err(failure), false) = (handled, is_skipped) {
            arrivals.failure = Some((failure, watermark));
            break;
        }
    }
    arrivals.events.sort_by_key(|arrived| arrived.event.time);
    arrivals
}

fn window(start: i64, end: i64, events: &[Arrived]) -> Due {
    let first = events.iter().map(|arrived| arrived.number).min().unwrap();
    let ids = events.iter().map(|arrived| arrived.event.id).collect();
    ((end, first), vec![events[0].event.key, start, end], ids)
}

fn sliding(events: &[Arrived], length: i64, step: i64, offset: i64) -> Vec<Due> {
    let mut windows: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &arrived in events {
        let Event { key, time, .. } = arrived.event;
        for start in (time - length + 1..=time).filter(|start| (start - offset) % step == 0) {
            windows.entry((start, key)).or_default().push(arrived);
        }
    }
    windows.iter().map(|(&(start, _), events)| window(start, start + length, events)).collect()
}

fn sessions(events: &[Arrived], gap: i64) -> Vec<Due> {
    let mut events = events.to_vec();
    events.sort_by_key(|arrived| arrived.event.key);
    let sessions =
        events.chunk_by(|a, b| a.event.key == b.event.key && b.event.time < a.event.time + gap);
    sessions
        .map(|all| window(all[0].event.time, all[all.len() - 1].event.time + gap, all))
        .collect()
}

fn joined(events: &[Arrived], within: i64) -> Vec<Due> {
    let mut results = Vec::new();
    for (position, own) in events.iter().enumerate() {
        let Event { id, key, time } = own.event;
        let ids = |other| if own.is_left { vec![id, other] } else { vec![other, id] };
        let is_partner = |other: &&Arrived| {
            other.is_left != own.is_left
                && other.event.key == key
                && (other.event.time - time).abs() <= within
        };
        let earlier = events[..position].iter().filter(is_partner);
        results.extend(earlier.map(|other| ((time, 1), ids(other.event.id), vec![])));
        if events.iter().find(is_partner).is_none() {
            results.push(((time + within + 1, 0), ids(-1), vec![]));
        }
    }
    results
}

fn looked_up(events: &[Arrived]) -> Vec<Due> {
    let look_up = |&Arrived { event: Event { id, key, time }, .. }| {
        let mut values = events.iter().filter(|other| !other.is_left).map(|other| other.event);
        let value = values.rfind(|value| value.key == key && value.time <= time);
        ((time + 1, 0), vec![id, value.map_or(-1, |value| value.id)], vec![])
    };
    events.iter().filter(|arrived| arrived.is_left).map(look_up).collect()
}

/// Makes the calls up to the `watermark`. A call that fails replaces the `failure`.
fn processed(
    events: &[Arrived],
    &Scenario { fault, skips, .. }: &Scenario,
    repeats: i64,
    (watermark, greatest): (i64, i64),
    failure: &mut Option<String>,
) -> Vec<Due> {
    let mut results = Vec::new();
    let mut states = BTreeMap::new();
    // Each key's timer, with the number of the event that it stems from.
    let mut timers: BTreeMap<i64, (i64, usize)> = BTreeMap::new();
    let due_events = events.iter().filter(|arrived| arrived.event.time <= watermark);
    for next in due_events.map(Some).chain([None]) {
        let now = next.map_or(watermark, |arrived| arrived.event.time);
        while let Some((&key, &(time, number))) =
            timers.iter().filter(|(_, timer)| timer.0 <= now).min_by_key(|&(_, timer)| timer)
        {
            let has_ended = time > greatest;
            results.push(((i64::MIN, 0), vec![key, time, has_ended.into()], vec![]));
            timers.remove(&key);
            let again = process::on_timer(states.entry(key).or_default(), time, has_ended);
            timers.extend(again.map(|time| (key, (time, number))));
        }
        let Some(&Arrived { event: Event { id, key, time }, number, .. }) = next else { break };
        if fault == Fault::Function(id) {
            if skips {
                continue;
            }
            *failure = Some(format!("{fault:?}"));
            break;
        }
        results.push((
            (i64::MIN, 0),
            vec![id, timers.get(&key).map_or(-1, |timer| timer.0), -1],
            vec![],
        ));
        if let Some(setting) = process::on_event(states.entry(key).or_default(), id, time, repeats)
        {
            timers.remove(&key);
            timers.extend(setting.map(|time| (key, (time, number))));
        }
    }
    results
}
