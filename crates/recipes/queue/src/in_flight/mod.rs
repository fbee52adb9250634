//! The items that a queue handle has acquired and not finished, which `Client::close` must account for.
//!
//! `taken_items` tracks the items that `take` has deleted and not yet returned to a caller.
//! `unacked_deliveries` tracks the items that `receive` has claimed. Both keep them in a `registry`.

mod registry;
mod taken_items;
mod unacked_deliveries;

pub(crate) use self::taken_items::{InFlightGuard, InFlightItems};
pub(crate) use self::unacked_deliveries::{AttemptCredit, DeliveryGuard, UnackedDeliveries};
