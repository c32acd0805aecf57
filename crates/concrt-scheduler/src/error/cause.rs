//! Causes, in chains of any length.
//!
//! Each agent that passes an error on wraps it once more, perhaps inside a type of the user's. To drop
//! or print such a chain is to recurse, so both count how deep they are, and go on in a loop.

use std::cell::{Cell, RefCell};
use std::error::Error as StdError;
use std::fmt::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use super::{BoxError, Error};

const DEEPEST: u32 = 32;

// None has a destructor, so they also work while the thread's other values are dropped.
thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// What was too deep to drop, for the outermost call to drop.
    static POSTPONED: RefCell<ManuallyDrop<Vec<BoxError>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// During a search, the first of our errors that was printed.
    static SEARCH: RefCell<ManuallyDrop<Option<Option<Error>>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

pub(super) struct Cause {
    /// Only the destructor takes it.
    error: Option<BoxError>,
    /// The last of our errors in the chain behind it, once that has been looked for.
    innermost: OnceLock<Option<Error>>,
}

/// Runs `call` one level further down, unless that is too deep.
pub(super) fn nested<R>(call: impl FnOnce() -> R) -> Option<R> {
    struct Restore(u32);
    impl Drop for Restore {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }
    let outer = Restore(DEPTH.replace(DEPTH.get() + 1));
    (outer.0 < DEEPEST).then(call)
}

/// Tells whether `error` is printed only in a search for it, which it then ends.
pub(super) fn is_found(error: &Error) -> bool {
    SEARCH.with_borrow_mut(|search| {
        search.as_mut().map(|found| found.get_or_insert_with(|| error.clone())).is_some()
    })
}

impl Cause {
    pub(super) fn new(error: BoxError) -> Arc<Self> {
        Arc::new(Self { error: Some(error), innermost: OnceLock::new() })
    }

    pub(super) fn get(&self) -> &(dyn StdError + 'static) {
        self.error.as_deref().expect("only the destructor takes it")
    }

    /// The first of our errors that it prints. A wrapper need not give that as its `source`.
    fn inner(&self) -> Option<Error> {
        struct Searching;
        impl Drop for Searching {
            fn drop(&mut self) {
                drop(SEARCH.with_borrow_mut(|search| search.take()));
            }
        }
        SEARCH.with_borrow_mut(|search| **search = Some(None));
        let _searching = Searching;
        _ = write!(String::new(), "{}", self.get());
        SEARCH.with_borrow_mut(|search| search.take()).flatten()
    }

    /// It is remembered, so that printing each error of a growing chain does not cost its length.
    fn innermost(&self) -> Option<&Error> {
        let search = || {
            let mut last = self.inner()?;
            while let Some(cause) = &last.0.cause {
                if let Some(known) = cause.innermost.get() {
                    return known.clone().or(Some(last));
                }
                let Some(inner) = cause.inner() else { break };
                last = inner;
            }
            Some(last)
        };
        self.innermost.get_or_init(search).as_ref()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        nested(|| write!(f, "{}", self.get())).unwrap_or_else(|| match self.innermost() {
            Some(innermost) => write!(f, "...: {innermost}"),
            None => write!(f, "{}", self.get()),
        })
    }
}

impl Drop for Cause {
    fn drop(&mut self) {
        if nested(|| self.error = None).is_none() {
            POSTPONED.with_borrow_mut(|postponed| postponed.extend(self.error.take()));
        }
        while DEPTH.get() == 0
            && let postponed =
                POSTPONED.with_borrow_mut(|postponed| std::mem::take(&mut **postponed))
            && !postponed.is_empty()
        {
            nested(|| drop(postponed));
        }
    }
}
