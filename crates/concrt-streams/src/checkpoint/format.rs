//! The bytes of a checkpoint. **This is a stored format**, which docs/checkpoints.md describes.
//!
//! ```text
//! magic │ version │ the data of each part │ index │ the index's length │ checksum
//!   8        4                                              8               4
//! ```
//!
//! Every later version must keep the magic, the version and the checksum where they are, so that
//! this one can tell a newer checkpoint from a damaged one.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use concrt_blocks::scheduler::BoxError;
use serde::{Deserialize, Serialize};

use super::error::{JobError, JobErrorKind, refuse};
use super::types::Type;
use crate::encoding::{Decoder, Encoder};

const MAGIC: &[u8; 8] = b"concrtcp";
const VERSION: u32 = 1;

/// A source, a state or an output, which has its own data in each checkpoint.
pub(super) trait Part: Send + Sync {
    fn label(&self) -> &Label;

    /// Writes the data. This is called only while no item is in the pipeline.
    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError>;
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Source,
    State,
    Output,
}

/// What a part is. It prints as its role and its name, which together identify it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) role: Role,
    pub(super) name: String,
    /// Which form the data has.
    kind: String,
    /// The lengths of time that shape the data, in nanoseconds.
    spans: Vec<u64>,
    /// The user's types in the data.
    types: Vec<Type>,
}

impl Label {
    pub(super) fn new(role: Role, name: impl Into<String>, kind: &str, types: &[Type]) -> Self {
        Self { role, name: name.into(), kind: kind.into(), spans: Vec::new(), types: types.into() }
    }

    pub(super) fn with_spans(self, spans: &[u64]) -> Self {
        Self { spans: spans.into(), ..self }
    }

    pub(super) fn is_same_part(&self, other: &Self) -> bool {
        self.role == other.role && self.name == other.name
    }

    /// Returns a text such as `sessions(60s) of text, u64`.
    fn definition(&self) -> String {
        let spans = self.spans.iter().map(|&span| format!("{:?}", Duration::from_nanos(span)));
        let spans = list(spans).map(|spans| format!("({spans})")).unwrap_or_default();
        let types = list(&self.types).map(|types| format!(" of {types}")).unwrap_or_default();
        format!("`{}{spans}{types}`", self.kind)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Source => "source",
            Role::State => "state",
            Role::Output => "output",
        };
        write!(f, "the {role} {:?}", self.name)
    }
}

fn list(items: impl IntoIterator<Item: fmt::Display>) -> Option<String> {
    items.into_iter().map(|item| item.to_string()).reduce(|list, item| list + ", " + &item)
}

#[derive(Serialize, Deserialize)]
struct Index {
    finished: bool,
    /// Each part with the length of its data.
    parts: Vec<(Label, u64)>,
}

