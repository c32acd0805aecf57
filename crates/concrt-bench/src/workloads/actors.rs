//! Actors: one that is called, and many.

use std::error::Error;
use std::process::Command;
use std::sync::mpsc as sync;

use concrt::BoxError;
use concrt::agents::{ActorContext, Reply};
use concrt::prelude::*;
use kameo::actor::{ActorRef, Spawn};
use tokio::sync::{mpsc, oneshot};

use super::{CAPACITY, TOKIO};
use crate::harness::Role::{Ours, Peer, Shown};
use crate::harness::{Checksum, Contender, Entry, Workload, time};

const MEMBERS: u64 = 10_000;
const LAPS: u64 = 100;

/// The members form a line. Whoever is last sends the token round again, or home.
#[derive(Debug)]
struct Token(Checksum);

struct Member<Next> {
    id: u64,
    next: Option<Next>,
    home: sync::Sender<Token>,
}

impl<Next> Member<Next> {
    /// Stamps the token, and gives it back with the next member unless it has gone home.
    fn stamp(&self, mut token: Token) -> Option<(&Next, Token)> {
        token.0.add(self.id);
        match &self.next {
            Some(next) => Some((next, token)),
            None => self.home.send(token).ok().and(None),
        }
    }
}

/// Builds the line with `spawn`, and times the laps alone.
fn laps<A>(spawn: impl Fn(Member<A>) -> A, send: impl Fn(&A, Token)) -> Vec<f64> {
    let (home, returned) = sync::channel();
    let first = (0..MEMBERS)
        .rev()
        .fold(None, |next, id| Some(spawn(Member { id, next, home: home.clone() })));
    let lap = |token| {
        send(first.as_ref().expect("there are members"), token);
        returned.recv().expect("it comes back")
    };
    lap(Token(Checksum::default()));
    let expected = Checksum::of((0..LAPS).flat_map(|_| 0..MEMBERS));
    vec![time(MEMBERS * LAPS, expected, || {
        (0..LAPS).fold(Token(Checksum::default()), |token, _| lap(token)).0
    })]
}

impl Actor for Member<Address<Token>> {
    type Message = Token;

    async fn handle(&mut self, token: Token, _: &ActorContext<Token>) -> Result<(), BoxError> {
        if let Some((next, token)) = self.stamp(token) {
            next.send_async(token).await?;
        }
        Ok(())
    }
}

fn task(member: Member<mpsc::Sender<Token>>) -> mpsc::Sender<Token> {
    let (sender, mut mail) = mpsc::channel(CAPACITY);
    TOKIO.spawn(async move {
        while let Some(token) = mail.recv().await {
            if let Some((next, token)) = member.stamp(token) {
                next.send(token).await.expect("it is open");
            }
        }
    });
    sender
}

struct Kameo(Member<ActorRef<Kameo>>);

impl kameo::Actor for Kameo {
    type Args = Self;
    type Error = kameo::error::Infallible;

    async fn on_start(member: Self, _: ActorRef<Self>) -> Result<Self, Self::Error> {
        Ok(member)
    }
}

impl kameo::message::Message<Token> for Kameo {
    type Reply = ();

    async fn handle(&mut self, token: Token, _: &mut kameo::message::Context<Self, ()>) {
        if let Some((next, token)) = self.0.stamp(token) {
            next.tell(token).await.expect("it is alive");
        }
    }
}

pub fn ring() -> Workload {
    let ours = || laps(Address::spawn, |first, token| first.send(token).expect("it is open"));
    let tasks = || laps(task, |first, token| first.blocking_send(token).expect("it is open"));
    let kameo = || {
        let _entered = TOKIO.enter();
        laps(
            |member| Kameo::spawn(Kameo(member)),
            |first, token| first.tell(token).try_send().expect("it is alive"),
        )
    };
    let contender = |name, role, round: fn() -> Vec<f64>| {
        // The members end one after another, which must not run into the next contender's round.
        let settled =
            move || (round(), std::thread::sleep(std::time::Duration::from_millis(200))).0;
        Contender { name, role, round: Box::new(settled) }
    };
    let contenders = vec![
        contender("concrt", Ours, ours),
        contender("tokio", Peer, tasks),
        contender("kameo", Shown, kameo),
    ];
    Workload { name: "ring", units: &["ns"], contenders }
}

