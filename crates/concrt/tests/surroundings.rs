//! Pinned callers, sandboxes, used-up resources and `fork`. Each test has a process of its own.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::sync::mpsc;

use concrt::ErrorKind;
use concrt::prelude::*;
use concrt::scheduler::{Context, SchedulerStats};
use concrt_testing::*;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

#[test]
fn a_pinned_first_caller_confines_nobody_else_and_stays_pinned() {
    if !is_alone("a_pinned_first_caller_confines_nobody_else_and_stays_pinned", &[]) {
        return;
    }
    let (_watchdog, mask, mut one) =
        (watchdog(), || sched_getaffinity(None).unwrap(), CpuSet::new());
    let whole = (std::thread::available_parallelism().unwrap().get(), mask());
    one.set(sched_getcpu());
    let pinned = std::thread::spawn(move || {
        sched_setaffinity(None, &one).unwrap();
        (CurrentScheduler::get().spawn(mask).join().unwrap(), mask())
    });
    let (of_a_worker, of_the_caller) = pinned.join().unwrap();
    assert_eq!(((concrt::resource::budget(), of_a_worker), of_the_caller), (whole, one));
}

#[test]
fn new_workers_follow_a_move_of_the_whole_process_but_not_a_pin_of_its_main_thread() {
    let name = "new_workers_follow_a_move_of_the_whole_process_but_not_a_pin_of_its_main_thread";
    if !is_alone(name, &[]) {
        return;
    }
    let (_setup, mask, mut one) = (setup(1), || sched_getaffinity(None).unwrap(), CpuSet::new());
    let of_a_new_worker = || scheduler(1).spawn(mask).join().unwrap();
    let whole = of_a_new_worker();
    one.set(sched_getcpu());
    eventually(|| threads_named("concrt-monitor").len() == 1);
    sched_setaffinity(Some(rustix::process::getpid()), &one).unwrap();
    assert_eq!(of_a_new_worker(), whole);
    eventually(|| {
        move_process(&one);
        of_a_new_worker() == one
    });
}

/// A test cannot change its CPU quota without privileges, but the monitor reads the mask with it.
#[test]
fn the_global_manager_follows_the_cores_of_the_process_down_and_up() {
    if !is_alone("the_global_manager_follows_the_cores_of_the_process_down_and_up", &[]) {
        return;
    }
    let (_watchdog, whole, mut one) = (watchdog(), sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set(sched_getcpu());
    let (first, manager) =
        (concrt::resource::budget(), concrt::resource::ResourceManager::global());
    let scheduler = CurrentScheduler::get();
    for (mask, cores) in [(one, 1), (whole, first)] {
        eventually(|| {
            move_process(&mask);
            scheduler.spawn(|| ()).join().unwrap();
            (manager.budget(), scheduler.stats().virtual_processors) == (cores, cores)
        });
        assert_eq!(concrt::resource::budget(), first);
    }
}

/// A thread that is just starting may undo it.
fn move_process(mask: &CpuSet) {
    for thread in threads_named("") {
        let id = thread.file_name().and_then(|id| id.to_str()?.parse().ok()).unwrap();
        _ = sched_setaffinity(rustix::process::Pid::from_raw(id), mask);
    }
}

/// Has the process killed if this thread, or one that it starts, makes the call.
fn forbid(call: libc::c_long) {
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which is alive and as long as it says.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }, 0);
}

#[test]
fn the_default_policy_sets_neither_a_priority_nor_a_mask() {
    if is_alone("the_default_policy_sets_neither_a_priority_nor_a_mask", &[]) {
        let _watchdog = watchdog();
        [libc::SYS_setpriority, libc::SYS_sched_setaffinity].into_iter().for_each(forbid);
        CurrentScheduler::get().spawn(|| Context::sleep(MOMENT)).join().unwrap().unwrap();
    }
}

