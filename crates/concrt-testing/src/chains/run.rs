//! Runs a scenario, and checks all that came of it.

use concrt::Error;

use super::build::Builder;
use super::expect::{Asides, Flow};
use super::{End, Kind, Scenario};
use crate::{Patiently, eventually, read_all, setup};

const CONSUMER: &str = "the consumer";

impl Scenario {
    /// Panics unless the pipeline does what the iterators do, and then leaves nothing behind.
    pub fn check(&self) {
        let (_setup, builder, mut asides) =
            (setup(self.workers), Builder::default(), Asides::new());
        let mut expected = self.chain.expect("s", &mut asides);
        if let End::Refuse(count) = self.end
            && expected.values.len() > count
        {
            expected.values.truncate(count);
            expected.failure = Some(CONSUMER.into());
        }

        let (values, failure) = self.run(&builder);
        let culprit = failure.as_ref().map(|failure| match failure.origin() {
            Some(origin) if origin.starts_with("for_each") => CONSUMER,
            origin => origin.unwrap_or_default(),
        });
        let is_exact = values == expected.values && culprit == expected.failure.as_deref();
        let is_overtaken = expected.values.starts_with(&values)
            && culprit.is_some_and(|culprit| expected.overtaking.contains(culprit));
        assert!(
            is_exact || is_overtaken || expected.is_unknown,
            "it gave {values:?} and {failure:?}, not {expected:?}"
        );

        let may_end_early = |kind: &Kind| {
            matches!(kind, Kind::Take(_) | Kind::TakeWhile(_) | Kind::Zip(_) | Kind::Block(_))
        };
        let is_whole =
            failure.is_none() && !self.chain.steps.iter().any(|step| may_end_early(&step.kind));
        for (name, seen) in builder.seen.lock().unwrap().iter() {
            assert!(
                seen.has_finished.is_none_or(|has| has == failure.is_none()),
                "{name}: {seen:?}"
            );
            if let Some(Flow { values, is_unknown: false, .. }) = asides.get(name) {
                assert!(values.starts_with(&seen.values), "{name} got {seen:?}, not {values:?}");
                assert!(!is_whole || seen.values.len() == values.len(), "{name} got only {seen:?}");
            }
        }

        for network in std::mem::take(&mut *builder.networks.lock().unwrap()) {
            _ = network.wait_async().patiently();
            // Only a source keeps what nobody wanted.
            let is_empty = |stats: &concrt::blocks::BlockStats| {
                stats.pending == 0 && (stats.held == 0 || stats.name.starts_with("buffer"))
            };
            eventually(|| network.stats().iter().all(is_empty));
        }
        eventually(|| builder.tracker.alive() == 0);
    }

    fn run(&self, builder: &Builder) -> (Vec<u64>, Option<Error>) {
        let (line, mut values) = (builder.chain(&self.chain, "s"), Vec::new());
        let failure = match self.end {
            End::ForEach => line.for_each(|message| values.push(message.value)).err(),
            End::Refuse(count) => {
                let outcome = line.try_for_each(|message| {
                    (values.len() < count)
                        .then(|| values.push(message.value))
                        .ok_or("enough".into())
                });
                outcome.err()
            }
            End::Start => {
                let (messages, failure) = read_all(&line.start());
                values.extend(messages.iter().map(|message| message.value));
                failure
            }
            End::SendTo => {
                let outcome = line.send_to(&builder.target(CONSUMER, self.workers));
                values.clone_from(&builder.seen.lock().unwrap()[CONSUMER].values);
                outcome.err()
            }
        };
        (values, failure)
    }
}
