//! Puts together what the residents of a stuck world have to say.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::waits::Note;
use crate::activity::Activity;

/// The most lines that a report gives to waits outside agents and blocks.
const MOST_LINES: usize = 20;

/// Gives the findings of the stall report on agents and blocks. Some come with what they wait for.
pub type Explain = fn(Vec<(Arc<dyn Activity>, Option<String>)>) -> Vec<String>;

/// What the residents of a world have said.
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "it is exported only to the other layers")]
pub struct Report {
    findings: Vec<String>,
    parties: Vec<Arc<dyn Activity>>,
    explain: Option<Explain>,
    /// Each with whether it is the body's.
    pub(super) waits: Vec<(bool, Note)>,
}

impl Report {
    pub(crate) fn say(&mut self, finding: String) {
        self.findings.push(finding);
    }

    /// Has `explain` speak of `party`, together with all the others.
    pub fn add_party(&mut self, party: Arc<dyn Activity>, explain: Explain) {
        self.parties.push(party);
        self.explain = Some(explain);
    }

    /// What the body waits for comes first.
    pub(crate) fn into_findings(self) -> Vec<String> {
        let address = |party: &Arc<dyn Activity>| Arc::as_ptr(party).addr();
        let mut of_parties: HashMap<_, _> =
            self.parties.iter().map(|party| (address(party), None)).collect();
        let (mut of_body, mut of_tasks) = ("is running".into(), BTreeMap::<_, usize>::new());
        for (is_body, Note { party, what }) in self.waits {
            match party.and_then(|party| of_parties.get_mut(&party)) {
                _ if is_body => of_body = format!("waits {what}"),
                Some(of_party) => *of_party = Some(what),
                None => *of_tasks.entry(what).or_default() += 1,
            }
        }
        let of_tasks = of_tasks.into_iter().take(MOST_LINES).map(|(what, count)| match count {
            1 => format!("a task waits {what}"),
            _ => format!("{count} tasks wait {what}"),
        });
        let with_wait = |party| (of_parties.remove(&address(&party)).flatten(), party);
        let parties = self.parties.into_iter().map(with_wait).map(|(wait, party)| (party, wait));
        let of_parties = self.explain.map(|explain| explain(parties.collect())).unwrap_or_default();
        let of_body = std::iter::once(format!("the body {of_body}"));
        of_body.chain(self.findings).chain(of_tasks).chain(of_parties).collect()
    }
}
