//! Reads the XML that `lstopo` writes, in the formats of hwloc 1 and 2.
//!
//! hwloc's own reader is not used, because it trusts its input, and crashes the process on a file
//! that lacks an attribute.

use std::collections::{BTreeSet, HashMap};

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::error::Error;
use crate::topology::{Cpu, Topology};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

impl Topology {
    /// Creates a topology from the text that `lstopo --of xml` prints. No thread is ever pinned on
    /// such a topology. Needs the feature `hwloc`.
    ///
    /// # Errors
    /// If the text is not such XML, is cut short, or describes no CPU.
    pub fn from_xml(xml: &str) -> std::result::Result<Self, Error> {
        let document = Document::read(xml).map_err(|why| {
            Error::InvalidTopology(format!("the text is not XML as `lstopo` writes it: {why}"))
        })?;
        Ok(Self::new(document.into_cpus())?.of_another_machine())
    }
}

/// The objects that enclose an element, each identified by its byte offset in the text.
#[derive(Clone, Copy, Default)]
struct Ancestors {
    package: Option<u64>,
    l3: Option<u64>,
    l2: Option<u64>,
    core: Option<u64>,
    /// Whether a `cpukind` encloses the element.
    in_cpukind: bool,
}

/// The parts of the document that a topology needs.
#[derive(Default)]
struct Document {
    /// The CPUs that may be used. `None` allows all.
    allowed: Option<Bitmap>,
    /// The id and the ancestors of each CPU, which hwloc calls a processing unit (PU).
    units: Vec<(usize, Ancestors)>,
    /// The id and the CPUs of each NUMA node.
    nodes: Vec<(usize, Bitmap)>,
    kinds: Vec<CoreKind>,
}

/// A kind of core, with the properties from which its rank is derived.
struct CoreKind {
    cpus: Bitmap,
    forced_efficiency: Option<u64>,
    /// The names and values of the kind's `info` elements.
    infos: HashMap<String, String>,
}

impl Document {
    fn read(xml: &str) -> Result<Self> {
        let mut document = Self::default();
        // The stack of open elements, each as the ancestors of its children.
        let mut open = Vec::new();
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        loop {
            match reader.read_event()? {
                Event::Start(element) => {
                    let ancestors = open.last().copied().unwrap_or_default();
                    open.push(document.add(&element, ancestors, reader.buffer_position())?);
                }
                Event::End(_) => _ = open.pop(),
                Event::Eof if !open.is_empty() => return Err("it ends in the middle".into()),
                Event::Eof if document.units.is_empty() => return Err("it has no PU".into()),
                Event::Eof => return Ok(document),
                _ => {}
            }
        }
    }

    /// Records what `element` describes, and returns the ancestors of its children.
    fn add(
        &mut self,
        element: &BytesStart,
        mut ancestors: Ancestors,
        offset: u64,
    ) -> Result<Ancestors> {
        let attribute = |name| -> Result<Option<String>> {
            Ok(element.try_get_attribute(name)?.map(|found| found.value.into()))
        };
        let required = |name| -> Result<String> {
            attribute(name)?
                .ok_or_else(|| format!("the element before byte {offset} has no {name}").into())
        };
        let os_index = || -> Result<usize> {
            let index = required("os_index")?;
            index.parse().map_err(|_| format!("{index:?} is no os_index").into())
        };
        match element.name().into_inner() {
            "object" => match (&*required("type")?, attribute("depth")?.as_deref()) {
                ("Machine", _) => {
                    self.allowed =
                        attribute("allowed_cpuset")?.as_deref().map(Bitmap::parse).transpose()?;
                }
                ("Package" | "Socket", _) => ancestors.package = Some(offset),
                ("L3Cache", _) | ("Cache", Some("3")) => ancestors.l3 = Some(offset),
                ("L2Cache", _) | ("Cache", Some("2")) => ancestors.l2 = Some(offset),
                ("Core", _) => ancestors.core = Some(offset),
                ("NUMANode", _) => {
                    self.nodes.push((os_index()?, Bitmap::parse(&required("cpuset")?)?))
                }
                ("PU", _) => self.units.push((os_index()?, ancestors)),
                _ => {}
            },
            "cpukind" => {
                ancestors.in_cpukind = true;
                self.kinds.push(CoreKind {
                    cpus: Bitmap::parse(&required("cpuset")?)?,
                    forced_efficiency: attribute("forced_efficiency")?.and_then(|n| n.parse().ok()),
                    infos: HashMap::new(),
                });
            }
            "info" => {
                if ancestors.in_cpukind
                    && let Some(kind) = self.kinds.last_mut()
                {
                    kind.infos.insert(required("name")?, required("value")?);
                }
            }
            _ => {}
        }
        Ok(ancestors)
    }

