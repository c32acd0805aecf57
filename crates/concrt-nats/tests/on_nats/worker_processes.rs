//! Workers in separate processes, which are killed and paused while the server restarts.
//!
//! Each worker is this test program, started again. `NATS_JOBS` sets the number of jobs.

use std::process::{Command, Stdio};

use concrt_testing::nats::Running;
use concrt_testing::{peak_kilobytes, test_name};

use super::*;

const SERVER: &str = "CONCRT_TEST_NATS_SERVER";
const WAIT: Duration = Duration::from_secs(2);

/// Acts as a worker until standard input closes, and then stops cleanly.
fn work(address: &str) {
    let nats = Connection::new(address, ConnectOptions::new());
    let stop = Event::new();
    let signal = stop.clone();
    std::thread::spawn(move || {
        std::io::stdin().lines().count();
        signal.set();
    });
    (nats.jobs().pipeline(256, number).until(&stop))
        .par_map(2, |job| job.map(|n| (u64::from(n) * 3).to_string()))
        .send_to(&nats.publisher("results").sink(256))
        .unwrap();
}

fn worker(server: &Server) -> Running {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &test_name(), "--nocapture"]).env(SERVER, server.address());
    Running(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
}

/// Stops `worker`, and returns its peak of resident memory in KiB.
fn finish(mut worker: Running) -> Option<usize> {
    let peak = peak_kilobytes(worker.0.id());
    drop(worker.0.stdin.take());
    assert!(worker.0.wait().unwrap().success());
    peak
}

#[test]
fn every_result_is_stored_once_through_a_kill_a_restart_and_a_pause() {
    if let Ok(address) = std::env::var(SERVER) {
        work(&address);
        return;
    }
    let _watchdog = watchdog();
    let mut server = Server::start(&[]);
    // After a kill, three nodes of 2.10 on two cores take over a minute to recover 100,000 jobs.
    let usual: u64 = if server.nodes.len() == 1 { 100_000 } else { 30_000 };
    let jobs = std::env::var("NATS_JOBS").map_or(usual, |jobs| jobs.parse().unwrap());
    let nats = Connection::to(&server);
    let name = "jobs".into();
    let retention = stream::RetentionPolicy::WorkQueue;
    nats.add_stream(stream::Config { name, retention, ..Default::default() });
    let name = "results".into();
    let duplicate_window = NEVER;
    nats.add_stream(stream::Config { name, duplicate_window, ..Default::default() });
    nats.add_consumer("jobs", "workers", ack_wait(WAIT));
    let until = |holds: &dyn Fn() -> bool| {
        eventually(|| {
            std::thread::sleep(Duration::from_millis(20));
            holds()
        });
    };
    let results = |count| until(&|| nats.count("results") >= count);

    // A first run on a tenth of the backlog gives the baseline for memory.
    let short = jobs / 10;
    let all = jobs + jobs / 10;
    nats.queue(0..short);
    let alone = worker(&server);
    results(short);
    let baseline = finish(alone);

    nats.queue(short..all);
    let [killed, paused, steady] = [(); 3].map(|()| worker(&server));
    results(short + jobs / 5);
    drop(killed);
    let replacement = worker(&server);
    for (signal, fifths) in [("TERM", 2), ("KILL", 3)] {
        results(short + jobs * fifths / 5);
        server.end(signal);
        server.resume(&[]);
        until(&|| nats.tokio.block_on(nats.jetstream.get_stream("results")).is_ok());
    }
    results(short + jobs * 4 / 5);
    // The other workers can finish only once the paused worker's jobs have outlasted their
    // `ack_wait`.
    paused.signal("STOP");
    // A consumer that has no leader yet may say that nothing is left.
    results(all);
    until(&|| nats.left() == 0);
    paused.signal("CONT");
    let peaks = [paused, steady, replacement].map(finish);

    let repeats = nats.info().delivered.consumer_sequence.saturating_sub(all);
    println!("{repeats} deliveries were repeats; {baseline:?} KiB, and then {peaks:?}");
    assert_eq!(nats.count("results"), all);
    nats.add_consumer("results", "check", ack_wait(NEVER));
    let mut stored = Vec::new();
    let results = nats.try_open("results", "check").unwrap().pipeline(1000, number);
    results
        .take(all as usize)
        .for_each(|result| result.map(|n| stored.push(u64::from(n))).ack())
        .unwrap();
    assert!(sorted(stored).into_iter().eq((0..all).map(|n| n * 3)));
    assert!(peaks.into_iter().all(|peak| peak <= baseline.map(|baseline| baseline + 4096)));
}
