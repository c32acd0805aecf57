//! A real `nats-server` on loopback, and other programs that must not outlive a test.

use std::io::{self, BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// A program that is killed when this is dropped.
#[derive(Debug)]
pub struct Running(pub Child);

impl Running {
    /// Sends the program the signal with this name, such as `STOP`.
    pub fn signal(&self, name: &str) {
        crate::signal(&self.0, name);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The environment variable that sets how many nodes [`Server::start`] starts.
const NODES: &str = "CONCRT_TEST_NATS_NODES";

/// How long a new cluster may take to elect its leader.
const FORMING_LIMIT: Duration = Duration::from_secs(15);

/// A server with JetStream, which is one process or a cluster of them.
#[derive(Debug)]
pub struct Server {
    /// The server's processes, each named by its index.
    pub nodes: Vec<Node>,
}

impl Server {
    /// Starts a server with these extra command-line `arguments`.
    pub fn start(arguments: &[&str]) -> Self {
        let count = std::env::var(NODES).map_or(1, |count| count.parse().expect("it is a number"));
        Self::with_nodes(count, arguments)
    }

    /// Starts a server of `count` nodes, and waits until a cluster has formed.
    ///
    /// In about one new cluster of a hundred, nats-server 2.10 has a node that never hears of the
    /// leader, even with no client. Such a cluster is replaced.
    pub fn with_nodes(count: usize, arguments: &[&str]) -> Self {
        let mut attempts = std::iter::repeat_with(|| Self::launch(count, arguments)).take(3);
        attempts.find(|server| count == 1 || server.has_formed()).expect("a cluster forms")
    }

    /// Waits until every node knows the cluster's leader. Returns `false` if that takes too long.
    fn has_formed(&self) -> bool {
        let deadline = Instant::now() + FORMING_LIMIT;
        while !self.nodes.iter().all(|node| node.has_logged("metadata leader")) {
            if Instant::now() > deadline {
                return false;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        true
    }

    fn launch(count: usize, arguments: &[&str]) -> Self {
        let routes: Vec<_> =
            (0..count).map(|_| format!("nats://127.0.0.1:{}", own_port())).collect();
        let node = |(index, route): (usize, &String)| {
            let mut role = vec![format!("--name={index}")];
            if count > 1 {
                role.extend(["--cluster_name=test".into(), format!("--cluster={route}")]);
                role.push(format!("--routes={}", routes.join(",")));
            }
            let store = tempfile::tempdir().expect("there is room for a store");
            Node { process: None, port: own_port().to_string(), role, store, log: Arc::default() }
        };
        let mut server = Self { nodes: routes.iter().enumerate().map(node).collect() };
        server.resume(arguments);
        server
    }

    /// The address of the first node, from which a client discovers the others.
    pub fn address(&self) -> String {
        self.nodes[0].address()
    }

    /// Sends each node the signal with this name.
    pub fn signal(&self, name: &str) {
        for node in &self.nodes {
            node.signal(name);
        }
    }

    /// Calls [`Node::end`] on each node.
    pub fn end(&mut self, signal: &str) {
        for node in &mut self.nodes {
            node.end(signal);
        }
    }

    /// Starts each node again.
    pub fn resume(&mut self, arguments: &[&str]) {
        for node in &mut self.nodes {
            node.resume(arguments);
        }
    }
}

/// Returns a free port that stays free while its node is down. The ports are below the system's
/// ephemeral range, and this process uses each only once.
fn own_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id() % 20 * 1000;
    let next = || 10_000 + ((start + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    let mut ports = std::iter::repeat_with(next).take(20_000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("a port is free")
}

/// A `nats-server` process, with its own ports and store. Its log is printed if the test fails.
#[derive(Debug)]
pub struct Node {
    process: Option<Running>,
    port: String,
    /// The arguments that set the node's name and its routes in the cluster.
    role: Vec<String>,
    store: TempDir,
    log: Arc<Mutex<Vec<String>>>,
}

impl Node {
    /// The address that a client connects to.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Sends the node the signal with this name.
    pub fn signal(&self, name: &str) {
        self.process.as_ref().expect("it is running").signal(name);
    }

    /// Sends the node the signal with this name, and waits until it has exited. After `KILL` it
    /// also removes the store's message indexes, so that no node restarts on a stale one.
    pub fn end(&mut self, signal: &str) {
        let mut process = self.process.take().expect("it is running");
        process.signal(signal);
        process.0.wait().expect("it is our child");
        if signal == "KILL" {
            remove_index_files(self.store.path()).expect("the store is ours");
        }
    }

    fn has_logged(&self, text: &str) -> bool {
        self.log.lock().unwrap().iter().any(|line| line.contains(text))
    }

    /// Starts the node again, on the same port and store.
    pub fn resume(&mut self, arguments: &[&str]) {
        let mut command = Command::new("nats-server");
        command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &self.port, "--store_dir"]);
        command.arg(self.store.path()).args(&self.role).args(arguments).stderr(Stdio::piped());
        let mut process = Running(command.spawn().expect("`nats-server` is on the PATH"));
        let log = BufReader::new(process.0.stderr.take().expect("it is piped"));
        let kept = self.log.clone();
        let mut log = log
            .lines()
            .map_while(Result::ok)
            .inspect(move |line| kept.lock().unwrap().push(line.clone()));
        assert!(log.any(|line| line.contains("Server is ready")), "the server has ended");
        // The server would block if nothing read the rest of its log.
        std::thread::spawn(move || log.count());
        self.process = Some(process);
    }
}

/// Removes the `.idx` files under `folder`, which the server then rebuilds from its messages. After
/// a `SIGKILL`, nats-server 2.9 can trust an index that no longer matches its block of messages,
/// and then cannot read that block.
fn remove_index_files(folder: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            remove_index_files(&path)?;
        } else if path.extension().is_some_and(|extension| extension == "idx")
            && path.parent().is_some_and(|parent| parent.ends_with("msgs"))
        {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in self.log.lock().unwrap().iter() {
                eprintln!("{line}");
            }
        }
    }
}
