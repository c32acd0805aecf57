//! Against a real server, which each test starts on loopback.

mod on_nats;
