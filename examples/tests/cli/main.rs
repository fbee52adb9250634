//! The binaries, run as an operator runs them.
#![cfg(unix)]

mod commands;
mod connecting;
mod coordination;
mod pipes;
mod recipes;
mod running;
mod snapshot_files;