/// Returns a checkpoint of `parts`, which will have about `expected` bytes.
pub(super) fn write(
    parts: &[Arc<dyn Part>],
    finished: bool,
    expected: usize,
) -> Result<Vec<u8>, JobError> {
    let mut bytes = Vec::with_capacity(expected + expected / 8);
    bytes.extend(MAGIC.iter().chain(&VERSION.to_le_bytes()));
    let mut index = Index { finished, parts: Vec::new() };
    for part in parts {
        let (label, start) = (part.label(), bytes.len());
        let failure = JobError::around(JobErrorKind::Failed, format!("cannot save {label}"));
        part.save(&mut Encoder(&mut bytes)).map_err(failure)?;
        index.parts.push((label.clone(), (bytes.len() - start) as u64));
    }
    let start = bytes.len();
    Encoder(&mut bytes).put(&index).expect("an index is plain data");
    bytes.extend(((bytes.len() - start) as u64).to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

/// A checkpoint that has been read, and found whole.
pub(super) struct Checkpoint {
    bytes: Vec<u8>,
    pub(super) is_finished: bool,
    parts: Vec<(Label, Range<usize>)>,
}

impl Checkpoint {
    /// Nothing in `bytes` is believed before the checksum has been compared.
    pub(super) fn read(bytes: Vec<u8>) -> Result<Self, JobError> {
        let damaged = |how| JobError::new(JobErrorKind::Damaged, format!("it is damaged: {how}"));
        let (checked, _) = bytes
            .split_last_chunk()
            .filter(|(checked, checksum)| crc32fast::hash(checked).to_le_bytes() == **checksum)
            .ok_or_else(|| damaged("its checksum is wrong"))?;
        let (version, body) = checked
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or_else(|| damaged("it does not begin as a checkpoint does"))?;
        let version = u32::from_le_bytes(*version);
        if version > VERSION {
            let cause = format!(
                "it has format {version}, and this version of concrt reads formats up to {VERSION}"
            );
            return refuse(JobErrorKind::NewerFormat, cause);
        }
        let indexed = Self::read_index(body, checked.len() - body.len());
        Ok(Self { bytes, ..indexed.ok_or_else(|| damaged("its index cannot be read"))? })
    }

    /// Returns all but the bytes of the checkpoint whose `body` begins at the offset `start`.
    fn read_index(body: &[u8], mut start: usize) -> Option<Self> {
        let (rest, length) = body.split_last_chunk()?;
        let data_length = rest.len().checked_sub(u64::from_le_bytes(*length).try_into().ok()?)?;
        let Index { finished, parts } = Decoder::new(&rest[data_length..]).take().ok()?;
        let data_end = start + data_length;
        let parts = parts.into_iter().map(|(label, length)| {
            let end = start.checked_add(length.try_into().ok()?).filter(|&end| end <= data_end)?;
            Some((label, std::mem::replace(&mut start, end)..end))
        });
        Some(Self {
            bytes: Vec::new(),
            is_finished: finished,
            parts: parts.collect::<Option<_>>()?,
        })
    }

    /// Returns the data of the part with this `label`. Only an output may be new, and only to a job
    /// that has not finished.
    pub(super) fn data(&self, label: &Label) -> Result<Option<&[u8]>, JobError> {
        match self.parts.iter().find(|(saved, _)| saved.is_same_part(label)) {
            Some((saved, range)) if label == saved => Ok(Some(&self.bytes[range.clone()])),
            Some((saved, _)) => {
                let [was, is] = [saved, label].map(Label::definition);
                changed(format!("{label} was saved as {was}, and is now {is}"))
            }
            None if label.role == Role::Output && !self.is_finished => Ok(None),
            None => {
                let labels = self.parts.iter().map(|(saved, _)| saved);
                let others = list(labels.filter(|saved| saved.role == label.role));
                let others = others.as_deref().unwrap_or("none");
                changed(format!("{label} is not in the checkpoint, which has {others}"))
            }
        }
    }

    /// Checks that nothing in the checkpoint is left over by `parts`.
    pub(super) fn check_all_used(&self, parts: &[Arc<dyn Part>]) -> Result<(), JobError> {
        let is_used = |saved| parts.iter().any(|part| part.label().is_same_part(saved));
        match self.parts.iter().find(|(saved, _)| !is_used(saved)) {
            Some((saved, _)) => {
                changed(format!("{saved} is in the checkpoint, but not in the job"))
            }
            None => Ok(()),
        }
    }
}

fn changed<T>(how: String) -> Result<T, JobError> {
    refuse(JobErrorKind::ProgramChanged, how)
}

/// Has `read` decode the `data` of the part with this `label`. The checksum was right, so a failure
/// means that a type has changed.
pub(super) fn decode<T>(
    label: &Label,
    data: &[u8],
    read: impl FnOnce(&mut Decoder<'_>) -> Result<T, BoxError>,
) -> Result<T, JobError> {
    let message = format!(
        "{label} does not fit what was saved, and may only gain fields that have a default"
    );
    read(&mut Decoder::new(data)).map_err(JobError::around(JobErrorKind::ProgramChanged, message))
}
