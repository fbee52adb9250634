//! Tests of all crates together, against real servers and simulated ones. They are one program, to
//! share one real server.

mod caches;
mod client;
mod connecting;
mod contracts;
mod coordination;
mod operating;
mod queues;
mod services;
mod simulator;
