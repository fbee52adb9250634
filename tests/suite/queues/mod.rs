//! Queues.

pub(crate) mod basics;
mod cancelling;
mod consuming;
mod costs;
mod dead_letters;
mod holds;
mod identity;
pub(crate) mod layouts;
pub(crate) mod limits;
pub(crate) mod pools;
