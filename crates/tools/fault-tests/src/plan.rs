//! The configuration of one run: its workloads, its faults and its size.

use std::time::Duration;

use fastrand::Rng;
use strum::VariantArray;

/// What a seed selects depends on the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub(crate) enum Recipe {
    Caches,
    Controllers,
    Contention,
    Registrations,
    Locks,
    Leaders,
    Deliveries,
    Takes,
    QueueOrder,
    Semaphores,
    Counters,
    Barriers,
    Shards,
    OrderedWrites,
    PlainRequests,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Disconnect,
    LostReply,
    Blackhole,
    HeldRequests,
    SlowConnection,
    Throttling,
    Burst,
    UnpolledFutures,
    BlockedRuntime,
    Pause,
    FollowerLag,
    LongBlackhole,
    LongPause,
    OneWayBlackhole,
    Expiry,
    LeaderKill,
    FollowerPartition,
    FullRestart,
}

/// The worst effect that a fault can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// Sessions must survive it.
    Mild,
    EndsSession,
    StopsServer,
}

/// How often a fault is chosen, and how long it lasts.
#[derive(Clone, Copy)]
pub(crate) struct FaultProfile {
    pub(crate) fault: Fault,
    /// The relative probability of the fault.
    pub(crate) weight: usize,
    pub(crate) max_duration_ms: u64,
}

impl Fault {
    pub(crate) const PROFILES: [FaultProfile; 18] = [
        FaultProfile { fault: Self::Disconnect, weight: 30, max_duration_ms: 200 },
        FaultProfile { fault: Self::LostReply, weight: 10, max_duration_ms: 300 },
        FaultProfile { fault: Self::Blackhole, weight: 6, max_duration_ms: 1400 },
        FaultProfile { fault: Self::HeldRequests, weight: 6, max_duration_ms: 600 },
        FaultProfile { fault: Self::SlowConnection, weight: 5, max_duration_ms: 5000 },
        FaultProfile { fault: Self::Throttling, weight: 10, max_duration_ms: 800 },
        FaultProfile { fault: Self::Burst, weight: 3, max_duration_ms: 1000 },
        FaultProfile { fault: Self::UnpolledFutures, weight: 3, max_duration_ms: 300 },
        FaultProfile { fault: Self::BlockedRuntime, weight: 3, max_duration_ms: 100 },
        FaultProfile { fault: Self::Pause, weight: 6, max_duration_ms: 1200 },
        FaultProfile { fault: Self::FollowerLag, weight: 4, max_duration_ms: 1000 },
        FaultProfile { fault: Self::LongBlackhole, weight: 3, max_duration_ms: 5000 },
        FaultProfile { fault: Self::LongPause, weight: 4, max_duration_ms: 5000 },
        FaultProfile { fault: Self::OneWayBlackhole, weight: 6, max_duration_ms: 3500 },
        FaultProfile { fault: Self::Expiry, weight: 20, max_duration_ms: 200 },
        FaultProfile { fault: Self::LeaderKill, weight: 4, max_duration_ms: 1500 },
        FaultProfile { fault: Self::FollowerPartition, weight: 4, max_duration_ms: 4500 },
        FaultProfile { fault: Self::FullRestart, weight: 2, max_duration_ms: 1500 },
    ];

    pub(crate) fn severity(self) -> Severity {
        match self {
            _ if self <= Self::FollowerLag => Severity::Mild,
            _ if self <= Self::Expiry => Severity::EndsSession,
            _ => Severity::StopsServer,
        }
    }

    /// A blocked runtime would stop a whole simulation, and only a simulation can pause one client.
    fn is_possible(self, is_simulated: bool) -> bool {
        match self {
            Self::BlockedRuntime => !is_simulated,
            Self::Pause | Self::LongPause | Self::FullRestart => is_simulated,
            _ => true,
        }
    }
}

/// The configuration of one run.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) recipes: Vec<Recipe>,
    pub(crate) faults: Vec<Fault>,
    /// The number of clients under test. All workloads share them.
    pub(crate) member_count: usize,
    /// From 1 to 40. The numbers of nodes, workers and shards grow with it.
    pub(crate) size: usize,
    /// The latency that each member's proxy adds to a round trip.
    pub(crate) delay: Duration,
    /// One call in this many is cancelled at an await point, or none if it is zero.
    pub(crate) cancel_one_in: u32,
    /// Whether an operator deletes queues that are in use.
    pub(crate) purges: bool,
    pub(crate) forces_one_shot: bool,
    /// The exclusive upper bound for the number of faults in one round.
    pub(crate) max_faults_per_round: usize,
    /// Whether the first round has only mild faults. Such rounds alternate with the others.
    pub(crate) starts_mild: bool,
    /// Rounds continue until both `min_duration` and `min_fault_count` are reached.
    pub(crate) min_duration: Duration,
    pub(crate) min_fault_count: usize,
}

impl Plan {
    /// All workloads at full size, for real servers.
    pub fn for_chaos(min_duration: Duration, min_fault_count: usize) -> Self {
        Self {
            recipes: Recipe::VARIANTS.into(),
            faults: list_possible_faults(false).collect(),
            member_count: 5,
            size: 40,
            delay: Duration::ZERO,
            cancel_one_in: 20,
            purges: true,
            forces_one_shot: zk_recipes_tests::is_forced_one_shot(),
            max_faults_per_round: 20,
            starts_mild: true,
            min_duration,
            min_fault_count,
        }
    }

    /// A random subset of the workloads and the faults. In a small subset each combination occurs
    /// more often, and the checks need fewer exemptions.
    pub(crate) fn generate(rng: &mut Rng) -> Self {
        let recipe_count = [1, 1, 1, 2, 3][rng.usize(..5)];
        let fault_quarters = rng.u8(1..=4);
        let mut faults: Vec<_> =
            list_possible_faults(true).filter(|_| rng.u8(..4) < fault_quarters).collect();
        if faults.iter().all(|fault| fault.severity() != Severity::Mild) {
            faults.push(Fault::Disconnect);
        }
        Self {
            recipes: rng.choose_multiple(Recipe::VARIANTS.iter().copied(), recipe_count),
            faults,
            member_count: rng.usize(2..=5),
            size: [1, 2, 3, 5, 12][rng.usize(..5)],
            delay: Duration::from_millis([0, 0, 6, 20, 40][rng.usize(..5)]),
            cancel_one_in: [0, 0, 10, 3][rng.usize(..4)],
            purges: rng.bool(),
            forces_one_shot: rng.u8(..8) == 0,
            max_faults_per_round: rng.usize(2..10),
            starts_mild: rng.bool(),
            min_duration: Duration::ZERO,
            min_fault_count: rng.usize(1..8),
        }
    }
}

fn list_possible_faults(is_simulated: bool) -> impl Iterator<Item = Fault> {
    Fault::PROFILES
        .into_iter()
        .map(|profile| profile.fault)
        .filter(move |fault| fault.is_possible(is_simulated))
}
