//! The signals on which a program cleans up and ends.

use std::ffi::c_int;

use signal_hook::consts::TERM_SIGNALS;

/// Ctrl-C and its like, and the hangup of the terminal unless `nohup` has turned that off.
pub fn ending() -> Vec<c_int> {
    TERM_SIGNALS.iter().copied().chain(hangup()).collect()
}

#[cfg(unix)]
#[expect(unsafe_code, reason = "no safe call tells whether a signal is ignored")]
fn hangup() -> Option<c_int> {
    // SAFETY: Zeros are a valid `sigaction`, and a call without a new action only fills in the old.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action
    };
    (action.sa_sigaction != libc::SIG_IGN).then_some(libc::SIGHUP)
}

#[cfg(not(unix))]
fn hangup() -> Option<c_int> {
    None
}
