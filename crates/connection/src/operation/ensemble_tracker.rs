//! Keeping the hosts up to date with the ensemble's own configuration.

use zk_recipes_types::{Result, ZPath};

use super::subscription::WatchSubscription;
use crate::handle::Connection;
use crate::proto::{Read, ReadKind, ReadResult};
use crate::session::EnsembleConfig;
use crate::watch::subscription::{Message, WatchScope};

impl Connection {
    /// Watches the configuration from now on, on the connection's thread.
    ///
    /// # Errors
    /// Those of [`WatchSubscription::open`].
    pub fn follow_ensemble(&self) -> Result<()> {
        let connection = self.without_ownership();
        let path = ZPath::new(EnsembleConfig::PATH)?;
        let subscription =
            WatchSubscription::open(&connection, &ZPath::root(), &path, WatchScope::Node)?;
        self.run(follow(connection, subscription, path));
        Ok(())
    }
}

async fn follow(connection: Connection, mut subscription: WatchSubscription, path: ZPath) {
    let mut may_have_changed = false;
    let mut is_reading = false;
    loop {
        for message in subscription.recv().await {
            match message {
                Message::WatchEstablished(_) => (may_have_changed, is_reading) = (true, false),
                Message::Changed(..) => may_have_changed = true,
                Message::ReadResults { answers, .. } => {
                    is_reading = false;
                    // A server that has no configuration to read changes nothing.
                    if let Some(ReadResult::Data(data, _)) = answers.first() {
                        connection
                            .set_ensemble(&EnsembleConfig::parse(&String::from_utf8_lossy(data)));
                    }
                }
                Message::Ended(_) => return,
                _ => {}
            }
        }
        if may_have_changed && !is_reading {
            may_have_changed = false;
            is_reading = true;
            subscription.read(vec![Read { path: path.clone(), kind: ReadKind::Data }]);
        }
    }
}
