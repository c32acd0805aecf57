//! A cluster of three servers whose nodes are paused and killed. Each test waits out several leader
//! elections, so only `cargo xtask nats` runs them.

use std::sync::atomic::Ordering::Relaxed;

use concrt_testing::Patiently;

use super::*;

/// A cluster with the work queue `jobs`, its consumer `workers`, and the stream `results`.
fn start_cluster(results: stream::Config) -> (Watchdog, Server, Connection) {
    let watchdog = watchdog();
    let cluster = Server::with_nodes(3, &[]);
    let nats = Connection::to(&cluster);
    let name = "jobs".into();
    let retention = stream::RetentionPolicy::WorkQueue;
    nats.add_stream(stream::Config { name, retention, ..Default::default() });
    nats.add_stream(stream::Config { name: "results".into(), ..results });
    nats.add_consumer("jobs", "workers", ack_wait(Duration::from_secs(3)));
    (watchdog, cluster, nats)
}

/// The node that leads `results`, and the two others.
fn leader_and_followers(nats: &Connection) -> (usize, [usize; 2]) {
    let info = nats.api("STREAM.INFO.results", json!({}));
    let leader = info["cluster"]["leader"].as_str().unwrap().parse().unwrap();
    (leader, [(leader + 1) % 3, (leader + 2) % 3])
}

/// Connects to `node`. The client is given the other addresses too, since it forgets those that it
/// has only discovered when their nodes leave the cluster.
fn connect(cluster: &Server, node: usize) -> Connection {
    let addresses = [0, 1, 2].map(|step| cluster.nodes[(node + step) % 3].address());
    Connection::new(&addresses[..], ConnectOptions::new().retain_servers_order())
}

/// Starts to publish ten results through `nats`, and returns once the client has sent each four
/// times.
fn send_ten_in_vain(nats: &Connection, sink: Call<Envelope<String>>) -> Call<Envelope<String>> {
    let sent = || nats.jetstream.client().statistics().out_messages.load(Relaxed);
    let before = sent();
    concrt_testing::send_all(&sink, (0..10).map(|n| Envelope::new(n.to_string())));
    sink.close();
    eventually(|| sent() > before + 40 || sink.stats().pending == 0);
    sink
}

#[test]
#[ignore = "`cargo xtask nats` runs it"]
fn a_full_stream_fails_the_run_and_the_jobs_stay() {
    for retention in [stream::RetentionPolicy::Limits, stream::RetentionPolicy::WorkQueue] {
        let discard = stream::DiscardPolicy::New;
        let (_watchdog, _cluster, nats) = start_cluster(stream::Config {
            retention,
            discard,
            max_messages: 5,
            ..Default::default()
        });
        nats.queue(0..20);
        let jobs = nats.jobs().pipeline(64, |message| Ok(message.payload.clone())).take(20);
        assert_says(
            jobs.send_to(&nats.publisher("results").sink(64)),
            &["maximum messages exceeded"],
        );
        assert!(nats.left() + nats.count("results") >= 20);
    }
}

#[test]
#[ignore = "`cargo xtask nats` runs it"]
fn a_lost_quorum_is_waited_out() {
    let (_watchdog, cluster, nats) = start_cluster(Default::default());
    let (leader, followers) = leader_and_followers(&nats);
    let own = connect(&cluster, leader);
    let sink = own.publisher("results").sink(16);
    for &node in &followers {
        cluster.nodes[node].signal("STOP");
    }
    let sink = send_ten_in_vain(&own, sink);
    for &node in &followers {
        cluster.nodes[node].signal("CONT");
    }
    sink.wait_async().patiently().unwrap();
    assert_eq!(nats.count("results"), 10);
}

#[test]
#[ignore = "`cargo xtask nats` runs it"]
fn what_only_a_lost_leader_had_is_stored_by_the_next() {
    let (_watchdog, mut cluster, nats) = start_cluster(Default::default());
    let (leader, followers) = leader_and_followers(&nats);
    let own = connect(&cluster, leader);
    let sink = own.publisher("results").sink(16);
    for &node in &followers {
        cluster.nodes[node].end("KILL");
    }
    let sink = send_ten_in_vain(&own, sink);
    cluster.nodes[leader].end("KILL");
    for &node in &followers {
        cluster.nodes[node].resume(&[]);
    }
    sink.wait_async().patiently().unwrap();
    // The first client may know only the node that stays dead.
    assert_eq!(own.count("results"), 10);
}

#[test]
#[ignore = "`cargo xtask nats` runs it"]
fn a_worker_and_a_publisher_leave_a_node_that_has_gone_silent() {
    let (_watchdog, cluster, _) = start_cluster(Default::default());
    let producer = connect(&cluster, 0);
    let worker = connect(&cluster, 0);
    let queue = producer.publisher("jobs");
    let jobs = worker.jobs().pipeline(8, number).start();
    cluster.nodes[0].signal("STOP");
    producer.publish(&queue, "7".into()).unwrap();
    assert_eq!(*jobs.receive_async().patiently().unwrap().value(), 7);
}

/// Stops a worker even if the test fails, so that the test ends and prints the servers' logs.
struct SetOnDrop<'a>(&'a Event);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set();
    }
}

/// Ends each node in turn with `signal` and restarts it, while a worker does 4,000 jobs.
fn restart_each_node_in_turn(signal: &str) {
    const JOBS: u64 = 4000;
    let (_watchdog, mut cluster, nats) =
        start_cluster(stream::Config { duplicate_window: NEVER, ..Default::default() });
    let own = Connection::to(&cluster);
    let queue = nats.publisher("jobs").sink(64);
    let jobs = own.jobs().pipeline(64, |message| Ok(message.payload.clone()));
    let stop = Event::new();
    let sink = own.publisher("results").sink(64);
    std::thread::scope(|threads| {
        let worker = threads.spawn(|| jobs.until(&stop).send_to(&sink));
        let stopper = SetOnDrop(&stop);
        let numbers = Pipeline::new(0..JOBS).throttle(200, Duration::from_secs(1));
        let producer =
            threads.spawn(|| numbers.map(|n| Envelope::new(n.to_string())).send_to(&queue));
        let results = |count| {
            eventually(|| {
                std::thread::sleep(Duration::from_millis(50));
                worker.is_finished() || nats.count("results") >= count
            });
        };
        for (node, quarters) in cluster.nodes.iter_mut().zip(1..) {
            results(JOBS * quarters / 4);
            node.end(signal);
            node.resume(&[]);
        }
        producer.join().unwrap().unwrap();
        results(JOBS);
        drop(stopper);
        worker.join().unwrap().unwrap();
    });
    let stored = nats.texts("results").into_iter().map(|text| text.parse::<u64>().unwrap());
    assert!(sorted(stored).into_iter().eq(0..JOBS));
}

#[test]
#[ignore = "`cargo xtask nats` runs it"]
fn each_result_is_stored_once_through_a_rolling_restart() {
    restart_each_node_in_turn("TERM");
}

#[test]
#[ignore = "`cargo xtask nats` runs it"]
fn each_result_is_stored_once_though_each_node_is_killed() {
    restart_each_node_in_turn("KILL");
}
