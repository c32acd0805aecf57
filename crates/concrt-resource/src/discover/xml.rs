//! Reads the XML that `lstopo` writes, in the formats of hwloc 1 and 2.
//!
//! hwloc's own reader trusts its input, and crashes the process on a file that lacks an attribute.

use std::collections::{BTreeSet, HashMap};

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::{Cpu, Error, Topology};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

impl Topology {
    /// A machine from the text that `lstopo --of xml` prints. Nothing is ever pinned on it.
    /// Needs the feature `hwloc`.
    ///
    /// # Errors
    /// If the text is not such XML, is cut short, or describes no CPU.
    pub fn from_xml(xml: &str) -> std::result::Result<Self, Error> {
        let machine = Machine::read(xml).map_err(|why| {
            Error::InvalidTopology(format!("the text is not XML as `lstopo` writes it: {why}"))
        })?;
        Ok(Self::new(machine.cpus())?.imaginary())
    }
}

/// The objects that an element lies in, each known by its position in the text.
#[derive(Clone, Copy, Default)]
struct Ancestors {
    package: Option<u64>,
    l3: Option<u64>,
    l2: Option<u64>,
    core: Option<u64>,
    is_kind: bool,
}

#[derive(Default)]
struct Machine {
    /// `None` allows all.
    allowed: Option<Bitmap>,
    units: Vec<(usize, Ancestors)>,
    nodes: Vec<(usize, Bitmap)>,
    kinds: Vec<Kind>,
}

/// A kind of core, and what its rank can be told from.
struct Kind {
    cpus: Bitmap,
    forced_efficiency: Option<u64>,
    infos: HashMap<String, String>,
}

impl Machine {
    fn read(xml: &str) -> Result<Self> {
        let (mut machine, mut reader, mut open) = (Self::default(), Reader::from_str(xml), vec![]);
        reader.config_mut().expand_empty_elements = true;
        loop {
            match reader.read_event()? {
                Event::Start(element) => {
                    let above = open.last().copied().unwrap_or_default();
                    open.push(machine.add(&element, above, reader.buffer_position())?);
                }
                Event::End(_) => _ = open.pop(),
                Event::Eof if !open.is_empty() => return Err("it ends in the middle".into()),
                Event::Eof if machine.units.is_empty() => return Err("it has no PU".into()),
                Event::Eof => return Ok(machine),
                _ => {}
            }
        }
    }

    /// Notes what `element` says, and returns the ancestors of its children.
    fn add(&mut self, element: &BytesStart, mut above: Ancestors, at: u64) -> Result<Ancestors> {
        let attribute = |name| -> Result<Option<String>> {
            Ok(element.try_get_attribute(name)?.map(|found| found.value.into()))
        };
        let text = |name| -> Result<String> {
            attribute(name)?.ok_or(format!("the element before byte {at} has no {name}").into())
        };
        let os_index = || -> Result<usize> {
            let index = text("os_index")?;
            index.parse().map_err(|_| format!("{index:?} is no os_index").into())
        };
        match element.name().into_inner() {
            "object" => match (&*text("type")?, attribute("depth")?.as_deref()) {
                ("Machine", _) => {
                    self.allowed =
                        attribute("allowed_cpuset")?.as_deref().map(Bitmap::parse).transpose()?;
                }
                ("Package" | "Socket", _) => above.package = Some(at),
                ("L3Cache", _) | ("Cache", Some("3")) => above.l3 = Some(at),
                ("L2Cache", _) | ("Cache", Some("2")) => above.l2 = Some(at),
                ("Core", _) => above.core = Some(at),
                ("NUMANode", _) => self.nodes.push((os_index()?, Bitmap::parse(&text("cpuset")?)?)),
                ("PU", _) => self.units.push((os_index()?, above)),
                _ => {}
            },
            "cpukind" => {
                above.is_kind = true;
                self.kinds.push(Kind {
                    cpus: Bitmap::parse(&text("cpuset")?)?,
                    forced_efficiency: attribute("forced_efficiency")?.and_then(|n| n.parse().ok()),
                    infos: HashMap::new(),
                });
            }
            "info" => {
                if let Some(kind) = self.kinds.last_mut().filter(|_| above.is_kind) {
                    kind.infos.insert(text("name")?, text("value")?);
                }
            }
            _ => {}
        }
        Ok(above)
    }

