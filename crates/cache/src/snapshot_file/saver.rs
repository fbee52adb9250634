//! Loads the file at the start, and decides when to save which snapshot.

use std::fs::File;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};
use zk_recipes_connection::{Connection, Spawner, time};
use zk_recipes_core::{Error, ErrorKind};

use super::format::{Ensemble, SnapshotFile, Timestamps};
use super::orphaned_temp_files::OrphanedTempFiles;
use super::read::{LoadError, read, read_confirmed};
use super::replace::{is_file, replace};
use super::threads::FileThreads;
use super::write::{as_millis, write};
use crate::driver::Driver;
use crate::publisher::{AcceptedSnapshot, Publisher};
use crate::{Snapshot, SnapshotFileStats};

/// The minimum delay between two saves.
const MIN_SAVE_DELAY: Duration = Duration::from_secs(1);
/// The delay is also at least this many times the duration of the last save.
const SAVE_DELAY_FACTOR: u32 = 10;
/// Unchanged contents are saved again at this interval, since their age counts from their last
/// save.
const RESAVE_INTERVAL: Duration = Duration::from_secs(600);

/// The snapshot that this saver last wrote.
#[derive(Clone, Copy)]
struct LastSave {
    revision: u64,
    /// When it was last known to be current.
    current_at: Instant,
    /// The `confirmed` time in the file, in milliseconds since the Unix epoch.
    confirmed_millis: u64,
}

/// Consecutive attempts of a live cache to save that found a newer file of another process.
struct BlockedSaves {
    since: Instant,
    attempts: u32,
}

/// Dropping it saves one last time, which also covers a runtime shutdown.
pub(crate) struct Saver {
    file: SnapshotFile,
    publisher: Arc<Publisher>,
    connection: Connection,
    spawner: Spawner,
    threads: Arc<FileThreads>,
    orphaned_files: Arc<OrphanedTempFiles>,
    saves_accepted_only: bool,
    /// The latest revision that does not need to be saved.
    examined_revision: Option<u64>,
    last_save: Option<LastSave>,
    blocked_saves: Option<BlockedSaves>,
    /// The last time at which the cache was certainly current, although nothing had changed.
    confirmed_at: Option<Instant>,
    completion: CancellationToken,
    /// Cancels `completion` after the last save, and after the other fields have been dropped.
    _completion_guard: DropGuard,
}

impl Saver {
    pub(crate) fn new(
        file: SnapshotFile,
        publisher: Arc<Publisher>,
        connection: &Connection,
        spawner: Spawner,
        saves_accepted_only: bool,
    ) -> Self {
        publisher.lock().stats.snapshot_file = Some(SnapshotFileStats::default());
        let completion = CancellationToken::new();
        Self {
            orphaned_files: OrphanedTempFiles::for_directory_of(&file.location),
            file: SnapshotFile { ensemble: Ensemble::from_connection(connection), ..file },
            publisher,
            connection: connection.without_ownership(),
            spawner,
            threads: connection.extension(),
            saves_accepted_only,
            examined_revision: None,
            last_save: None,
            blocked_saves: None,
            confirmed_at: None,
            _completion_guard: completion.clone().drop_guard(),
            completion,
        }
    }

    /// Returns a token that is cancelled once the last save is complete.
    pub(crate) fn completion_token(&self) -> CancellationToken {
        self.completion.clone()
    }

