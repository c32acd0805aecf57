//! The expected results of a [`Chain`], computed with plain iterators.

use std::collections::{BTreeMap, BTreeSet};

use super::{Chain, ChainStage, Fault, KEYS, SourceKind, StageKind, expand, mix, weight};

/// A value, or the name of the stage that has failed.
type Item = Result<u64, String>;

/// What a stage outputs, if no later stage stops the run early.
#[derive(Clone, Debug, Default)]
pub(super) struct Flow {
    pub(super) values: Vec<u64>,
    pub(super) failure: Option<String>,
    /// The stages whose failure may overtake some of the values.
    pub(super) overtaking: BTreeSet<String>,
    /// Whether the values cannot be predicted, so that only the run's end is checked.
    pub(super) is_unknown: bool,
    /// Whether the flow depends on a block outside the pipeline, which may stay silent without
    /// ending.
    may_go_quiet: bool,
}

/// By stage name: what the stage's target is to receive, or what a merge is to receive from its
/// other side.
pub(super) type SideFlows = BTreeMap<String, Flow>;

impl Fault {
    fn check(self, name: &str, value: u64) -> Item {
        if self.fails_on(value) { Err(name.to_owned()) } else { Ok(value) }
    }

    /// Whether `item` stays in the flow, as all but skipped errors do.
    fn keeps(self, item: &Item) -> bool {
        item.is_ok() || !self.is_skipped
    }
}

impl Flow {
    /// This flow with `items` in place of its own, up to their first error.
    fn replace(&self, items: impl IntoIterator<Item = Item>) -> Self {
        let mut values = Vec::new();
        let mut failure = None;
        for item in items {
            match item {
                Ok(value) => values.push(value),
                Err(stage) => {
                    failure = Some(stage);
                    break;
                }
            }
        }
        Self { values, failure, ..self.clone() }
    }

    fn items(&self) -> impl Iterator<Item = Item> {
        self.values.iter().copied().map(Ok).chain(self.failure.clone().map(Err))
    }

    /// Like [`Flow::replace`], but this flow's failure, if any, follows all of `items`.
    fn replace_values(&self, items: impl IntoIterator<Item = Item>) -> Self {
        self.replace(items.into_iter().chain(self.failure.clone().map(Err)))
    }

    /// Adds the uncertainties of `other`, the second side of a merge or zip.
    fn beside(mut self, other: &Self) -> Self {
        self.overtaking.extend(other.overtaking.iter().cloned());
        self.is_unknown |= other.is_unknown;
        self.may_go_quiet |= other.may_go_quiet;
        self
    }
}

impl Chain {
    pub(super) fn expect(&self, path: &str, side_flows: &mut SideFlows) -> Flow {
        expect_all(&self.stages, self.source_flow(path), path, side_flows)
    }

    fn source_flow(&self, path: &str) -> Flow {
        let is_block = self.source.is_block();
        let fault = if is_block { Fault { every: None, ..self.fault } } else { self.fault };
        let items = (0..self.length).map(|index| fault.check(path, mix(index)));
        let flow = Flow { may_go_quiet: is_block, ..Flow::default() };
        flow.replace(items.filter(|item| fault.keeps(item) || fault.panics))
    }

    /// How many jobs the iterators take from the source, if the model can tell. This is the fewest
    /// after which a failure of the source would go unnoticed.
    pub(super) fn jobs_needed(&self) -> Option<u64> {
        let is_plain = |stage: &ChainStage| match &stage.kind {
            StageKind::Batch(..) | StageKind::BatchByKey(..) => false,
            StageKind::FoldByKey | StageKind::FlushByKey => false,
            StageKind::KeepAll | StageKind::Last | StageKind::Merge(_) | StageKind::Block(_) => {
                false
            }
            StageKind::Zip(other) => other.source == SourceKind::Iterator,
            _ => true,
        };
        let is_enough = |&length: &u64| {
            let source = Self { length, stages: Vec::new(), ..*self }.source_flow("");
            let failing = Flow { failure: Some(String::new()), ..source };
            expect_all(&self.stages, failing, "s", &mut SideFlows::new()).failure.is_none()
        };
        if self.stages.iter().all(is_plain) { (0..self.length).find(is_enough) } else { None }
    }

