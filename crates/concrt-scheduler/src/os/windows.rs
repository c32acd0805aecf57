//! CPU times on Windows, without which a worker that sleeps in the kernel is never replaced.
#![allow(unsafe_code)]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::time::Duration;

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Threading::{
    GetCurrentThreadId, GetSystemTimes, GetThreadTimes, OpenThread,
    THREAD_QUERY_LIMITED_INFORMATION,
};

pub(crate) fn thread_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { GetCurrentThreadId() }
}

/// How long a thread has computed. It grows in steps of the system's tick, about 16 ms.
pub(crate) fn cpu_time(thread: u32) -> Option<Duration> {
    // SAFETY: for any id the call gives null, or a new handle that is ours to close.
    let handle = unsafe {
        HandleOrNull::from_raw_handle(OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, thread))
    };
    let handle = OwnedHandle::try_from(handle).ok()?;
    let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open, and the call writes one `FILETIME` through each pointer.
    let outcome = unsafe {
        GetThreadTimes(handle.as_raw_handle(), &mut began, &mut ended, &mut kernel, &mut user)
    };
    (outcome != 0).then(|| duration(kernel) + duration(user))
}

/// How long the machine's cores have been idle, added up.
pub(crate) fn idle_time() -> Option<Duration> {
    let [mut idle, mut kernel, mut user] = [FILETIME::default(); 3];
    // SAFETY: the call writes one `FILETIME` through each pointer.
    let outcome = unsafe { GetSystemTimes(&mut idle, &mut kernel, &mut user) };
    (outcome != 0).then(|| duration(idle))
}

fn duration(time: FILETIME) -> Duration {
    Duration::from_nanos(u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) * 100
}
