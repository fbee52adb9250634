//! The simulator itself: that it agrees with a real server, and what users can do with it.

mod agreement;
mod ensemble;
mod like_a_real_server;
mod using;
