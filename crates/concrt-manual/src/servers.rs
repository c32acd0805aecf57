//! What the examples talk to, on loopback.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use async_nats::jetstream::{self, consumer::pull};
use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use concrt::BoxError;
use concrt::prelude::Event;
use concrt_testing::nats::Server;
use concrt_testing::{MOMENT, watchdog};

/// Runs `visit` with a client and the address of a site on loopback. Its page `/N` says `page N`, though
/// an odd one is unavailable the first time.
#[tokio::main]
pub async fn with_site<R>(visit: impl AsyncFnOnce(reqwest::Client, String) -> R) -> R {
    let asked = Arc::new(Mutex::new(HashSet::new()));
    let page = async move |Path(page): Path<u32>| {
        let is_down = asked.lock().expect("nothing panics").insert(page) && page % 2 == 1;
        if is_down { Err(StatusCode::SERVICE_UNAVAILABLE) } else { Ok(format!("page {page}")) }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port is free");
    let site = format!("http://{}", listener.local_addr().expect("it is bound"));
    tokio::spawn(axum::serve(listener, Router::new().route("/{page}", get(page))).into_future());
    visit(reqwest::Client::builder().no_proxy().build().expect("it needs no TLS"), site).await
}

/// Runs an example of the docs, and gives what is then in the stream `stream`.
///
/// It gets the address of a server with the streams `jobs`, `results` and `dead`, and one job for the consumer
/// `workers`. Its event is set once that job is acknowledged.
#[tokio::main]
pub async fn with_nats(
    example: impl AsyncFnOnce(&str, Event) -> Result<(), BoxError>,
    stream: &str,
) -> Vec<String> {
    let (_watchdog, server, stop) = (watchdog(), Server::start(&[]), Event::new());
    let run = async {
        let jetstream = jetstream::new(async_nats::connect(server.address()).await?);
        for name in ["jobs", "results", "dead"] {
            jetstream.create_stream(name).await?;
        }
        let config = pull::Config { durable_name: Some("workers".into()), ..Default::default() };
        let mut workers = jetstream.create_consumer_on_stream(config, "jobs").await?;
        jetstream.publish("jobs", "a small job".into()).await?.await?;
        let done = stop.clone();
        tokio::spawn(async move {
            while workers.info().await.is_ok_and(|info| info.ack_floor.stream_sequence == 0) {
                tokio::time::sleep(MOMENT).await;
            }
            done.set();
        });
        example(&server.address(), stop).await?;
        let (stream, mut texts) = (jetstream.get_stream(stream).await?, Vec::new());
        for sequence in 1..=stream.cached_info().state.last_sequence {
            texts.push(String::from_utf8(stream.get_raw_message(sequence).await?.payload.into())?);
        }
        Ok::<_, BoxError>(texts)
    };
    run.await.expect("the example and the server work")
}
