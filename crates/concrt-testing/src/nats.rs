//! A real `nats-server` on loopback, and other programs that must not outlive a test.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;

use tempfile::TempDir;

/// A program that is killed when this is dropped.
#[derive(Debug)]
pub struct Running(pub Child);

impl Running {
    /// Sends it the signal with this name, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().is_ok_and(|it| it.success()));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Set this to 3, and each server that [`Server::start`] starts is a cluster.
const NODES: &str = "CONCRT_TEST_NATS_NODES";

/// A server with JetStream, which is one process or a cluster of them.
#[derive(Debug)]
pub struct Server {
    /// Each has its index as its name.
    pub nodes: Vec<Node>,
}

impl Server {
    /// Starts it with these further `arguments`.
    pub fn start(arguments: &[&str]) -> Self {
        let count = std::env::var(NODES).map_or(1, |count| count.parse().expect("it is a number"));
        Self::with_nodes(count, arguments)
    }

    /// Starts so many nodes. A cluster takes some seconds more to elect its leader.
    pub fn with_nodes(count: usize, arguments: &[&str]) -> Self {
        let routes = Vec::from_iter((0..count).map(|_| format!("nats://127.0.0.1:{}", own_port())));
        let node = |(index, route): (usize, &String)| {
            let mut role = vec![format!("--name={index}")];
            if count > 1 {
                role.extend(["--cluster_name=test".into(), format!("--cluster={route}")]);
                role.push(format!("--routes={}", routes.join(",")));
            }
            let store = tempfile::tempdir().expect("there is room for a store");
            Node { process: None, port: own_port().to_string(), role, store, log: mpsc::channel() }
        };
        let mut server = Self { nodes: routes.iter().enumerate().map(node).collect() };
        server.resume(arguments);
        server
    }

    /// That of its first node, from which a client learns of the others.
    pub fn address(&self) -> String {
        self.nodes[0].address()
    }

    /// Sends each node the signal with this name.
    pub fn signal(&self, name: &str) {
        self.nodes.iter().for_each(|node| node.signal(name));
    }

    /// Ends each node by the signal with this name, and waits for that.
    pub fn end(&mut self, signal: &str) {
        self.nodes.iter_mut().for_each(|node| node.end(signal));
    }

    /// Starts each node again.
    pub fn resume(&mut self, arguments: &[&str]) {
        self.nodes.iter_mut().for_each(|node| node.resume(arguments));
    }
}

/// A free port that stays free while its node is down. The system gives out only higher ones, and
/// this process takes each once.
fn own_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id() % 20 * 1000;
    let next = || 10_000 + ((start + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    let mut ports = std::iter::repeat_with(next).take(20_000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("a port is free")
}

/// One `nats-server`, with ports and a store of its own. A test that fails prints its log.
#[derive(Debug)]
pub struct Node {
    process: Option<Running>,
    port: String,
    /// The arguments that give its name and its place in the cluster.
    role: Vec<String>,
    store: TempDir,
    log: (mpsc::Sender<String>, mpsc::Receiver<String>),
}

impl Node {
    /// For a client to connect to.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// As [`Running::signal`].
    pub fn signal(&self, name: &str) {
        self.process.as_ref().expect("it is running").signal(name);
    }

    /// Ends it by the signal with this name, and waits for that.
    pub fn end(&mut self, signal: &str) {
        let mut process = self.process.take().expect("it is running");
        process.signal(signal);
        process.0.wait().expect("it is our child");
    }

    /// Starts it again, on the same port and store.
    pub fn resume(&mut self, arguments: &[&str]) {
        let mut command = Command::new("nats-server");
        command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &self.port, "--store_dir"]);
        command.arg(self.store.path()).args(&self.role).args(arguments).stderr(Stdio::piped());
        let mut process = Running(command.spawn().expect("`nats-server` is on the PATH"));
        let log = BufReader::new(process.0.stderr.take().expect("it is piped"));
        let kept = self.log.0.clone();
        let mut log =
            log.lines().map_while(Result::ok).inspect(move |it| _ = kept.send(it.clone()));
        assert!(log.any(|line| line.contains("Server is ready")), "the server has ended");
        std::thread::spawn(move || log.count());
        self.process = Some(process);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.log.1.try_iter().for_each(|line| eprintln!("{line}"));
        }
    }
}
