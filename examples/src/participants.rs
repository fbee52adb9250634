//! Printing who holds a lock or leads an election, and who waits.

use serde_json::json;
use zk_recipes::Participant;

use crate::{Output, escaped};

/// Prints a line for each participant. The first `holders` of them have this `role`.
pub async fn print_participants(
    participants: &[Participant],
    holders: usize,
    role: &str,
    output: &Output,
) {
    for (position, participant) in participants.iter().enumerate() {
        let kind = if position < holders { role } else { "WAITER" };
        let id = participant.id();
        let path = participant.path().as_str();
        let session = participant.session().map(|session| session.to_string());
        let age = participant.age();
        let age_text = age.map_or("?".to_owned(), |age| format!("{}s", age.as_secs()));
        let text = || {
            format!(
                "{kind:<7}{} {} {age_text} {}",
                escaped(path),
                session.as_deref().unwrap_or("?"),
                escaped(id)
            )
            .trim_end()
            .to_owned()
        };
        let age_ms = age.map(|age| age.as_millis() as u64);
        output.print(json!({ "type": kind, "id": id, "path": path, "position": participant.position(), "session": session, "age_ms": age_ms }), text).await;
    }
}
