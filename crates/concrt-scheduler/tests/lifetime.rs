//! Handles, shutdown, and the current scheduler.
#![cfg_attr(not(target_os = "linux"), allow(unused_imports))]

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use concrt_scheduler::{Context, CurrentScheduler, ErrorKind, Event, Policy, Scheduler, sim};
use concrt_testing::{MOMENT, eventually, is_alone, scheduler, status_of, threads_named, watchdog};

fn with_shutdown_event(scheduler: Scheduler) -> (Scheduler, Event) {
    let ended = Event::new();
    scheduler.register_shutdown_event(&ended);
    (scheduler, ended)
}

fn stays_unset(event: &Event) -> bool {
    event.wait_async().timeout(MOMENT).block().is_err()
}

#[test]
fn a_task_runs_on_the_scheduler_that_was_current() {
    let _watchdog = watchdog();
    let id_in_task = || {
        let (sender, id) = mpsc::channel();
        CurrentScheduler::schedule_task(move || sender.send(CurrentScheduler::get().id()).unwrap());
        id.recv().unwrap()
    };
    let (default, a_ended) = (id_in_task(), Event::new());
    assert!(CurrentScheduler::try_get().is_none());

    let guard = CurrentScheduler::create(Policy::new()).unwrap();
    CurrentScheduler::register_shutdown_event(&a_ended);
    let a = id_in_task();
    assert_eq!(a, CurrentScheduler::get().id());
    guard.detach();
    assert_eq!(id_in_task(), default);

    let (b, b_ended) = with_shutdown_event(scheduler(1));
    assert_eq!(id_in_task(), default);
    let guard = b.attach();
    assert_eq!(id_in_task(), b.id());
    assert!(a != default && a != b.id() && b.id() != default);
    drop((guard, b));
    assert_eq!(id_in_task(), default);
    Event::all([&a_ended, &b_ended]).block().unwrap();
}

#[test]
fn guards_can_be_dropped_in_any_order() {
    let [a, b, c] = [1, 1, 1].map(scheduler);
    let [first, second, third] = [&a, &b, &c].map(Scheduler::attach);
    drop(second);
    assert_eq!(CurrentScheduler::get().id(), c.id());
    drop(third);
    assert_eq!(CurrentScheduler::get().id(), a.id());
    drop(first);
    assert!(CurrentScheduler::try_get().is_none());
}

#[test]
fn the_default_policy_can_be_set_only_before_it_is_used() {
    if is_alone("the_default_policy_can_be_set_only_before_it_is_used", &[]) {
        let invalid = Scheduler::set_default_policy(Policy::new().with_max_concurrency(0));
        assert_eq!(invalid.unwrap_err().kind(), ErrorKind::InvalidPolicy);
        Scheduler::set_default_policy(Policy::new().with_name("mine")).unwrap();
        assert_eq!(CurrentScheduler::policy().name(), "mine");
        assert_eq!(
            Scheduler::set_default_policy(Policy::new()).unwrap_err().kind(),
            ErrorKind::InvalidState
        );
    }
}

#[test]
fn a_reset_restores_the_built_in_default_policy() {
    if is_alone("a_reset_restores_the_built_in_default_policy", &[]) {
        Scheduler::set_default_policy(Policy::new().with_name("mine")).unwrap();
        Scheduler::reset_default_policy();
        assert_eq!(CurrentScheduler::policy().name(), "concrt");
    }
}

#[test]
fn all_work_is_finished_before_the_shutdown_event() {
    sim::check(10, || {
        let _watchdog = watchdog();
        let ((scheduler, ended), ran) =
            (with_shutdown_event(scheduler(2)), Arc::new(AtomicUsize::new(0)));
        for _ in 0..100 {
            let (first, second) = (ran.clone(), ran.clone());
            scheduler.schedule_task(move || {
                Context::sleep(Duration::from_millis(1)).unwrap();
                CurrentScheduler::schedule_task(move || _ = first.fetch_add(1, SeqCst));
            });
            scheduler.spawn_async(async move {
                Context::sleep_async(Duration::from_millis(2)).await.unwrap();
                second.fetch_add(1, SeqCst);
            });
        }
        drop(scheduler);
        ended.wait().unwrap();
        assert_eq!(ran.load(SeqCst), 200);
    });
}

#[test]
fn a_running_task_can_revive_its_scheduler() {
    let _watchdog = watchdog();
    let ((scheduler, ended), released) = (with_shutdown_event(scheduler(1)), Event::new());
    let gate = released.clone();
    let task = scheduler.spawn(move || gate.wait().map(|()| CurrentScheduler::get()));
    drop(scheduler);
    released.set();
    let revived = task.join().unwrap().unwrap();
    assert!(stays_unset(&ended));
    assert_eq!(revived.spawn(|| 7).join().unwrap(), 7);
    revived.clone().schedule_task(move || drop(revived));
    ended.wait().unwrap();
}

#[test]
fn a_group_counts_as_a_handle_and_an_unwakeable_task_does_not() {
    let _watchdog = watchdog();
    let (scheduler, ended) = with_shutdown_event(scheduler(1));
    let group = scheduler.create_schedule_group();
    scheduler.spawn_async(std::future::pending::<()>());
    assert_eq!(
        (group.scheduler().id(), scheduler.as_ref().scheduler().id()),
        (scheduler.id(), scheduler.id())
    );
    drop(scheduler);
    assert!(stays_unset(&ended));
    drop(group);
    ended.wait().unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn a_thousand_schedulers_leave_no_thread_and_an_idle_one_is_never_woken() {
    if !is_alone("a_thousand_schedulers_leave_no_thread_and_an_idle_one_is_never_woken", &[]) {
        return;
    }
    let _watchdog = watchdog();
    for _ in 0..1000 {
        scheduler(2).schedule_task(|| {});
    }
    eventually(|| threads_named("concrt").is_empty());

    let idle = scheduler(2);
    idle.spawn(|| Context::sleep(MOMENT)).join().unwrap().unwrap();
    let switches = || {
        let count =
            |task, field| status_of(task, field).map_or(0, |count| count.parse::<u64>().unwrap());
        let threads = threads_named("concrt").into_iter();
        threads
            .map(|task| {
                count(task.clone(), "voluntary_ctxt_switches")
                    + count(task, "nonvoluntary_ctxt_switches")
            })
            .sum::<u64>()
    };
    // Longer than the monitor's longest tick, and than a spare thread lives.
    eventually(|| {
        let before = switches();
        std::thread::sleep(Duration::from_millis(1500));
        switches() == before
    });
    assert!(!threads_named("concrt-monitor").is_empty());
}

#[test]
fn it_can_be_used_from_a_thread_locals_destructor() {
    struct Last(Scheduler, mpsc::Sender<u8>);
    impl Drop for Last {
        fn drop(&mut self) {
            let _attached = self.0.attach();
            Context::sleep(Duration::from_millis(1)).unwrap();
            self.1.send(self.0.spawn(|| 7).join().unwrap()).unwrap();
        }
    }
    thread_local!(static LAST: std::cell::OnceCell<Last> = const { std::cell::OnceCell::new() });

    let (_watchdog, (sender, results)) = (watchdog(), mpsc::channel());
    let arm = move || {
        // Ours are first used after this one, so they are destroyed before it.
        LAST.with(|last| _ = last.set(Last(scheduler(1), sender)));
        let _attached = scheduler(1).attach();
        Context::sleep(Duration::from_millis(1)).unwrap();
    };
    std::thread::spawn(arm.clone());
    scheduler(1).schedule_task(arm);
    assert_eq!(results.iter().collect::<Vec<_>>(), [7, 7]);
}
