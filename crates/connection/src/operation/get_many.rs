//! Reading many nodes at once.

use futures_util::future::try_join_all;
use zk_recipes_types::{Result, ZPath};

use super::context::OperationContext;
use crate::proto::{Read, ReadKind, ReadResult, Request};
use crate::scheduler::read_batching::{MAX_READS, SizeSample, StratifiedShuffle, max_batch_bytes};

/// The most batches in flight.
const MAX_BATCHES: usize = 8;

/// Reads the nodes' data in rounds, each sized by the replies to those before it.
pub async fn read_many(operation: &OperationContext, paths: &[ZPath]) -> Result<Vec<ReadResult>> {
    let mut answers: Vec<_> = paths.iter().map(|_| ReadResult::Missing).collect();
    let mut order = StratifiedShuffle::new(paths.len());
    let mut sample = SizeSample::default();
    while order.len() > 0 {
        let budget = operation.context.connection.byte_budget();
        let mean = sample.mean().max(1);
        let batch =
            sample.max_reads(budget).min(MAX_READS).min(max_batch_bytes(budget).div_ceil(mean));
        let count =
            (2 * sample.max_reads(budget)).min(MAX_BATCHES * batch).min(budget.div_ceil(mean));
        let round: Vec<usize> = order.by_ref().take(count).collect();
        let batches = round.chunks(batch).map(|positions| {
            let read = |&at: &usize| Read { path: paths[at].clone(), kind: ReadKind::Data };
            read_batch(operation.clone(), positions.iter().map(read).collect())
        });
        for (&at, answer) in round.iter().zip(try_join_all(batches).await?.into_iter().flatten()) {
            sample.add(answer.size());
            answers[at] = answer;
        }
    }
    Ok(answers)
}

async fn read_batch(mut operation: OperationContext, reads: Vec<Read>) -> Result<Vec<ReadResult>> {
    let mut answers = Vec::new();
    // A server that throttles, or refuses a multi-read, may answer only the first part.
    while answers.len() < reads.len() {
        let namespace = operation.context.namespace.clone();
        let reads = reads[answers.len()..].into();
        answers.extend(operation.send(Request::MultiRead(namespace, reads)).await?.answers()?);
    }
    Ok(answers)
}
