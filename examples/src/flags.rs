//! The flags that several binaries take.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgAction, Args, ValueEnum};
use zk_recipes::{Client, ClientBuilder, StartMode};

use crate::credentials::CredentialFlags;

/// The flags of every binary.
#[derive(Args, Debug)]
#[command(next_help_heading = "Connection and output")]
pub struct CommonFlags {
    /// The servers, as in "zk1:2181,zk2:2181/chroot"
    #[arg(long, value_name = "HOSTS", env = "ZK_CONNECT", default_value = "127.0.0.1:2181")]
    pub connect: String,
    /// Put all paths below this one
    #[arg(long, value_name = "NS")]
    pub namespace: Option<String>,
    /// How long the session outlives a broken connection
    #[arg(long, value_name = "N", default_value_t = 30_000)]
    pub session_timeout_ms: u64,
    /// How long to wait for a server
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub connection_timeout_ms: u64,
    /// A name by which a snapshot file knows the ensemble, if all its hosts can change
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub ensemble_name: String,
    /// Use one-shot watches even if the server has persistent ones
    #[arg(long)]
    pub one_shot: bool,
    /// Print one JSON object a line, and stop following when standard input ends
    #[arg(long)]
    pub json: bool,
    /// Take no commands from standard input, and keep running when it ends
    #[arg(long)]
    pub follow: bool,
    /// Show the library's log on standard error. Give it twice for details
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    #[command(flatten)]
    pub(crate) credentials: CredentialFlags,
    /// Whether the binary starts without waiting for a connection.
    #[arg(skip)]
    pub starts_offline: bool,
}

impl CommonFlags {
    /// The client that the flags describe.
    ///
    /// # Errors
    /// If the credentials cannot be read.
    pub fn client(&self) -> Result<ClientBuilder> {
        let client = Client::builder(&self.connect)
            .namespace(self.namespace.as_deref().unwrap_or_default())
            .session_timeout(Duration::from_millis(self.session_timeout_ms))
            .connection_timeout(Duration::from_millis(self.connection_timeout_ms))
            .ensemble_name(&self.ensemble_name)
            .one_shot_watches(self.one_shot);
        self.credentials.apply(client)
    }
}

/// The flags of the three cache binaries.
#[derive(Args, Debug)]
#[command(
    after_help = "The line \"view\" on standard input prints all that is cached, and \"stats\" the figures of the client and the cache."
)]
pub struct CacheFlags {
    /// The path to follow
    pub path: zk_recipes::ZPath,
    /// What is printed of the first load
    #[arg(long, value_name = "MODE", default_value = "post_initialized_event")]
    start_mode: Mode,
    /// Keep no data
    #[arg(long)]
    pub no_data: bool,
    /// Unpack data that is stored with gzip
    #[arg(long)]
    pub compressed: bool,
    /// Create the path if it is missing
    #[arg(long)]
    pub create_parents: bool,
    /// Save the contents to this file, and start from it without waiting for a connection
    #[arg(long, value_name = "FILE")]
    pub snapshot_file: Option<PathBuf>,
    /// Ignore a snapshot file that is older than this
    #[arg(long, value_name = "N", requires = "snapshot_file")]
    pub snapshot_max_age_ms: Option<u64>,
    /// Print the contents when they have been loaded from the server, and exit
    #[arg(long, conflicts_with = "follow")]
    pub once: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Mode {
    /// Each node
    Normal,
    /// Nothing
    BuildInitialCache,
    /// Each node, then INITIALIZED
    PostInitializedEvent,
}

impl CacheFlags {
    /// The start mode that was asked for.
    pub fn start_mode(&self) -> StartMode {
        match self.start_mode {
            Mode::Normal => StartMode::Normal,
            Mode::BuildInitialCache => StartMode::BuildInitialCache,
            Mode::PostInitializedEvent => StartMode::PostInitializedEvent,
        }
    }
}

/// Gives a cache's builder the options in the [`CacheFlags`], and a [`Printer`](crate::Printer). It is
/// a macro because the three builders are of different types.
#[macro_export]
macro_rules! with_flags {
    ($builder:expr, $flags:expr, $printer:expr) => {{
        let mut builder = $builder
            .cache_data(!$flags.no_data)
            .compressed($flags.compressed)
            .create_parents($flags.create_parents);
        if !$flags.once {
            builder = builder.listener($printer).start_mode($flags.start_mode());
        }
        if let Some(file) = &$flags.snapshot_file {
            builder = builder.snapshot_file(file);
        }
        if let Some(age) = $flags.snapshot_max_age_ms {
            builder = builder.snapshot_max_age(::std::time::Duration::from_millis(age));
        }
        builder
    }};
}
