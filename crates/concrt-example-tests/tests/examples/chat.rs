//! `chat` with real sockets on loopback.
#![cfg_attr(not(unix), allow(unused_imports, dead_code))]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, ChildStdout, Stdio};

use concrt_testing::{Watchdog, eventually, watchdog};

use crate::support::example;

struct Server {
    process: Child,
    output: BufReader<ChildStdout>,
    address: String,
    _watchdog: Watchdog,
}

impl Server {
    fn start(options: &[&str]) -> Self {
        let mut command = example("chat");
        command.args(["--listen", "127.0.0.1:0"]).args(options).env("RUST_BACKTRACE", "0");
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let mut line = String::new();
        let _watchdog = watchdog();
        output.read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("listening on ").unwrap().to_owned();
        Self { process, output, address, _watchdog }
    }

    /// Connects a client, and waits until it has joined `room`.
    fn join(&self, name: &str, room: &str) -> Client {
        let mut client = Client(BufReader::new(TcpStream::connect(&self.address).unwrap()));
        // Lines from two rooms arrive in no fixed order, so read all the lobby's lines first.
        client.send(format!("/name {name}\n"));
        while !client.line().ends_with(&format!(" is now {name}")) {}
        client.send(format!("/join {room}\n"));
        client.skip_to(&format!("* {name} has joined {room}"));
        client
    }

    /// Sends Ctrl-C, checks that the server ends cleanly, and returns its standard error.
    #[cfg(unix)]
    fn interrupt(mut self) -> String {
        concrt_testing::signal(&self.process, "INT");
        let mut output = String::new();
        let mut errors = String::new();
        self.process.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        self.output.read_to_string(&mut output).unwrap();
        assert_eq!(
            (self.process.wait().unwrap().code(), &*output),
            (Some(0), "stopped\n"),
            "{errors}"
        );
        errors
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.strip_suffix('\n').expect("the connection is open").to_owned()
    }

    #[track_caller]
    fn skip_to(&mut self, line: &str) {
        while self.line() != line {}
    }

    /// Returns the next line from a member, and skips the room's notices.
    fn said(&mut self) -> String {
        std::iter::repeat_with(|| self.line()).find(|line| line.starts_with('<')).unwrap()
    }
}

#[test]
#[cfg(unix)]
fn two_hundred_clients_hear_their_own_room_in_one_order_and_ctrl_c_says_goodbye() {
    const ROOMS: usize = 4;
    let server = Server::start(&[]);
    let mut clients: Vec<Client> =
        (0..200).map(|n| server.join(&format!("c{n}"), &format!("r{}", n % ROOMS))).collect();
    for client in &mut clients {
        client.send("one\ntwo\n");
    }
    let heard: Vec<[String; 400 / ROOMS]> =
        clients.iter_mut().map(|client| std::array::from_fn(|_| client.said())).collect();
    for (n, lines) in heard.iter().enumerate() {
        assert_eq!(*lines, heard[n % ROOMS]);
        let own = lines.iter().filter_map(|line| line.strip_prefix(&format!("<c{n}> ")));
        assert!(own.eq(["one", "two"]), "{lines:?}");
    }
    assert_eq!(server.interrupt(), "");
    for client in clients {
        assert_eq!(client.0.lines().last().unwrap().unwrap(), "* the server is shutting down");
    }
}

#[test]
#[cfg(unix)]
fn a_client_that_stops_reading_is_disconnected_and_the_others_lose_nothing() {
    let server = Server::start(&["--backlog", "100000"]);
    let [_deaf, mut talker, mut listener] =
        ["deaf", "talker", "listener"].map(|name| server.join(name, "room"));
    talker.skip_to("* listener has joined room");
    let mut lines = (0..).map(|n| format!("{n:04000}"));
    let mut has_left = false;
    while !has_left {
        let line = lines.next().unwrap();
        talker.send(format!("{line}\n"));
        let mut heard = listener.line();
        if heard == "* deaf has left room" {
            has_left = true;
            heard = listener.line();
        }
        let expected = format!("<talker> {line}");
        assert_eq!(heard, expected);
        assert_eq!(talker.said(), expected);
    }
    let errors = server.interrupt();
    assert!(
        errors.contains("client 1 is disconnected") && errors.contains("100000 bytes behind"),
        "{errors}"
    );
}

#[test]
fn a_room_that_panics_restarts_with_its_members_and_harms_no_other() {
    let server = Server::start(&["--allow-crash"]);
    let [mut ann, mut bob, mut eve] =
        [("ann", "a"), ("bob", "a"), ("eve", "b")].map(|(name, room)| server.join(name, room));
    ann.send("/crash\n");
    for (client, name) in [(&mut ann, "ann"), (&mut bob, "bob")] {
        client.skip_to("! a has restarted, so you may have missed lines");
        client.skip_to(&format!("* {name} has joined a"));
    }
    ann.send("back\n");
    eve.send("here\n");
    assert_eq!([bob.said(), eve.line()], ["<ann> back", "<eve> here"]);
}

#[test]
fn only_empty_rooms_stop() {
    let server = Server::start(&["--idle", "1"]);
    let [mut quiet, mut leaving, mut asking] = ["a", "b", "c"].map(|name| server.join(name, name));
    leaving.send("/quit\n");
    leaving.skip_to("* goodbye");
    eventually(|| {
        asking.send("/rooms\n");
        asking.line() == "* rooms: 2"
    });
    quiet.send("still here\n");
    assert_eq!(quiet.line(), "<a> still here");
}

#[test]
fn bad_input_gets_a_clear_reply_and_reaches_nobody() {
    let server = Server::start(&[]);
    let [mut client, mut other] = ["a", "b"].map(|name| server.join(name, "room"));
    client.skip_to("* b has joined room");
    let longest = "x".repeat(4096);
    let too_long = "! that line is over 4096 bytes";
    let not_text = "! that line is not plain UTF-8 text";
    for (bytes, reply) in [
        (format!("{longest}x\n").into_bytes(), too_long),
        // The reply does not wait for the end of the line.
        (longest.repeat(25).into_bytes(), too_long),
        (b"its end\n\xff\xfe\n".into(), not_text),
        (b"\x1b[2J\n".into(), not_text),
        (b"ok\r* forged\n".into(), not_text),
        (b"/crash\n".into(), "! the commands are"),
        (format!("/name {longest:.33}\n").into_bytes(), "! a name has at most 32"),
    ] {
        client.send(bytes);
        let line = client.line();
        assert!(line.starts_with(reply), "{line}");
    }
    client.send(format!("\u{feff}{longest:.4093}\r\n\r\nGrüße"));
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(
        [other.line(), other.line(), other.line()],
        [&format!("<a> {longest:.4093}"), "<a> Grüße", "* a has left room"]
    );
}

#[test]
fn an_address_that_is_taken_is_named() {
    let server = Server::start(&[]);
    let second = example("chat").args(["--listen", &server.address]).output().unwrap();
    let errors = String::from_utf8_lossy(&second.stderr);
    assert!(
        !second.status.success()
            && errors.contains(&format!("cannot listen on {}", server.address)),
        "{errors}"
    );
}
