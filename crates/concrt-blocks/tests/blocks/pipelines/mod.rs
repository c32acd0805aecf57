//! What each of a pipeline's stages promises beyond its results. The results themselves are
//! compared with those of iterators in `properties/pipelines.rs`.

mod adaptive;
mod as_a_block;
mod async_ends;
mod auto_width;
mod batch_stages;
mod blocking_stages;
mod budgets;
mod custom_stages;
mod default_capacity;
mod discards;
mod early_stop;
mod expand;
mod flushes;
mod folds;
mod forks;
mod hooks;
mod interleave;
mod keyed_processing;
mod keyed_stages;
mod lines;
mod merge_and_zip;
mod parallel_stages;
mod rate_limits;
mod run_outcome;
mod running;
mod shared_queues;
mod stage_options;
mod targets;

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use concrt_blocks::scheduler::{Context, sim};
use concrt_blocks::*;

/// Runs `test` in virtual time, on two workers, under several schedules.
fn simulated(test: impl Fn()) {
    sim::check(20, || {
        let _setup = concrt_testing::setup(2);
        test();
    });
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn sleep(milliseconds: u64) {
    Context::sleep(ms(milliseconds)).unwrap();
}

/// A function that sleeps for `milliseconds`, and returns its argument.
fn taking<T>(milliseconds: u64) -> impl Fn(T) -> T + Copy + Send + Sync {
    move |message| {
        sleep(milliseconds);
        message
    }
}

/// Returns a function that returns the virtual milliseconds since this call.
fn stopwatch() -> impl Fn() -> u64 + Copy + Send + Sync {
    let began = Context::now();
    move || (Context::now() - began).as_millis() as u64
}

/// A source that produces each of `times` that many milliseconds from now, and ends at `end`.
fn at_times<'env>(times: impl IntoIterator<Item = u64>, end: u64) -> Pipeline<'env, u64> {
    let now = stopwatch();
    let times = Vec::from_iter(times);
    let timed = times.into_iter().map(Some).chain([None]).map_while(move |time| {
        sleep(time.unwrap_or(end).saturating_sub(now()));
        time
    });
    Pipeline::new(timed)
}

/// Runs `pipeline` into a consumer that takes `busy` milliseconds for each result, and returns the
/// results with their times of arrival.
fn timed<T: Send + 'static>(pipeline: Pipeline<'_, T>, busy: u64) -> Vec<(u64, T)> {
    let now = stopwatch();
    let mut results = Vec::new();
    let outcome = pipeline.for_each(|result| {
        results.push((now(), result));
        sleep(busy);
    });
    outcome.unwrap();
    results
}

/// Panics without printing a message.
fn planted<T>() -> T {
    resume_unwind(Box::new("planted"))
}

/// The messages that a [`writer`] has received, and whether it has committed them.
type Written<T> = Arc<Mutex<(Vec<T>, bool)>>;

/// A target that takes a millisecond for each message.
fn writer<T: Send + 'static>(name: &str) -> (Call<T>, Written<T>) {
    let written = Written::default();
    let write = |written: &mut Written<T>, message| {
        sleep(1);
        written.lock().unwrap().0.push(message);
        Ok(())
    };
    let commit = |written: Written<T>| {
        sleep(1);
        written.lock().unwrap().1 = true;
        Ok(())
    };
    (BlockBuilder::new().name(name).capacity(4).call_with(written.clone(), write, commit), written)
}

/// Sends numbers, letting each travel as far as it can, and returns how many `target` accepts.
fn sends_until_full(target: &impl Target<In = i32>) -> usize {
    let is_accepted = |&n: &i32| {
        sim::settle();
        target.try_send(n).is_ok()
    };
    (0..).take_while(is_accepted).count()
}
