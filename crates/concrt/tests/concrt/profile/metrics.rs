//! The feature `metrics`, as a Prometheus server would read it. Each test installs the global
//! recorder, and so runs in a process of its own.

use std::collections::{BTreeMap, BTreeSet};

use concrt_testing::{eventually, in_own_process, send_all, setup};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use super::*;

/// Returns the value of each series, and asserts that no series appears twice.
fn scrape(exporter: &PrometheusHandle) -> BTreeMap<String, f64> {
    let text = exporter.render();
    let mut values = BTreeMap::new();
    for line in text.lines().filter(|line| line.starts_with("concrt_")) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert!(values.insert(series.to_owned(), value.parse().unwrap()).is_none(), "{line}");
    }
    values
}

#[test]
fn counts_depths_and_times_are_published_while_a_stage_runs_and_when_it_ends() {
    if !in_own_process() {
        return;
    }
    let _setup = setup(2);
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let value = |series: &str| scrape(&exporter).get(&format!("concrt_stage_{series}")).copied();
    for run in 0..2 {
        let runs = concrt::blocks::Gauge::new("runs");
        runs.set(run + 1);
        let even = |number| {
            if taking(2)(number).is_multiple_of(2) { Ok(number) } else { Err("odd".into()) }
        };
        let keyed = numbers(10, 0).try_map(even).name("even").skip_errors().gauge(&runs);
        keyed.map_by_key(2, |&key| key, |_: &mut Option<()>, n| Ok(n)).name("keyed").profile(0);
    }
    assert_eq!(value(r#"messages_total{stage="read"}"#), Some(20.0));
    assert_eq!(value(r#"messages_total{stage="keyed"}"#), Some(10.0));
    assert_eq!(value(r#"errors_total{stage="even"}"#), Some(10.0));
    assert_eq!(value(r#"gauge{stage="even",gauge="runs"}"#), Some(2.0));
    let busy = value(r#"time_seconds{stage="even",state="busy"}"#).unwrap();
    assert!((0.04..40.0).contains(&busy), "{busy}");

    let queue = block("queue").bounded_buffer();
    send_all(&queue, 0..3);
    eventually(|| value(r#"queued_messages{stage="queue",queue="held"}"#) == Some(3.0));
    queue.cancel();
    eventually(|| value(r#"queued_messages{stage="queue",queue="held"}"#) == Some(0.0));
    assert_eq!(value(r#"dropped_total{stage="queue"}"#), Some(3.0));

    let text = exporter.render();
    for kind in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = kind.split_once(' ').unwrap();
        assert_eq!(name.ends_with("_total"), kind == "counter", "{name}");
        assert!(text.contains(&format!("# HELP {name} ")), "{name}");
    }
}

#[test]
fn names_beyond_the_limit_share_one_label_and_none_can_forge_a_series() {
    if !in_own_process() {
        return;
    }
    let _setup = setup(2);
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let odd = ["a\\b", "a\\\\b", "\"} 1\nconcrt_forged 1", "\\"].map(String::from);
    for name in odd.into_iter().chain((0..396).map(|number| format!("request {number}"))) {
        let call = sink(&name, 0);
        send_all(&call, [0]);
        call.close();
        call.wait().unwrap();
    }
    let values = scrape(&exporter);
    let families: BTreeSet<_> = values.keys().map(|series| series.split('{').next()).collect();
    let messages = values.iter().filter(|(series, _)| series.contains("messages_total"));
    let messages: Vec<f64> = messages.map(|(_, &count)| count).collect();
    assert_eq!((families.len(), messages.len(), messages.iter().sum()), (5, 257, 400.0));
}