    /// Whether a zip is fed by a stage whose results depend on when it releases them.
    pub(super) fn gathers_before_a_zip(&self) -> bool {
        let last_zip =
            self.stages.iter().rposition(|stage| matches!(stage.kind, StageKind::Zip(_)));
        last_zip.is_some_and(|last| self.stages[..=last].iter().any(ChainStage::gathers))
    }

    /// This chain with each source cut to the length that `pulled` returns for its name.
    pub(super) fn cut(&self, path: &str, pulled: &impl Fn(&str) -> u64) -> Self {
        let mut chain = Self { length: pulled(path), ..self.clone() };
        for (index, stage) in chain.stages.iter_mut().enumerate() {
            if let StageKind::Merge(other) | StageKind::Zip(other) = &mut stage.kind {
                *other = other.cut(&format!("{path}.{index}/"), pulled);
            }
        }
        chain
    }
}

fn expect_all(stages: &[ChainStage], input: Flow, path: &str, side_flows: &mut SideFlows) -> Flow {
    (0..).zip(stages).fold(input, |flow, (index, stage)| {
        stage.expect(&flow, &format!("{path}.{index}"), side_flows)
    })
}

impl ChainStage {
    fn expect(&self, input: &Flow, name: &str, side_flows: &mut SideFlows) -> Flow {
        let fault = self.fault;
        let values = || input.values.iter().copied();
        let called =
            || values().map(|value| fault.check(name, value)).filter(|item| fault.keeps(item));
        let mut flow = match &self.kind {
            StageKind::Map | StageKind::ParMap | StageKind::MapAsync | StageKind::MapLocal => {
                input.replace_values(called().map(|item| item.map(mix)))
            }
            StageKind::Inspect => input.replace_values(called()),
            StageKind::Enumerate => {
                input.replace_values((0..).zip(values()).map(|(index, value)| Ok(value ^ index)))
            }
            StageKind::OnError => {
                let handled = values().filter_map(|value| match value % 3 {
                    0 => fault.check(name, value).err().map(Err),
                    _ => Some(Ok(value)),
                });
                input.replace_values(handled.filter(|item| fault.keeps(item)))
            }
            StageKind::Custom => input.replace_values(called().flat_map(expand_item)),
            StageKind::FilterMap | StageKind::ParFilterMap => {
                input.replace_values(called().filter(|item| !matches!(item, Ok(n) if n % 4 == 0)))
            }
            StageKind::FlatMap | StageKind::ParFlatMap => {
                // A flat map can skip an error among its items, but a panic would lose the
                // remaining items.
                let fault = Fault { is_skipped: fault.is_skipped && !fault.panics, ..fault };
                let items = values().flat_map(expand).map(|value| fault.check(name, value));
                input.replace_values(items.filter(|item| fault.keeps(item)))
            }
            StageKind::MapByKey | StageKind::ProcessByKey => {
                let mut states = [0; KEYS as usize];
                let results = called().map(|item| {
                    item.map(|value| {
                        let state = &mut states[(value % KEYS) as usize];
                        let result = mix(*state ^ value);
                        *state = if result.is_multiple_of(4) { 0 } else { result };
                        result
                    })
                });
                if matches!(self.kind, StageKind::MapByKey) {
                    input.replace_values(results)
                } else {
                    input.replace_values(results.flat_map(expand_item))
                }
            }
            StageKind::FoldByKey | StageKind::FlushByKey => {
                let called = input.replace_values(called());
                let mut states = BTreeMap::new();
                for value in called.values.iter().filter(|_| called.failure.is_none()) {
                    let state = states.entry(value % KEYS).or_insert(0);
                    *state = mix(*state ^ value);
                }
                called.replace_values(states.into_values().map(Ok))
            }
            &StageKind::Batch(size, limit, None) => {
                let size = size.min(self.capacity.unwrap_or(size));
                let limit = limit.unwrap_or(usize::MAX);
                let mut length = 0;
                let mut total = 0;
                input.replace_values(values().map(|value| {
                    if length >= size || total >= limit || total + weight(value) > limit {
                        length = 0;
                        total = 0;
                    }
                    length += 1;
                    total += weight(value);
                    Ok(value ^ length as u64)
                }))
            }
            StageKind::Batch(..)
            | StageKind::BatchByKey(..)
            | StageKind::Throttle
            | StageKind::KeepAll => input.clone(),
            StageKind::Last => {
                let is_unknown = input.is_unknown || !input.overtaking.is_empty();
                Flow { is_unknown, ..input.replace_values(values().next_back().map(Ok)) }
            }
            &StageKind::Take(count) => input.replace(input.items().take(count)),
            &StageKind::TakeWhile(every) => {
                let items = called().chain(input.failure.clone().map(Err));
                input.replace(items.take_while(|item| !matches!(item, Ok(n) if n % every == 1)))
            }
            StageKind::Tee(_) => {
                side_flows.insert(name.to_owned(), input.clone());
                input.clone()
            }
            StageKind::DivertErrors(_) => {
                side_flows.insert(
                    name.to_owned(),
                    input.replace_values(values().filter(|n| n % 3 == 0).map(Ok)),
                );
                input.replace_values(values().filter(|n| n % 3 != 0).map(Ok))
            }
            StageKind::Merge(other) => {
                let other = other.expect(&format!("{name}/"), side_flows);
                let mut flow = input.clone().beside(&other);
                flow.failure = flow.failure.or(other.failure.clone());
                flow.overtaking.extend(other.failure.clone());
                side_flows.insert(name.to_owned(), other);
                flow
            }
            StageKind::Zip(other) => zip(input, &other.expect(&format!("{name}/"), side_flows)),
            StageKind::Block(stages) => {
                Flow { may_go_quiet: true, ..expect_all(stages, input.clone(), name, side_flows) }
            }
        };
        if self.reorders() && flow.failure.as_deref() == Some(name) {
            flow.overtaking.insert(name.to_owned());
        }
        flow
    }