    fn cpus(mut self) -> Vec<Cpu> {
        let is_allowed = |id| self.allowed.as_ref().is_none_or(|allowed| allowed.has(id));
        self.units.retain(|&(id, _)| is_allowed(id));
        // Memory that hangs higher in the tree serves more CPUs, and is further from each.
        self.nodes.sort_by_cached_key(|(_, cpus)| cpus.count());
        let ranks = rank(&self.kinds);
        let [mut packages, mut l3s, mut l2s, mut cores] = [(); 4].map(|()| Labels::default());
        let cpu = |(number, &(id, above)): (usize, &(usize, Ancestors))| {
            let node = self.nodes.iter().find(|(_, cpus)| cpus.has(id));
            let kind = self.kinds.iter().zip(&ranks).find(|(kind, _)| kind.cpus.has(id));
            Cpu::new(id)
                .with_core(cores.of(above.core).unwrap_or(number))
                .with_cache(l3s.of(above.l3).or(l2s.of(above.l2)).unwrap_or(0))
                .with_node(node.map_or(0, |&(node, _)| node))
                .with_package(packages.of(above.package).unwrap_or(0))
                .with_kind(kind.map_or(0, |(_, &rank)| rank))
        };
        self.units.iter().enumerate().map(cpu).collect()
    }
}

/// The rank of each kind, as hwloc has it: by the efficiency that the system gave, or else by type of
/// core and then by frequency. It is empty unless one of those tells all the kinds apart.
fn rank(kinds: &[Kind]) -> Vec<usize> {
    let of_all = |measure: &dyn Fn(&Kind) -> Option<u64>| -> Option<Vec<u64>> {
        kinds.iter().map(measure).collect()
    };
    let frequency = |name| of_all(&|kind| kind.infos.get(name)?.parse().ok());
    let types = of_all(&|kind| Some((kind.infos.get("CoreType")? == "IntelCore").into()));
    let frequencies = frequency("FrequencyBaseMHz").or_else(|| frequency("FrequencyMaxMHz"));
    let by = |measures: [Option<Vec<u64>>; 2]| {
        let score = |kind: usize| measures.each_ref().map(|all| all.as_ref().map(|all| all[kind]));
        let scores: BTreeSet<_> = (0..kinds.len()).map(score).collect();
        let rank = |kind| scores.range(..score(kind)).count();
        (scores.len() == kinds.len()).then(|| (0..kinds.len()).map(rank).collect())
    };
    by([of_all(&|kind| kind.forced_efficiency), None])
        .or_else(|| by([types, frequencies]))
        .unwrap_or_default()
}

/// Numbers the objects of one type from 0, in the order in which they are met.
#[derive(Default)]
struct Labels(HashMap<u64, usize>);

impl Labels {
    fn of(&mut self, object: Option<u64>) -> Option<usize> {
        let next = self.0.len();
        Some(*self.0.entry(object?).or_insert(next))
    }
}

/// A set of CPUs, written like `0x0000000f,,0xffffffff`. A leading `0xf...f` adds all higher ones.
struct Bitmap {
    /// The lowest first.
    words: Vec<u32>,
    is_endless: bool,
}

impl Bitmap {
    fn parse(text: &str) -> Result<Self> {
        let word = |word: &str| match word.trim_start_matches("0x") {
            "" => Ok(0),
            "f...f" => Ok(u32::MAX),
            digits => u32::from_str_radix(digits, 16).map_err(|_| format!("{text:?} is no cpuset")),
        };
        let words = text.rsplit(',').map(word).collect::<std::result::Result<_, _>>()?;
        Ok(Self { words, is_endless: text.starts_with("0xf...f") })
    }

    fn has(&self, id: usize) -> bool {
        self.words.get(id / 32).map_or(self.is_endless, |word| word >> (id % 32) & 1 == 1)
    }

    fn count(&self) -> u64 {
        self.words.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}
