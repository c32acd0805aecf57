//! A real `nats-server` on loopback, and other programs that must not outlive a test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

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

/// A server with JetStream, on a port that was free, with a store of its own.
#[derive(Debug)]
pub struct Server {
    process: Option<Running>,
    port: String,
    store: TempDir,
}

impl Server {
    /// Starts it with these further `arguments`.
    pub fn start(arguments: &[&str]) -> Self {
        let store = tempfile::tempdir().expect("there is room for a store");
        let mut server = Self { process: None, port: "-1".into(), store };
        server.resume(arguments);
        server
    }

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
        command.arg(self.store.path()).args(arguments).stderr(Stdio::piped());
        let mut process = Running(command.spawn().expect("`nats-server` is on the PATH"));
        let log = BufReader::new(process.0.stderr.take().expect("it is piped"));
        let (mut log, mut said) = (log.lines().map_while(Result::ok), String::new());
        while !said.contains("Server is ready") {
            let line = log.next().unwrap_or_else(|| panic!("the server has ended:\n{said}"));
            if let Some((_, port)) = line.split_once("client connections on 127.0.0.1:") {
                self.port = port.into();
            }
            said += &(line + "\n");
        }
        // It would wait once the pipe is full.
        std::thread::spawn(move || log.count());
        self.process = Some(process);
    }
}
