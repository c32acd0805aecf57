//! Accepts connections, and knows every client.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use concrt::BoxError;
use concrt::agents::{ActorContext, Restart};
use concrt::prelude::*;
use tokio::net::{TcpListener, TcpStream};

use crate::client::{self, Client, Settings};

/// After a failed `accept`, as when the process has no file descriptor left.
const PAUSE: Duration = Duration::from_millis(100);

pub enum Message {
    Accept,
    Accepted(io::Result<TcpStream>),
    Ended(u64, concrt::Result<()>),
    Shutdown,
}

/// The clients are watched and are no children, since the failure of one must not be the server's.
pub struct Server {
    /// `None` once it is shutting down.
    listener: Option<Arc<TcpListener>>,
    settings: Settings,
    clients: HashMap<u64, Address<client::Message>>,
    admitted: u64,
}

impl Server {
    pub fn new(listener: TcpListener, settings: Settings) -> Self {
        Self { listener: Some(Arc::new(listener)), settings, clients: HashMap::new(), admitted: 0 }
    }

    fn accept(&self, cx: &ActorContext<Message>) {
        if let Some(listener) = self.listener.clone() {
            cx.pipe(
                async move { Message::Accepted(listener.accept().await.map(|(socket, _)| socket)) },
            );
        }
    }

    fn admit(&mut self, socket: TcpStream, cx: &ActorContext<Message>) {
        self.admitted += 1;
        let id = self.admitted;
        let mut state = Some(Client::new(id, socket, self.settings.clone()));
        let make = move || state.take().expect("it never restarts");
        let builder = AgentBuilder::new().name("client");
        let client = builder.spawn_actor(BoundedBuffer::new(1024), Restart::never(), make);
        cx.watch(client.agent(), move |outcome| Message::Ended(id, outcome));
        self.clients.insert(id, client);
    }
}

impl Actor for Server {
    type Message = Message;

    async fn started(&mut self, cx: &ActorContext<Message>) -> Result<(), BoxError> {
        self.accept(cx);
        Ok(())
    }

    async fn handle(
        &mut self,
        message: Message,
        cx: &ActorContext<Message>,
    ) -> Result<(), BoxError> {
        match message {
            Message::Accept => self.accept(cx),
            Message::Accepted(_) if self.listener.is_none() => {}
            Message::Accepted(Ok(socket)) => {
                self.admit(socket, cx);
                self.accept(cx);
            }
            Message::Accepted(Err(error)) => {
                eprintln!("chat: cannot accept a connection: {error}");
                cx.after(PAUSE, Message::Accept);
            }
            Message::Ended(id, outcome) => {
                self.clients.remove(&id);
                if let Some(error) = outcome.err() {
                    eprintln!("chat: client {id} is disconnected, because {error}");
                }
            }
            Message::Shutdown => {
                self.listener = None;
                // One that refuses has ended, and its notice is on the way.
                self.clients
                    .values()
                    .for_each(|it| _ = it.send_unbounded(client::Message::Shutdown));
            }
        }
        if self.listener.is_none() && self.clients.is_empty() {
            cx.stop();
        }
        Ok(())
    }
}
