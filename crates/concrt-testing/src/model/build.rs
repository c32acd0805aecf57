//! Makes real blocks of a shape.

use std::collections::VecDeque;
use std::time::Duration;

use concrt::BoxError;
use concrt::blocks::{Behavior, Emitter, Inlet, Link, LinkOptions, Network, Outlet, Overflow};
use concrt::prelude::*;
use concrt::scheduler::Context;

use super::{Kind, Message, Order, Shape, Stage, mix};
use crate::threads;

#[derive(Clone)]
pub(super) struct Ends(pub(super) Inlet<Message>, pub(super) Outlet<Message>);

/// A fault to plant: the function that is built as number `function` fails on a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Poison {
    pub(super) function: usize,
    pub(super) rank: u32,
    pub(super) panics: bool,
}

#[derive(Default)]
pub(super) struct Built {
    pub(super) schedulers: Vec<Scheduler>,
    pub(super) poison: Option<Poison>,
    pub(super) functions: usize,
    /// Each block, and the most that it may ever hold.
    pub(super) blocks: Vec<(Box<dyn Block + Send + Sync>, u64)>,
    /// The links that can be undone for a while without changing the result.
    pub(super) links: Vec<(Outlet<Message>, Inlet<Message>, Link)>,
    pub(super) network: Option<Network>,
    pub(super) has_cycle: bool,
    pub(super) has_broadcast: bool,
}

/// A queue, written as a user would.
struct Fifo(VecDeque<Message>);

impl Behavior for Fifo {
    type In = Message;
    type Out = Message;

    fn on_message(
        &mut self,
        message: Message,
        _: &mut Emitter<'_, Message>,
    ) -> Result<(), BoxError> {
        self.0.push_back(message);
        Ok(())
    }

    fn on_demand(&mut self, out: &mut Emitter<'_, Message>) -> Result<(), BoxError> {
        self.0.pop_front().into_iter().for_each(|message| out.emit(message));
        Ok(())
    }

    fn held(&self) -> usize {
        self.0.len()
    }
}

impl Built {
    fn builder<I>(&self) -> BlockBuilder<I> {
        let index = self.blocks.len();
        BlockBuilder::new()
            .name(format!("block {index}"))
            .on(&self.schedulers[index % self.schedulers.len()])
    }

    /// Neither a broadcast nor a cycle ends for want of a way out.
    pub(super) fn cancel_if_it_would_linger(&self) {
        self.network
            .iter()
            .filter(|_| self.has_cycle || self.has_broadcast)
            .for_each(Network::cancel);
    }

    fn broadcast(&mut self, capacity: usize) -> Ends {
        self.has_broadcast = true;
        self.add(self.builder().capacity(capacity).broadcast(), capacity)
    }

    fn add<B>(&mut self, block: B, most: usize) -> Ends
    where
        B: Block + Target<In = Message> + Source<Out = Message> + Send + Sync + 'static,
    {
        let ends = Ends(block.inlet().clone(), block.outlet().clone());
        self.blocks.push((Box::new(block), most as u64));
        ends
    }

    fn then(&mut self, first: Ends, second: Ends) -> Ends {
        let link = first.1.link_target(&second.0).unwrap();
        self.links.push((first.1, second.0, link));
        Ends(first.0, second.1)
    }

    /// Marks the messages that come this way.
    fn stamp(&mut self, most: usize) -> Ends {
        let mark = self.blocks.len() as u64;
        let block = self.builder().capacity(2).transform(move |message: Message| Message {
            path: mix(message.path ^ mark),
            ..message
        });
        self.add(block, most)
    }

    fn function(
        &mut self,
        order: Order,
    ) -> impl Fn(Message) -> Result<Message, BoxError> + Copy + use<> {
        let poison = self.poison.filter(|poison| poison.function == self.functions);
        self.functions += 1;
        move |message| {
            match poison.filter(|poison| poison.rank == message.identity.rank[0]) {
                Some(Poison { panics: true, .. }) => std::panic::resume_unwind(Box::new("poison")),
                Some(_) => return Err("poison".into()),
                // Some calls are overtaken, and some hand their processor over.
                None if message.identity.value % 16 == 0 => threads::yield_now(),
                None if message.identity.value % 64 == 1 => Context::yield_now(),
                None => {}
            }
            Ok(Message {
                identity: message.identity.mapped(),
                order: message.order.min(order),
                ..message
            })
        }
    }

