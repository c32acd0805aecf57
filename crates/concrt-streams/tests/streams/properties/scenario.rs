//! Random inputs, operators and failures. Times are in nanoseconds, so that ties are common.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub inputs: Vec<Input>,
    /// How many of the inputs are merged into the left side. The others are the right side, which
    /// is merged in too unless the operator has two sides.
    pub split: usize,
    pub operator: Operator,
    pub fault: Fault,
    /// Whether `skip_errors` follows the operator.
    pub skips: bool,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub events: Vec<Event>,
    pub lateness: i64,
    pub max_leap: Option<i64>,
    pub policy: LatePolicy,
    pub fails_at_end: bool,
    /// The capacity of the source.
    pub capacity: Option<usize>,
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Event {
    /// The ids of the input with the index `n` begin at `1000 * n`.
    pub id: i64,
    pub key: i64,
    pub time: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LatePolicy {
    Fail,
    Drop,
    Call,
    Send,
}

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Sliding {
        length: i64,
        step: i64,
        offset: i64,
    },
    Sessions {
        gap: i64,
    },
    Sorted,
    /// An event has its key's timer fire this many times.
    Process {
        repeats: i64,
    },
    Join {
        within: i64,
    },
    Lookup,
}

/// The function that fails on the event with this id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    Time(i64),
    Key(i64),
    /// The function that gets the event itself: `fold`, `on_event` or `on_late`.
    Function(i64),
}

/// What a run has given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Each result as some numbers, and for a window the ids of its events.
    pub rows: Vec<(Vec<i64>, Vec<i64>)>,
    /// The id and the watermark of the late events of each input, if the run has succeeded.
    pub late: Vec<Vec<(i64, i64)>>,
    pub failure: Option<String>,
}

impl Outcome {
    pub fn with_sorted_windows(&self) -> Self {
        let mut sorted = self.clone();
        sorted.rows.iter_mut().for_each(|(_, ids)| ids.sort_unstable());
        sorted
    }
}

/// What `process_by_key` does with a key's state and timer, in the real run and in the model.
pub mod process {
    /// Returns the new setting of the timer, if it changes.
    pub fn on_event(
        left: &mut Option<i64>,
        id: i64,
        time: i64,
        repeats: i64,
    ) -> Option<Option<i64>> {
        *left = Some(repeats);
        match id % 5 {
            0 | 1 => Some(Some(time + id % 23)),
            2 => Some(Some(time - 4)),
            3 => None,
            _ => Some(None),
        }
    }

    /// Returns the next time of the timer, if it has one.
    pub fn on_timer(left: &mut Option<i64>, time: i64, has_input_ended: bool) -> Option<i64> {
        *left =
            left.map(|left| left - 1).filter(|&left| left > 0 && (left < 9 || !has_input_ended));
        left.map(|_| time + 1)
    }
}

fn inputs() -> impl Strategy<Value = Input> {
    let events =
        (1..7i64, 0..6i64, 1..25i64, -60..20i64).prop_flat_map(|(keys, pace, disorder, start)| {
            let pause = prop_oneof![30 => 0..=pace, 1 => 20..60i64];
            vec((0..keys, pause, 0..disorder), 0..90).prop_map(move |events| {
                let mut now = start;
                let event = |((key, pause, delay), id)| {
                    now += pause;
                    Event { id, key, time: now - delay }
                };
                events.into_iter().zip(0..).map(event).collect()
            })
        });
    let policy = prop_oneof![
        1 => Just(LatePolicy::Fail),
        2 => prop_oneof![Just(LatePolicy::Drop), Just(LatePolicy::Call), Just(LatePolicy::Send)],
    ];
    let options =
        (option::weighted(0.2, 20..70i64), prop::bool::weighted(0.1), option::of(1..9usize));
    (events, 0..25i64, policy, options).prop_map(
        |(events, lateness, policy, (max_leap, fails_at_end, capacity))| Input {
            events,
            lateness,
            max_leap,
            policy,
            fails_at_end,
            capacity,
        },
    )
}

fn operators() -> impl Strategy<Value = Operator> {
    prop_oneof![
        (1..20i64, 0..40i64).prop_map(|(step, offset)| Operator::Sliding {
            length: step,
            step,
            offset
        }),
        (1..9i64, 1..30i64, 0..40i64).prop_map(|(step, more, offset)| Operator::Sliding {
            length: step + more,
            step,
            offset
        }),
        (1..12i64).prop_map(|gap| Operator::Sessions { gap }),
        Just(Operator::Sorted),
        (1..8i64).prop_map(|repeats| Operator::Process { repeats }),
        (0..12i64).prop_map(|within| Operator::Join { within }),
        Just(Operator::Lookup),
    ]
}

pub fn scenarios() -> impl Strategy<Value = Scenario> {
    let fault = (0..6, 0..2i64, 0..50i64).prop_map(|(kind, input, index)| {
        let faults = [Fault::Time, Fault::Key, Fault::Function];
        faults.get(kind as usize).map_or(Fault::None, |fault| fault(1000 * input + index))
    });
    operators().prop_flat_map(move |operator| {
        let least =
            if matches!(operator, Operator::Join { .. } | Operator::Lookup) { 2 } else { 1 };
        let parts = (vec(inputs(), least..4), 1..3usize, fault.clone(), prop::bool::weighted(0.3));
        parts.prop_map(move |(mut inputs, split, fault, skips)| {
            for (input, index) in inputs.iter_mut().zip(0..) {
                input.events.iter_mut().for_each(|event| event.id += 1000 * index);
            }
            // A window whose only event has panicked is given empty, which the model leaves out.
            let is_window =
                matches!(operator, Operator::Sliding { .. } | Operator::Sessions { .. });
            let skips = skips && !(is_window && matches!(fault, Fault::Function(_)));
            let split = split.min(inputs.len() + 1 - least);
            Scenario { inputs, split, operator, fault, skips }
        })
    })
}
