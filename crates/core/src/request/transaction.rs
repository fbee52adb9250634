//! Several writes that apply together or not at all.

use zk_recipes_connection::operation::{OperationContext, send_write};
use zk_recipes_connection::proto::{Request, WriteResult};
use zk_recipes_types::__private::{ErrorExt, PathExt};

use super::macros::request;
use super::op::Op;
use crate::{Error, ErrorKind, Result, Stat, ZPath};

/// What one [`Op`] of a committed transaction did.
#[derive(Clone, Debug)]
pub struct OpResult {
    path: ZPath,
    stat: Option<Stat>,
}

impl OpResult {
    /// The node's path, with the number of a sequential one.
    pub fn path(&self) -> &ZPath {
        &self.path
    }

    /// The node's new stat, after a set.
    pub fn stat(&self) -> Option<&Stat> {
        self.stat.as_ref()
    }
}

/// Applies operations together, and returns one [`OpResult`] for each.
///
/// After a lost reply it is resent if its nodes show that it was not applied. Otherwise it fails
/// with [`may_have_applied`](Error::may_have_applied) set, unless it is
/// [`idempotent`](Self::idempotent).
///
/// # Errors
/// If an operation fails, the error has its kind, its path and its [index](Error::failed_op).
#[must_use = "requests do nothing unless awaited"]
pub struct Transaction {
    operation: OperationContext,
    ops: Vec<Op>,
}

request!("transaction": Transaction -> Vec<OpResult>);

impl Transaction {
    pub(crate) fn new(operation: OperationContext, ops: Vec<Op>) -> Self {
        Self { operation, ops }
    }

    /// Declares that committing twice is safe, so the transaction is resent if its outcome is
    /// unknown after a lost reply.
    pub fn idempotent(mut self) -> Self {
        self.operation.is_idempotent = true;
        self
    }

    async fn run(&mut self) -> Result<Vec<OpResult>> {
        let Self { operation, ops } = self;
        let prepare = |(index, op): (usize, &Op)| {
            op.prepare(&operation.context).map_err(|error| error.with_failed_op(index))
        };
        let request =
            Request::Transaction(ops.iter().enumerate().map(prepare).collect::<Result<_>>()?);
        let written = send_write(operation, request)
            .await
            .map_err(|error| annotate_failed_op(error, ops))?
            .written()?;
        operation.may_have_applied = true;
        let results = ops.iter().zip(written).map(|(op, written)| {
            let (path, stat) = match written {
                WriteResult::Created(path) => (operation.context.namespace.relative(&path), None),
                WriteResult::Set(stat) => (op.name_and_path().1.clone().ok(), Some(stat)),
                WriteResult::Other => (op.name_and_path().1.clone().ok(), None),
            };
            let unexpected_path = || {
                operation
                    .fail(ErrorKind::Other, "the reply has a path outside the client's namespace")
            };
            Ok(OpResult { path: path.ok_or_else(unexpected_path)?, stat })
        });
        results.collect()
    }
}

fn annotate_failed_op(error: Error, ops: &[Op]) -> Error {
    match error.failed_op().and_then(|index| ops.get(index)).map(Op::name_and_path) {
        Some((operation_name, Ok(path))) => error.during(operation_name).with_path(path),
        _ => error,
    }
}
