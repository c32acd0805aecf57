//! Shares jobs among processes through a NATS JetStream work queue. Each worker runs a local
//! pipeline and acknowledges a job only after the last stage, so a worker that dies loses none.
//!
//! ```text
//! nats-server --jetstream --addr 127.0.0.1 &
//! cargo run --example nats_workers --features nats -- produce 100
//! cargo run --example nats_workers --features nats -- work     # in several terminals
//! ```

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use async_nats::jetstream::{self, Message, consumer::pull, stream};
use clap::{Parser, Subcommand};
use concrt::BoxError;
use concrt::prelude::*;
use concrt::scheduler::Context;
use futures::StreamExt;

const JOBS: &str = "jobs";
/// Few jobs are taken ahead, so that each is done well before the server gives it to another.
const AHEAD: usize = 8;
const ACK_WAIT: Duration = Duration::from_secs(2);

/// Shares jobs among processes through NATS JetStream.
#[derive(Parser)]
struct Arguments {
    /// The server
    #[arg(long, default_value = "127.0.0.1:4222")]
    server: String,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Queues jobs, numbered from 1
    Produce { count: u64 },
    /// Does jobs until it is stopped, and prints each result
    Work,
}

#[tokio::main]
async fn main() -> ExitCode {
    concrt_examples::exit("nats_workers", run(Arguments::parse()).await)
}

async fn run(Arguments { server, role }: Arguments) -> Result<(), BoxError> {
    let client =
        async_nats::connect(&server).await.map_err(|error| format!("{server:?}: {error}"))?;
    let jetstream = jetstream::new(client);
    let config = stream::Config {
        name: JOBS.into(),
        retention: stream::RetentionPolicy::WorkQueue,
        ..Default::default()
    };
    let queue = jetstream.get_or_create_stream(config).await?;
    let Role::Produce { count } = role else { return work(queue).await };
    for job in 1..=count {
        jetstream.publish(JOBS, job.to_string().into()).await?.await?;
    }
    Ok(())
}

async fn work(queue: stream::Stream) -> Result<(), BoxError> {
    let config = pull::Config {
        durable_name: Some("workers".into()),
        ack_wait: ACK_WAIT,
        ..Default::default()
    };
    let consumer = queue.get_or_create_consumer("workers", config).await?;
    let mut jobs = consumer.stream().max_messages_per_batch(AHEAD).messages().await?;

    let compute =
        BlockBuilder::new().name("compute").capacity(AHEAD).parallel(2).unordered().try_transform(
            |job: Message| {
                Context::sleep(Duration::from_millis(10))?;
                let result = match String::from_utf8_lossy(&job.payload).parse::<u32>() {
                    Ok(n) => format!("{n} squared is {}", u64::from(n).pow(2)),
                    // Failing would only hand the job to the next worker, and fail that too.
                    Err(error) => format!("{:?} is no job: {error}", job.payload),
                };
                Ok((job, result))
            },
        );
    let record = BlockBuilder::new().name("record").capacity(AHEAD).call_async(
        |(job, result): (Message, String)| async move {
            writeln!(std::io::stdout(), "{result}")?;
            job.ack().await
        },
    );
    compute.link_target(&record)?;

    let input = compute.into_sender();
    while let Some(job) = jobs.next().await {
        input.send_async(job?).await?;
    }
    drop(input);
    Ok(record.wait_async().await?)
}
