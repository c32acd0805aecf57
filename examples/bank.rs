//! Accounts are actors, and so is the teller who moves money between them. The teller crashes on a
//! bad order and is restarted, while the accounts and the orders in its mailbox are kept.

use std::collections::HashMap;
use std::time::Duration;

use concrt::BoxError;
use concrt::agents::{ActorContext, Reply, Restart};
use concrt::prelude::*;

struct Account(u64);

enum Request {
    Deposit(u64),
    Withdraw(u64, Reply<bool>),
    Balance(Reply<u64>),
}

impl Actor for Account {
    type Message = Request;

    async fn handle(
        &mut self,
        request: Request,
        _: &ActorContext<Request>,
    ) -> Result<(), BoxError> {
        match request {
            Request::Deposit(amount) => self.0 += amount,
            Request::Withdraw(amount, reply) => {
                reply.send(self.0.checked_sub(amount).map(|left| self.0 = left).is_some())
            }
            Request::Balance(reply) => reply.send(self.0),
        }
        Ok(())
    }
}

struct Teller(HashMap<&'static str, Address<Request>>);

struct Transfer {
    from: &'static str,
    to: &'static str,
    amount: u64,
    receipt: Reply<bool>,
}

impl Actor for Teller {
    type Message = Transfer;

    async fn handle(
        &mut self,
        order: Transfer,
        _: &ActorContext<Transfer>,
    ) -> Result<(), BoxError> {
        let account = |name| self.0.get(name).ok_or(format!("there is no account {name:?}"));
        let (from, to) = (account(order.from)?, account(order.to)?);
        let covered = from.ask_async(|reply| Request::Withdraw(order.amount, reply)).await?;
        if covered {
            to.send_async(Request::Deposit(order.amount)).await?;
        }
        order.receipt.send(covered);
        Ok(())
    }
}

fn main() -> concrt::Result<()> {
    let accounts =
        [("checking", Address::spawn(Account(100))), ("savings", Address::spawn(Account(0)))];
    let (known, restart) =
        (HashMap::from(accounts.clone()), Restart::at_most(3, Duration::from_secs(60)));
    let teller = AgentBuilder::new().name("teller").spawn_actor(
        BoundedBuffer::new(16),
        restart,
        move || Teller(known.clone()),
    );

    for (to, amount) in [("savings", 30), ("offshore", 50), ("savings", 500), ("savings", 20)] {
        match teller.ask(|receipt| Transfer { from: "checking", to, amount, receipt }) {
            Ok(true) => println!("moved {amount} to {to}"),
            Ok(false) => println!("{amount} is not covered"),
            Err(crash) => println!("{crash}"),
        }
    }
    for (name, account) in accounts {
        println!("{name}: {}", account.ask(Request::Balance)?);
    }
    Ok(())
}