mod unsanitized {
    use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};

    use super::*;

    #[test]
    fn with_no_descriptor_left_a_sleeping_worker_is_replaced() {
        if !is_alone("unsanitized::with_no_descriptor_left_a_sleeping_worker_is_replaced", &[]) {
            return;
        }
        let (_watchdog, (sender, receiver)) = (watchdog(), mpsc::channel());
        let scheduler = Scheduler::new(policy(1).with_replace_blocked(true)).unwrap();
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) })
            .unwrap();
        let mut blocked = scheduler.spawn(move || receiver.recv());
        scheduler.schedule_task(move || sender.send(7).unwrap());
        assert_eq!(blocked.join_async().patiently().unwrap(), Ok(7));
    }

    #[test]
    fn all_schedulers_together_are_refused_threads_before_the_process_aborts() {
        let mappings = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
        let threads = mappings.trim().parse::<usize>().unwrap() / 4;
        let name =
            "unsanitized::all_schedulers_together_are_refused_threads_before_the_process_aborts";
        if threads > 20_000 {
            return eprintln!("skipped: it would take {threads} threads");
        } else if !is_alone(name, &[]) {
            return;
        }
        let (_watchdog, go) = (watchdog(), Event::new());
        let schedulers =
            [(); 3].map(|()| Scheduler::new(policy(1).with_stack_size(256 << 10)).unwrap());
        let wait = |(scheduler, go): (&Scheduler, Event)| scheduler.spawn(move || go.wait());
        let tasks: Vec<_> =
            schedulers.iter().cycle().zip(vec![go.clone(); threads]).map(wait).collect();
        let is_through = |stats: SchedulerStats| {
            stats.tasks_run >= threads as u64 / 3 && stats.running_threads == 0
        };
        eventually(|| schedulers.iter().map(Scheduler::stats).all(is_through));
        // A container may have a lower limit, which the system enforces with an error.
        let refused = Scheduler::new(Policy::new()).unwrap_err();
        let limit = if usize::BITS == 32 { "2 GiB" } else { "max_map_count" };
        assert!(
            refused.kind() == ErrorKind::Os || refused.to_string().contains(limit),
            "{refused}"
        );
        Context::sleep(MOMENT).unwrap();
        go.set();
        let errors: Vec<_> =
            tasks.into_iter().filter_map(|task| task.join().unwrap().err()).collect();
        assert!(!errors.is_empty() && errors.iter().all(|error| error.kind() == refused.kind()));
        eventually(|| Scheduler::new(Policy::new()).is_ok());
    }

    /// Runs `child`, which must not panic, in a fork.
    fn in_a_fork(child: impl FnOnce()) {
        // SAFETY: the other threads are concrt's and the test harness's, and the child leaves what
        // they use alone, but for the allocator, which the C library makes safe to use.
        let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            // SAFETY: it ends the process without running any of the parent's handlers.
            unsafe { libc::_exit(i32::from(outcome.is_err())) }
        };
        assert_eq!(
            waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap().1.exit_status(),
            Some(0)
        );
    }

    #[test]
    fn after_a_fork_what_is_new_works_and_what_is_inherited_says_why_it_does_not() {
        let name = "unsanitized::after_a_fork_what_is_new_works_and_what_is_inherited_says_why_it_does_not";
        if let Some(errors) = run_alone(name, &[]) {
            return assert_eq!(
                errors.matches("concrt: this process was forked").count(),
                2,
                "{errors}"
            );
        }
        let (_watchdog, inherited, never) = (watchdog(), CurrentScheduler::get(), Event::new());
        inherited.spawn(|| Context::sleep(MOMENT)).join().unwrap().unwrap();
        in_a_fork(|| {
            let mut sum = 0;
            Pipeline::new(1..=3).par_map(2, |n| n * n).for_each(|n| sum += n).unwrap();
            Context::sleep(MOMENT).unwrap();
            assert_eq!(sum, 14);
        });
        in_a_fork(|| {
            assert_eq!(inherited.spawn(|| ()).join().unwrap_err().kind(), ErrorKind::InvalidState)
        });
        in_a_fork(|| _ = never.wait_async().timeout(MOMENT * 300).block().unwrap_err());
        assert_eq!(inherited.spawn(|| 7).join().unwrap(), 7);
    }
}
