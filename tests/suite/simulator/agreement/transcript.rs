//! What a side has said, as lines that can be compared. They leave out only the times in stats, and the
//! order of what has none.

use zk_recipes::{Error, Stat};
use zk_recipes_connection::proto::{ReadResult, Reply, WatchEvent, WriteResult};

use super::requests::{Action, Response};

#[derive(Default)]
pub(super) struct Transcriber {
    /// The ids of all sessions so far.
    sessions: Vec<i64>,
}

impl Transcriber {
    pub(super) fn lines(&mut self, action: &Action, response: &Response) -> Vec<String> {
        self.sessions.extend(response.opened);
        let mut events: Vec<_> =
            response.events.iter().map(|(session, event)| self.event(*session, event)).collect();
        match action {
            // A server deletes a session's nodes in no order.
            Action::Reopen(_) => events.sort(),
            // A transport keeps the order of each watch's events, but not that among watches.
            _ => events.sort_by(|(a, _), (b, _)| a.cmp(b)),
        }
        let replies = response
            .replies
            .iter()
            .map(|reply| reply.as_ref().map_or_else(server_error, |r| self.reply(r)));
        replies
            .chain(events.into_iter().map(|(watch, event)| format!("{watch}: {event}")))
            .collect()
    }

    /// The watch, and what it has announced.
    fn event(&self, session: usize, event: &WatchEvent) -> (String, String) {
        match event {
            WatchEvent::Answered { path, outcome, stat } => {
                let stat = stat.as_ref().map(|stat| {
                    stat.as_ref().map(|s| s.map(|s| self.stat(&s))).map_err(server_error)
                });
                (
                    format!("Answered {session} {path}"),
                    format!("{:?} {stat:?}", outcome.as_ref().map_err(server_error)),
                )
            }
            WatchEvent::Changed { watched, kind, path } => {
                (format!("Changed {session} {watched}"), format!("{kind:?} {path}"))
            }
            WatchEvent::Fired { owner, kind, path } => {
                (format!("Fired {session} {path} {kind:?}"), owner.is_some().to_string())
            }
        }
    }

    fn reply(&self, reply: &Reply) -> String {
        match reply {
            Reply::Done => "Done".into(),
            Reply::Data(data, stat) => format!("Data {data:?} {}", self.stat(stat)),
            Reply::Stat(stat) => format!("Stat {:?}", stat.map(|stat| self.stat(&stat))),
            Reply::Children(names, stat) => {
                format!("Children {} {}", sorted(names), self.stat(stat))
            }
            Reply::Acl(acl, stat) => {
                // A session's identities have no order.
                let entries: Vec<_> =
                    acl.iter().map(|entry| format!("{entry:?} {}", entry.id())).collect();
                format!("Acl {} {}", sorted(&entries), self.stat(stat))
            }
            Reply::Ephemerals(paths) => format!("Ephemerals {}", sorted(paths)),
            Reply::Created(path, stat) if stat.czxid() <= 0 => format!("Created {path}"),
            Reply::Created(path, stat) => format!("Created {path} {}", self.stat(stat)),
            Reply::Answers(answers) => {
                let answer = |answer: &ReadResult| match answer {
                    ReadResult::Data(data, stat) => format!("{data:?} {}", self.stat(stat)),
                    ReadResult::Children(names) => sorted(names),
                    ReadResult::Stat(stat) => self.stat(stat),
                    ReadResult::Missing => "missing".into(),
                    ReadResult::Failed(error) => server_error(error),
                };
                format!("Answers {:?}", Vec::from_iter(answers.iter().map(answer)))
            }
            Reply::Written(results) => {
                let result = |result: &WriteResult| match result {
                    WriteResult::Created(path) => path.clone(),
                    WriteResult::Set(stat) => self.stat(stat),
                    WriteResult::Other => "done".into(),
                };
                format!("Written {:?}", Vec::from_iter(results.iter().map(result)))
            }
        }
    }

    /// A zxid counts without its epoch, which a standalone server does not have.
    fn stat(&self, stat: &Stat) -> String {
        let zxids = [stat.czxid(), stat.mzxid(), stat.pzxid()].map(|zxid| zxid as u32);
        let owner =
            stat.ephemeral_owner().map(|id| self.sessions.iter().position(|s| *s == i64::from(id)));
        let versions = [stat.version(), stat.cversion(), stat.aversion()];
        format!("{zxids:?} {versions:?} {owner:?} {} {}", stat.data_length(), stat.num_children())
    }
}

fn server_error(error: &Error) -> String {
    format!("{:?} {:?}", error.kind(), error.failed_op())
}

fn sorted(names: &[String]) -> String {
    let mut names = names.to_vec();
    names.sort();
    format!("{names:?}")
}
