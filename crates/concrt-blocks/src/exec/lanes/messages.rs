//! Messages with their numbers and tags, which cost nothing for those that are all alike.

use std::collections::VecDeque;

use crate::core::{Admitted, Queue, Tag, trim};

/// What the block knows of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket {
    pub(super) number: u64,
    pub(super) tag: Tag,
}

impl Ticket {
    /// That of the message `count` later, if it is alike.
    #[inline]
    fn after(self, count: usize) -> Self {
        Self { number: self.number + count as u64, ..self }
    }
}

pub(super) struct Messages<I> {
    messages: Queue<I>,
    /// For consecutive messages with one tag, the ticket of the first and how many they are.
    tickets: VecDeque<(Ticket, usize)>,
}

impl<I> Default for Messages<I> {
    fn default() -> Self {
        Self { messages: Queue::default(), tickets: VecDeque::new() }
    }
}

impl<I> Messages<I> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn first(&self) -> Option<Ticket> {
        self.tickets.front().map(|&(ticket, _)| ticket)
    }

    #[inline]
    pub(super) fn push(&mut self, ticket: Ticket, message: I) {
        self.push_tickets(ticket, 1);
        self.messages.push(message, 1);
    }

    /// Appends a run, whose first message has the number `first`.
    pub(super) fn admit(&mut self, first: u64, run: Admitted<'_, I>) {
        if run.is_tagged() {
            run.into_messages()
                .zip(first..)
                .for_each(|((message, tag), number)| self.push(Ticket { number, tag }, message));
        } else {
            self.push_tickets(Ticket { number: first, tag: Tag::UNIT }, run.len());
            run.append_to(&mut self.messages);
        }
    }

    pub(super) fn push_front(&mut self, ticket: Ticket, message: I) {
        match self.tickets.front_mut() {
            Some((first, count)) if ticket.after(1) == *first => {
                (*first, *count) = (ticket, *count + 1)
            }
            _ => self.tickets.push_front((ticket, 1)),
        }
        self.messages.push_front(message, 1);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<(Ticket, I)> {
        let (message, _) = self.messages.pop()?;
        Some((self.pop_tickets(1).0, message))
    }

    pub(super) fn pop_back(&mut self) -> Option<(Ticket, I)> {
        let (first, count) = self.tickets.pop_back()?;
        self.tickets.extend((count > 1).then_some((first, count - 1)));
        Some((first.after(count - 1), self.messages.pop_back()?.0))
    }

    /// Appends the first `count` messages of `from`.
    pub(super) fn take_from(&mut self, from: &mut Self, mut count: usize) {
        self.messages.take_from(&mut from.messages, count, &[]);
        while count > 0 {
            let (first, alike) = from.pop_tickets(count);
            self.push_tickets(first, alike);
            count -= alike;
        }
    }

    /// Gives back the memory of a burst, once it has drained.
    pub(super) fn trim(&mut self) {
        self.messages.trim();
        trim(&mut self.tickets);
    }

    #[inline]
    fn push_tickets(&mut self, first: Ticket, count: usize) {
        match self.tickets.back_mut() {
            Some((earlier, alike)) if earlier.after(*alike) == first => *alike += count,
            _ => self.tickets.push_back((first, count)),
        }
    }

    /// Takes up to `most` that are alike.
    #[inline]
    fn pop_tickets(&mut self, most: usize) -> (Ticket, usize) {
        let front = self.tickets.front_mut().expect("each message has a ticket");
        let (first, count) = *front;
        if count > most {
            *front = (first.after(most), count - most);
        } else {
            self.tickets.pop_front();
        }
        (first, count.min(most))
    }
}
