//! Chooses what the handler is called with next: a stop, a message, a callback or the end of the
//! mail.

use std::task::{Poll, Waker};

use concrt_blocks::internal::readers::{Condition, OutputSnapshot, ReaderPoller, Watch};
use concrt_blocks::internal::runtime::sync::atomic::Ordering::Relaxed;

use super::{MailboxDriver, NO_CALLBACK};
use crate::mailbox::handler::Signal;

/// What the handler is called with next.
pub(super) enum Input<M> {
    Message {
        message: M,
        /// Whether the profile wants the CPU time of this call.
        is_sampled: bool,
    },
    Signal(Signal),
}

impl<M: Send + 'static> MailboxDriver<M> {
    /// Polls for the handler's next input. A stop comes before everything else.
    #[inline]
    pub(super) fn poll_input(
        &self,
        reader: &mut ReaderPoller<M>,
        busy_block: &mut Option<Box<Watch>>,
        waker: &Waker,
    ) -> Poll<Input<M>> {
        // The watch is dropped first, since the request for a message could wake it needlessly.
        *busy_block = None;
        if self.is_stopped.load(Relaxed) {
            Poll::Ready(Input::Signal(Signal::Stop))
        } else if self.callback_at.load(Relaxed) == NO_CALLBACK {
            self.poll_mail(reader, waker)
        } else {
            self.poll_mail_or_callback(reader, busy_block, waker)
        }
    }

    #[inline]
    fn poll_mail(&self, reader: &mut ReaderPoller<M>, waker: &Waker) -> Poll<Input<M>> {
        reader.poll_next(self.reader_id, waker).map(|next| match next {
            Ok((message, is_sampled)) => {
                if let Some(separate) = &self.separate_row {
                    separate.row.count_messages(0, 1);
                }
                Input::Message { message, is_sampled }
            }
            Err(error) => Input::Signal(Signal::end_of_mail(error)),
        })
    }

    /// Polls for the next input while a callback is requested.
    ///
    /// The callback is due when its position is reached. It is also due when the mailbox is empty
    /// and all its blocks are idle, since the position may be too high ever to be reached. The end
    /// of the mail comes before a callback, or a stream of callbacks could hide it from the
    /// handler.
    fn poll_mail_or_callback(
        &self,
        reader: &mut ReaderPoller<M>,
        busy_block: &mut Option<Box<Watch>>,
        waker: &Waker,
    ) -> Poll<Input<M>> {
        let OutputSnapshot { taken, has_ended, .. } = OutputSnapshot::of(&self.last_block);
        if has_ended || self.callback_at.load(Relaxed) > taken {
            if let input @ Poll::Ready(_) = self.poll_mail(reader, waker) {
                return input;
            }
            *busy_block = self.watch_busy_block(waker);
            if busy_block.is_some() {
                return Poll::Pending;
            }
            // A block may have produced its last message just before it was found idle.
            if let input @ Poll::Ready(_) = self.poll_mail(reader, waker) {
                return input;
            }
        }
        let requested = self.callback_at.swap(NO_CALLBACK, Relaxed);
        Poll::Ready(Input::Signal(Signal::Callback(requested.max(taken))))
    }

    /// Finds the mailbox's first block that is not idle, and has `waker` woken when it is.
    fn watch_busy_block(&self, waker: &Waker) -> Option<Box<Watch>> {
        for block in self.blocks() {
            let mut idle = Box::new(Watch::new(block.clone(), Condition::Idle));
            if idle.poll(waker).is_pending() {
                return Some(idle);
            }
        }
        None
    }
}
