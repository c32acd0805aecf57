//! Agents and actors. The rules for actors are tested in simulated worlds, under many schedules.

mod asks;
mod children;
mod done;
mod life;
mod mail;
mod orderly;
mod owners;
mod puppet;
mod registry;
mod restarts;
mod subscriptions;
mod triggers;