    /// Runs `work` on a blocking thread.
    fn run_blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(Self) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let threads = self.threads.clone();
        let spawner = self.spawner.clone();
        threads.run(&spawner, move || work(self))
    }

    /// Makes `driver` publish the file's contents, if they are valid, and returns the saver and the
    /// driver.
    pub(crate) fn restore(self, mut driver: Driver) -> oneshot::Receiver<(Self, Driver)> {
        self.run_blocking(move |saver| {
            saver.read_into(&mut driver);
            (saver, driver)
        })
    }

    fn read_into(&self, driver: &mut Driver) {
        let location = &self.file.location;
        self.orphaned_files.remove(location);
        let source = is_file(location).and_then(|is| is.then(|| File::open(location)).transpose());
        let Some(source) = source.transpose() else { return };
        let restored = source.map_err(|cause| LoadError(cause.to_string())).and_then(|source| {
            let (saved, age) = read(source, &self.file)?;
            let time = time::now().checked_sub(age).unwrap_or_else(time::now);
            driver.restore(saved, time).map(|()| age).map_err(LoadError)
        });
        match restored {
            Ok(age) => info!(path = %self.file.path, ?age, "serving the snapshot file"),
            Err(LoadError(cause)) => {
                let error =
                    self.file_error(ErrorKind::InvalidData, "load the snapshot file", &cause);
                warn!(path = %self.file.path, %error, "the snapshot file is ignored");
                self.update_stats(|stats| stats.read_error = Some(error));
            }
        }
    }

    /// Saves after changes, until the cache or its client closes.
    pub(crate) async fn run(mut self) {
        let publisher = self.publisher.clone();
        let connection = self.connection.clone();
        let mut closed = pin!(async {
            tokio::select! {
                biased;
                () = publisher.wait_for(|| publisher.lock().close_error.as_ref().map(drop)) => {}
                () = connection.wait_for(|status| status.is_closing.then_some(())) => {}
            }
        });
        let resave_interval =
            self.file.max_age.map_or(RESAVE_INTERVAL, |age| RESAVE_INTERVAL.min(age / 4));
        let mut delay = Duration::ZERO;
        loop {
            let is_new =
                |(snapshot, _): &(Snapshot, _)| Some(snapshot.revision()) != self.examined_revision;
            let due = async {
                time::sleep(delay).await;
                let changed =
                    publisher.wait_for(|| self.snapshot_to_save().filter(is_new).map(drop));
                time::timeout(resave_interval, changed).await
            };
            tokio::select! { biased; () = &mut closed => break, _ = due => {} }
            let save = |mut saver: Self| {
                let start_time = time::now();
                saver.save();
                (saver, MIN_SAVE_DELAY.max(SAVE_DELAY_FACTOR * time::elapsed_since(start_time)))
            };
            let Ok(saved) = self.run_blocking(save).await else { return };
            (self, delay) = saved;
        }
        drop(self.run_blocking(drop));
    }

    /// Returns the snapshot to save, and when it was last known to be current.
    fn snapshot_to_save(&self) -> Option<(Snapshot, Instant)> {
        let now = time::now();
        let current = self.publisher.published_with_stall_check();
        let current_time = current.stale_since().unwrap_or(now);
        let (snapshot, time) = if self.saves_accepted_only {
            let AcceptedSnapshot { snapshot: accepted, accepted_at } =
                self.publisher.lock().accepted.clone()?;
            // Closing increments the revision, but changes no node.
            let is_current =
                accepted.revision() + u64::from(current.0.closed) == current.revision();
            let time = if is_current { current_time } else { accepted_at };
            (accepted.clone(), accepted.stale_since().unwrap_or(time))
        } else {
            (current, current_time)
        };
        snapshot.is_initialized().then_some((snapshot, time))
    }

    fn save(&mut self) {
        let Some((snapshot, time)) = self.snapshot_to_save() else { return };
        let revision = snapshot.revision();
        self.examined_revision = Some(revision);
        // A disconnected cache saves only once, so it does not keep overwriting a shared file.
        let is_saved = |last: LastSave| {
            last.current_at == time || (last.revision == revision && last.current_at > time)
        };
        if self.last_save.is_some_and(is_saved) {
            return;
        }
        let confirmed = self.confirmed_at.max(snapshot.0.read_at);
        let to_wall_time = |time: Instant| {
            time::wall_time()
                .checked_sub(time::elapsed_since(time))
                .unwrap_or(SystemTime::UNIX_EPOCH)
        };
        let times = Timestamps {
            current: to_wall_time(time),
            confirmed: to_wall_time(confirmed.unwrap_or(time)),
        };
        self.file.ensemble = Ensemble::from_connection(&self.connection);
        let write = |target: &mut File| write(target, &self.file, &snapshot, times);
        match replace(&self.file.location, write, || !self.is_file_newer_than(times.confirmed)) {
            Ok(false) => self.handle_newer_file(time, snapshot.stale_since().is_none()),
            Ok(true) => {
                self.blocked_saves = None;
                let confirmed_millis = as_millis(times.confirmed);
                self.last_save = Some(LastSave { revision, current_at: time, confirmed_millis });
                self.update_stats(|stats| {
                    stats.saves += 1;
                    stats.last_save = Some(time::wall_time());
                    stats.save_error = None;
                });
            }
            Err(cause) => {
                self.examined_revision = None;
                let error = self.save_error(cause);
                let before = self.update_stats(|stats| stats.save_error.replace(error.clone()));
                if before.is_none_or(|before| before.to_string() != error.to_string()) {
                    warn!(path = %self.file.path, %error, "the snapshot file is not being saved");
                }
            }
        }
    }

    /// A cache that stays live for a whole session timeout was current at the start of that period, or
    /// it would have detected the dead connection. The period is measured in attempts, because the
    /// clock also advances while the process is suspended.
    fn handle_newer_file(&mut self, time: Instant, is_live: bool) {
        let BlockedSaves { since, attempts } =
            self.blocked_saves.take().unwrap_or(BlockedSaves { since: time, attempts: 0 });
        if !is_live {
            return;
        }
        self.examined_revision = None;
        let session_timeout = self.connection.stats().session_timeout();
        if session_timeout.is_some_and(|timeout| MIN_SAVE_DELAY * attempts > timeout) {
            self.confirmed_at = Some(since);
        } else {
            self.blocked_saves = Some(BlockedSaves { since, attempts: attempts + 1 });
        }
    }

    /// Whether another process has saved newer contents. A time in the future is ignored, since it
    /// means that the clock was set back.
    fn is_file_newer_than(&self, confirmed: SystemTime) -> bool {
        let Ok(source) = File::open(&self.file.location) else { return false };
        let later = as_millis(confirmed) + 1..=as_millis(time::wall_time());
        let own_time = self.last_save.map(|last| last.confirmed_millis);
        read_confirmed(source, &self.file)
            .is_ok_and(|time| later.contains(&time) && Some(time) != own_time)
    }

    fn update_stats<T>(&self, update: impl FnOnce(&mut SnapshotFileStats) -> T) -> T {
        update(self.publisher.lock().stats.snapshot_file.get_or_insert_default())
    }

    fn save_error(&self, cause: io::Error) -> Error {
        let operation = "save the snapshot file";
        match cause.kind() {
            // These errors are this module's own, and consist only of their message.
            io::ErrorKind::Other => self.file_error(ErrorKind::Other, operation, &cause),
            kind => {
                let code = cause.raw_os_error().map(|code| format!(" (os error {code})"));
                let message = format!(
                    "file I/O failed with {kind:?}{}; \
                     `snapshot_file` needs a writable directory with free space",
                    code.unwrap_or_default()
                );
                self.file_error(ErrorKind::Other, operation, &message).with_source(cause)
            }
        }
    }

    fn file_error(
        &self,
        kind: ErrorKind,
        operation: &'static str,
        cause: &dyn std::fmt::Display,
    ) -> Error {
        Error::new(kind, operation, cause).with_path(self.file.location.to_string_lossy())
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        self.save();
    }
}
