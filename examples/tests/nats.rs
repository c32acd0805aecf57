//! `nats_workers` against a real server on loopback.

mod support;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use support::example;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn on_nats_every_job_is_done_though_a_worker_is_killed() {
    const JOBS: u64 = 300;
    let (_watchdog, store) = (concrt_testing::watchdog(), tempfile::tempdir().unwrap());
    let mut server = Command::new("nats-server");
    server
        .args(["--jetstream", "--addr", "127.0.0.1", "--port", "-1", "--store_dir"])
        .arg(store.path());
    let mut server =
        Running(server.stderr(Stdio::piped()).spawn().expect("nats-server is installed"));
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address =
        log.find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned())).unwrap();
    log.find(|line| line.contains("Server is ready")).unwrap();

    let program = |role: &[&str]| {
        example("nats_workers")
            .args(["--server", &address])
            .args(role)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    assert!(program(&["produce", &JOBS.to_string()]).wait().unwrap().success());
    let (sender, results) = mpsc::channel();
    let worker = || {
        let (mut child, sender) = (program(&["work"]), sender.clone());
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Running(child)
    };

    // The first works alone, so it is sure to die holding jobs that it has taken and not done.
    let mut left: BTreeSet<String> =
        (1..=JOBS).map(|n| format!("{n} squared is {}", n * n)).collect();
    let doomed = worker();
    results.iter().take(10).for_each(|line| _ = left.remove(&line));
    let _others = [worker(), worker()];
    drop(doomed);
    while !left.is_empty() {
        left.remove(&results.recv().unwrap());
    }
}