    fn stage(&mut self, Stage { kind, capacity, width }: Stage) -> Ends {
        let builder = self.builder().capacity(capacity);
        let block = match kind {
            Kind::Buffer => return self.add(builder.bounded_buffer(), capacity),
            Kind::Serial => builder.try_transform(self.function(Order::Full)),
            Kind::Weighed => {
                let weight = |message: &Message| 1 + message.identity.value as usize % 5;
                builder.capacity_by(capacity, weight).try_transform(self.function(Order::Full))
            }
            Kind::Ordered => builder.parallel(width).try_transform(self.function(Order::Full)),
            Kind::Unordered => {
                builder.parallel(width).unordered().try_transform(self.function(Order::None))
            }
            Kind::Keyed => {
                let builder =
                    builder.parallel(width).ordered_by(|message: &Message| message.identity.key());
                builder.try_transform(self.function(Order::PerKey))
            }
            Kind::SerialAsync | Kind::OrderedAsync => {
                let function = self.function(Order::Full);
                let later = move |message| async move {
                    Context::yield_async().await.map(|()| function(message))?
                };
                if kind == Kind::SerialAsync {
                    builder.transform_async(later)
                } else {
                    builder.parallel(width).transform_async(later)
                }
            }
            Kind::Custom => builder.custom(Fifo(VecDeque::new())),
            Kind::FlatMap => {
                let expand = |message: Message| {
                    message
                        .identity
                        .clone()
                        .expanded()
                        .map(move |identity| Message { identity, ..message.clone() })
                };
                return self.add(builder.flat_map(expand), 2 * capacity);
            }
            Kind::Batch => {
                let batch = builder.batch(width, Some(Duration::from_micros(100)));
                let unbatch = self.builder().flat_map(|batch: Vec<Message>| {
                    assert!(!batch.is_empty());
                    batch
                });
                batch.link_target(&unbatch).unwrap();
                let ends = Ends(batch.inlet().clone(), unbatch.outlet().clone());
                self.blocks.extend([
                    (Box::new(batch) as _, capacity as u64),
                    (Box::new(unbatch) as _, 2048),
                ]);
                return ends;
            }
        };
        self.add(block, capacity)
    }

    fn row(&mut self, most: usize, row: &[Stage]) -> Ends {
        let first = self.stamp(most);
        row.iter().fold(first, |so_far, &stage| {
            let next = self.stage(stage);
            self.then(so_far, next)
        })
    }

    /// Links `head` to each branch as `options` says, and each branch to one buffer.
    fn branch(
        &mut self,
        head: Ends,
        shapes: [&Shape; 2],
        options: fn(usize) -> LinkOptions<Message>,
    ) -> Ends {
        let tail = self.add(self.builder().capacity(3).bounded_buffer(), 3);
        for (index, shape) in shapes.into_iter().enumerate() {
            let branch = self.shape(shape);
            head.1.link_with(&branch.0, options(index)).unwrap();
            self.then(branch, tail.clone());
        }
        Ends(head.0, tail.1)
    }

    pub(super) fn shape(&mut self, shape: &Shape) -> Ends {
        match shape {
            Shape::Stages(row) => self.row(2, row),
            Shape::Chain(parts) => {
                let (first, second) = (self.shape(&parts[0]), self.shape(&parts[1]));
                self.then(first, second)
            }
            Shape::Split(parts) => {
                let head = self.stamp(2);
                let side = |index| {
                    LinkOptions::new().filter(move |message: &Message| {
                        message.identity.goes_left() == (index == 0)
                    })
                };
                self.branch(head, parts.each_ref(), side)
            }
            Shape::Balance(part) => {
                let head = self.stamp(2);
                self.branch(head, [part, part], |_| LinkOptions::new())
            }
            Shape::Fork(parts) => {
                let head = self.broadcast(4);
                self.branch(head, parts.each_ref(), |_| LinkOptions::new())
            }
            Shape::Zip(rows, greedy) => {
                self.zip(rows, if *greedy { JoinType::Greedy } else { JoinType::NonGreedy })
            }
            Shape::Cycle(row, laps) => self.cycle(row, *laps),
        }
    }

    fn zip(&mut self, rows: &[Vec<Stage>; 2], join_type: JoinType) -> Ends {
        let head = self.broadcast(16);
        let [left, right] = rows.each_ref().map(|row| self.row(2, row));
        let builder = self.builder();
        let builder = if join_type == JoinType::Greedy { builder.capacity(8) } else { builder };
        let join = builder.join((&left.1, &right.1), join_type);
        let check = self.builder().transform(|(left, right): (Message, Message)| {
            assert_eq!(
                (left.identity.sender, &left.identity.rank),
                (right.identity.sender, &right.identity.rank)
            );
            left
        });
        head.1
            .link_target(&left.0)
            .and(head.1.link_target(&right.0))
            .and(join.link_target(&check))
            .unwrap();
        let ends = Ends(head.0, check.outlet().clone());
        self.blocks.extend([(Box::new(join) as _, 8), (Box::new(check) as _, 1024)]);
        ends
    }

    fn cycle(&mut self, row: &[Stage], laps: u8) -> Ends {
        self.has_cycle = true;
        let body = self.row(usize::MAX, row);
        let count = self.builder().transform(move |message: Message| Message {
            lap: (message.lap + 1) % laps,
            ..message
        });
        let (count, exit) = (self.add(count, 1024), self.stamp(2));
        let lap = self.then(body, count);
        let again =
            LinkOptions::new().filter(|message: &Message| message.lap > 0).overflow(Overflow::Grow);
        lap.1.link_with(&lap.0, again).and(lap.1.link_target(&exit.0)).unwrap();
        Ends(lap.0, exit.1)
    }
}