    fn gathers(&self) -> bool {
        match &self.kind {
            StageKind::Batch(.., None)
            | StageKind::FoldByKey
            | StageKind::FlushByKey
            | StageKind::Last => true,
            StageKind::Merge(other) | StageKind::Zip(other) => {
                other.stages.iter().any(Self::gathers)
            }
            StageKind::Block(stages) => stages.iter().any(Self::gathers),
            _ => false,
        }
    }

    pub(super) fn reorders(&self) -> bool {
        match self.kind {
            StageKind::ParMap
            | StageKind::ParFlatMap
            | StageKind::MapAsync
            | StageKind::MapLocal => self.is_unordered,
            StageKind::MapByKey | StageKind::ProcessByKey | StageKind::BatchByKey(..) => true,
            _ => false,
        }
    }
}

/// What a value expands to. An error stays one item.
fn expand_item(item: Item) -> Vec<Item> {
    item.map_or_else(|stage| vec![Err(stage)], |value| expand(value).map(Ok).collect())
}

fn zip(left: &Flow, right: &Flow) -> Flow {
    let pairs = left.items().zip(right.items()).map(|(left, right)| Ok(mix(left?) ^ right?));
    let mut flow = left.replace(pairs).beside(right);
    // If one side fails where a side that may stay silent ends, the zip does not wait to learn of
    // that end.
    for (side, other) in [(left, right), (right, left)] {
        if other.may_go_quiet && side.values.len() == other.values.len() {
            flow.overtaking.extend(side.failure.clone());
        }
    }
    flow
}