    /// Returns the allowed CPUs, labelled as the hwloc backend would label them.
    fn into_cpus(mut self) -> Vec<Cpu> {
        let is_allowed = |id| self.allowed.as_ref().is_none_or(|allowed| allowed.contains(id));
        self.units.retain(|&(id, _)| is_allowed(id));
        // A CPU may belong to several nodes. The one with the fewest CPUs is the nearest, and must
        // be found first.
        self.nodes.sort_by_cached_key(|(_, cpus)| cpus.count());
        let ranks = rank_kinds(&self.kinds);
        let mut packages = Labels::default();
        let mut l3s = Labels::default();
        let mut l2s = Labels::default();
        let mut cores = Labels::default();
        let mut cpus = Vec::new();
        for (number, &(id, ancestors)) in self.units.iter().enumerate() {
            let node = self.nodes.iter().find(|(_, cpus)| cpus.contains(id));
            let kind = self.kinds.iter().zip(&ranks).find(|(kind, _)| kind.cpus.contains(id));
            let cpu = Cpu::new(id)
                .with_core(cores.label(ancestors.core).unwrap_or(number))
                .with_cache(l3s.label(ancestors.l3).or(l2s.label(ancestors.l2)).unwrap_or(0))
                .with_node(node.map_or(0, |&(node, _)| node))
                .with_package(packages.label(ancestors.package).unwrap_or(0))
                .with_kind(kind.map_or(0, |(_, &rank)| rank));
            cpus.push(cpu);
        }
        cpus
    }
}

/// Ranks the kinds from the slowest up, as hwloc does: by the efficiency that the system reported,
/// or else by type of core and then by frequency. Returns no ranks unless one of those two criteria
/// distinguishes all the kinds.
fn rank_kinds(kinds: &[CoreKind]) -> Vec<usize> {
    let efficiencies = measure_all(kinds, |kind| kind.forced_efficiency);
    if let Some(ranks) = efficiencies.and_then(|efficiencies| rank_if_distinct(&efficiencies)) {
        return ranks;
    }
    let core_types =
        measure_all(kinds, |kind| Some(u64::from(kind.infos.get("CoreType")? == "IntelCore")));
    let frequency = |name| measure_all(kinds, |kind| kind.infos.get(name)?.parse().ok());
    let frequencies = frequency("FrequencyBaseMHz").or_else(|| frequency("FrequencyMaxMHz"));
    // A measure that some kind lacks counts as equal for all.
    let core_types = core_types.unwrap_or_else(|| vec![0; kinds.len()]);
    let frequencies = frequencies.unwrap_or_else(|| vec![0; kinds.len()]);
    let scores: Vec<(u64, u64)> = core_types.into_iter().zip(frequencies).collect();
    rank_if_distinct(&scores).unwrap_or_default()
}

/// Returns the `measure` of each kind, or `None` if any kind lacks it.
fn measure_all(kinds: &[CoreKind], measure: impl Fn(&CoreKind) -> Option<u64>) -> Option<Vec<u64>> {
    kinds.iter().map(measure).collect()
}

/// Returns for each score how many are lower, or `None` if two scores are equal.
fn rank_if_distinct<S: Ord>(scores: &[S]) -> Option<Vec<usize>> {
    let sorted: BTreeSet<&S> = scores.iter().collect();
    if sorted.len() < scores.len() {
        return None;
    }
    Some(scores.iter().map(|score| sorted.range::<&S, _>(..score).count()).collect())
}

/// Numbers the objects of one type from 0, in order of first appearance.
#[derive(Default)]
struct Labels(HashMap<u64, usize>);

impl Labels {
    /// Returns the number of `object`, which is identified by its byte offset.
    fn label(&mut self, object: Option<u64>) -> Option<usize> {
        let next = self.0.len();
        Some(*self.0.entry(object?).or_insert(next))
    }
}

/// A set of CPUs, written like `0x0000000f,,0xffffffff`. A leading `0xf...f` adds all higher ones.
struct Bitmap {
    /// The bits of the set, in words of 32 CPUs, with the lowest ids first.
    words: Vec<u32>,
    /// Whether the set also contains every CPU beyond `words`.
    is_infinite: bool,
}

impl Bitmap {
    fn parse(text: &str) -> Result<Self> {
        let word = |word: &str| match word.trim_start_matches("0x") {
            "" => Ok(0),
            "f...f" => Ok(u32::MAX),
            digits => u32::from_str_radix(digits, 16).map_err(|_| format!("{text:?} is no cpuset")),
        };
        let words = text.rsplit(',').map(word).collect::<std::result::Result<_, _>>()?;
        Ok(Self { words, is_infinite: text.starts_with("0xf...f") })
    }

    fn contains(&self, id: usize) -> bool {
        self.words.get(id / 32).map_or(self.is_infinite, |word| word >> (id % 32) & 1 == 1)
    }

    fn count(&self) -> u64 {
        self.words.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}
