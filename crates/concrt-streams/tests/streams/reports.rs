//! What profiles and stall reports say about event time.

use concrt_streams::Window;
use concrt_streams::blocks::scheduler::Context;
use concrt_streams::blocks::{Pipeline, Source, channel};
use concrt_testing::{assert_says, send_all};

use crate::{secs, simulated, timed};

#[test]
fn the_profile_shows_watermarks_open_windows_and_late_events() {
    simulated(|| {
        let (sender, events) = channel(8);
        let events = timed(Pipeline::from_source(&events), 15).name("clicks").drop_late();
        let window = Window::tumbling(secs(10));
        let windows = events.window(2, window, |n| n % 2, || (), |(), _| {}, |(), ()| {});
        let results = windows.name("counts").start();
        send_all(&sender, [1, 20, 21, 30, 2, 3]);
        Context::sleep(secs(1)).unwrap();

        let profile = results.network().profile();
        let lines = [
            r#""clicks" has watermark: 1970-01-01T00:00:15Z, late events: 2."#,
            r#""counts" has watermark: 1970-01-01T00:00:15Z, open windows: 3, late events: 2."#,
        ];
        assert_says(&profile, &lines);
        let counts = profile.stages().iter().find(|stage| stage.name == "counts").unwrap();
        let gauges = [("watermark", 15_000_000_000), ("open windows", 3), ("late events", 2)];
        assert_eq!(counts.gauges, gauges);
    });
}

#[test]
fn a_stall_report_names_first_the_input_that_holds_time_back() {
    simulated(|| {
        let (sender, payments) = channel(8);
        let payments = timed(Pipeline::from_source(&payments), 0).name("payments");
        let orders = timed(Pipeline::new(100..), 0).name("orders");
        let joined = orders.join(payments, secs(1), |&id| id, |&id| id).start();
        send_all(&sender, [5]);
        let report = joined.receive_async().timeout(secs(5)).block().unwrap_err().to_string();
        let cause = r#"needs its next message from "payments", which holds back "orders""#;
        assert_says(report.lines().nth(1).unwrap(), &["\"join inputs@", cause]);
        assert_says(&report, &[r#""payments" has watermark: 1970-01-01T00:00:05Z"#]);
    });
}
