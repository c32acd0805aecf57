//! What a hook learns of its run, and when.

use std::pin::Pin;

use concrt_blocks::scheduler::{ErrorKind, Result};

use super::*;

#[derive(Default)]
struct Diary(Mutex<Vec<String>>);

impl Diary {
    fn note(&self, entry: impl Into<String>) {
        self.0.lock().unwrap().push(entry.into());
    }
}

impl RunHook for Diary {
    fn prepare(&self, stages: &[StageOutline]) -> Result<()> {
        let show =
            |stage: &StageOutline| stage.kind.clone() + &"*".repeat(stage.hooks::<Self>().count());
        self.note(Vec::from_iter(stages.iter().map(show)).join(" "));
        let is_unwanted = stages.iter().any(|stage| stage.name == "unwanted");
        if is_unwanted { Err(ErrorKind::InvalidState.into()) } else { Ok(()) }
    }

    fn begin(&self, _: Network) {
        self.note("begin");
    }

    fn end(&self, outcome: Result<()>) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> {
        self.note(format!("{:?}", outcome.map_err(|error| error.kind())));
        Box::pin(async { Ok(()) })
    }
}

/// Returns what a hook notes when `run` runs its pipeline of one item.
fn diary(run: impl FnOnce(Pipeline<'static, ()>)) -> Vec<String> {
    let diary = Arc::new(Diary::default());
    let noting = diary.clone();
    run(Pipeline::new([()]).hook(diary.clone()).inspect(move |()| noting.note("item")));
    diary.0.lock().unwrap().clone()
}

#[test]
fn a_hook_sees_all_stages_before_the_first_item_and_the_outcome_after_the_last() {
    simulated(|| {
        let adaptive = diary(|items| items.adaptive().for_each(drop).unwrap());
        assert_eq!(adaptive, ["source* inspect for_each", "begin", "item", "Ok(())"]);
        let started = diary(|items| assert_eq!(items.start().into_iter().count(), 1));
        assert_eq!(started, ["source* inspect start", "begin", "item", "Ok(())"]);
    });
}

#[test]
fn a_hook_learns_of_each_way_in_which_a_run_fails() {
    simulated(|| {
        let refused = diary(|items| drop(items.name("unwanted").for_each(drop)));
        assert_eq!(refused[1..], ["Err(InvalidState)"]);
        let last_step = async { Err(ErrorKind::Failed.into()) };
        assert_eq!(diary(|items| drop(items.finally(last_step).for_each(drop)))[3], "Err(Failed)");
        let panicked = diary(|items| {
            let run = std::panic::AssertUnwindSafe(|| items.for_each(|()| planted()));
            std::panic::catch_unwind(run).unwrap_err();
        });
        assert_eq!(panicked[3], "Err(Panicked)");
    });
}
