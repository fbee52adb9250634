//! One node as a sequential object, against which Porcupine checks a history of requests.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use zk_recipes::ErrorKind;

/// The timeout of the search, which is exponential at worst. Exceeding it fails the run.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(120);

/// A node's data and version, or `None` while it is missing. Each write has data of its own.
type Node = Option<(u64, i32)>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    Get,
    Create(u64),
    /// The data, and the version that it expects.
    Set(u64, Option<i32>),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    /// Succeeded, with the node's state in the reply.
    Done(Node),
    Refused(ErrorKind),
    /// The request has applied once or not at all.
    InDoubt,
}

#[derive(Clone)]
pub(super) struct NodeModel;

impl Model for NodeModel {
    /// The node's possible states. A write in doubt leaves more than one possibility.
    type State = BTreeSet<Node>;
    type Op = (Request, Outcome);
    type Metadata = ();

    fn init() -> Self::State {
        [None].into()
    }

    fn step(nodes: &Self::State, &(request, outcome): &Self::Op) -> (bool, Self::State) {
        let transitions = nodes.iter().map(|node| apply_request(*node, request));
        let possible =
            transitions.filter(|(expected, _)| [*expected, Outcome::InDoubt].contains(&outcome));
        let mut next: Self::State = possible.map(|(_, node)| node).collect();
        if outcome == Outcome::InDoubt {
            next.extend(nodes);
        }
        (!next.is_empty(), next)
    }
}

/// Returns ZooKeeper's outcome for `request`, and the node's next state.
fn apply_request(node: Node, request: Request) -> (Outcome, Node) {
    let done = |node: Node| (Outcome::Done(node), node);
    match (request, node) {
        (Request::Create(data), None) => done(Some((data, 0))),
        (Request::Create(_), Some(_)) => (Outcome::Refused(ErrorKind::NodeExists), node),
        (_, None) => (Outcome::Refused(ErrorKind::NoNode), node),
        (Request::Get, _) => done(node),
        (Request::Set(_, Some(expected)), Some((_, version))) if expected != version => {
            (Outcome::Refused(ErrorKind::BadVersion), node)
        }
        (Request::Set(data, _), Some((_, version))) => done(Some((data, version + 1))),
        (Request::Delete, _) => done(None),
    }
}

/// Fails unless the history of one node is linearizable.
pub(super) fn check_linearizable(path: &str, history: &[Operation<NodeModel>]) -> Result<()> {
    match check_operations_timeout(history, SEARCH_TIMEOUT) {
        CheckResult::Ok => Ok(()),
        CheckResult::Illegal => {
            bail!("the {} requests on {path} are not linearizable", history.len())
        }
        CheckResult::Unknown => {
            bail!("checking the {} requests on {path} exceeded {SEARCH_TIMEOUT:?}", history.len())
        }
    }
}