const CALLS: u64 = 20_000;

struct Counter(u64);

impl Actor for Counter {
    type Message = Reply<u64>;

    async fn handle(
        &mut self,
        reply: Reply<u64>,
        _: &ActorContext<Reply<u64>>,
    ) -> Result<(), BoxError> {
        self.0 += 1;
        reply.send(self.0);
        Ok(())
    }
}

/// A plain thread asks, and waits for each answer.
pub fn call() -> Workload {
    let ours = || {
        let counter = Address::spawn(Counter(0));
        Checksum::of((0..CALLS).map(|_| counter.ask(|reply| reply).expect("it is alive")))
    };
    let tokio = || {
        let (counter, mut mail) = mpsc::channel::<oneshot::Sender<u64>>(CAPACITY);
        TOKIO.spawn(async move {
            let mut count = 0;
            while let Some(reply) = mail.recv().await {
                count += 1;
                _ = reply.send(count);
            }
        });
        Checksum::of((0..CALLS).map(|_| {
            let (reply, answer) = oneshot::channel();
            counter.blocking_send(reply).expect("it is open");
            answer.blocking_recv().expect("it is alive")
        }))
    };
    let entries: [Entry; _] = [("concrt", Ours, ours), ("tokio", Peer, tokio)];
    Workload::timed("call", CALLS, || Checksum::of(1..=CALLS), &entries)
}

/// The argument that makes the program measure one contender's memory, in a process of its own.
pub const RESIDENT: &str = "--resident-bytes-of";
const IDLE: usize = 1_000_000;

pub fn idle_actors() -> Workload {
    let contender = |name, role| {
        let round = move || {
            let child = Command::new(std::env::current_exe().expect("it has a path"))
                .args([RESIDENT, name])
                .output();
            vec![
                String::from_utf8_lossy(&child.expect("it starts").stdout)
                    .trim()
                    .parse()
                    .expect("it prints a number"),
            ]
        };
        Contender { name, role, round: Box::new(round) }
    };
    Workload {
        name: "idle-actors",
        units: &["bytes"],
        contenders: vec![contender("concrt", Ours), contender("tokio", Peer)],
    }
}

struct Idler(u64);

impl Actor for Idler {
    type Message = Option<Reply<u64>>;

    async fn handle(
        &mut self,
        request: Self::Message,
        _: &ActorContext<Self::Message>,
    ) -> Result<(), BoxError> {
        request.into_iter().for_each(|reply| reply.send(self.0));
        Ok(())
    }
}

/// Each actor has started and waits for mail, and its address is counted too.
pub fn print_resident_bytes(contender: &str) -> Result<(), Box<dyn Error>> {
    let resident = || -> Result<usize, Box<dyn Error>> {
        let pages = std::fs::read_to_string("/proc/self/statm")?
            .split(' ')
            .nth(1)
            .unwrap_or_default()
            .parse::<usize>()?;
        Ok(pages * rustix::param::page_size())
    };
    let before = resident()?;
    if contender == "concrt" {
        let addresses: Vec<_> = (0..IDLE as u64).map(|n| Address::spawn(Idler(n))).collect();
        assert_eq!(addresses[IDLE - 1].ask(Some)?, IDLE as u64 - 1);
        std::mem::forget(addresses);
    } else {
        let idler = |n| {
            let (sender, mut mail) = mpsc::channel::<oneshot::Sender<u64>>(CAPACITY);
            TOKIO.spawn(async move {
                while let Some(reply) = mail.recv().await {
                    _ = reply.send(n);
                }
            });
            sender
        };
        let (senders, (reply, answer)) =
            ((0..IDLE as u64).map(idler).collect::<Vec<_>>(), oneshot::channel());
        senders[IDLE - 1].blocking_send(reply)?;
        assert_eq!(answer.blocking_recv()?, IDLE as u64 - 1);
        std::mem::forget(senders);
    }
    println!("{}", (resident()? - before) / IDLE);
    Ok(())
}
