//! A command on a system without process groups.

use std::io;
use std::process::Command;

pub(crate) struct Child(tokio::process::Child);

impl Child {
    pub(crate) fn spawn(command: Command) -> io::Result<Self> {
        tokio::process::Command::from(command).spawn().map(Self)
    }

    /// The console sends Ctrl-C to the command by itself.
    pub(crate) fn signal(&mut self, _number: i32) {}

    pub(crate) fn kill(&mut self) {
        let _ = self.0.start_kill();
    }

    pub(crate) async fn wait(&mut self) -> io::Result<u8> {
        Ok(self.0.wait().await?.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
    }
}
