//! Cooperative revocation: asking a holder to release a lock.
//!
//! As in Curator, the request overwrites the data of the holder's node. That data is the holder's
//! id, so it is first copied to an *id backup*: a child of `<lock>.revoked` with the node's name.

use futures_util::future::try_join_all;
use zk_recipes_core::{Client, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::with_id;
use zk_recipes_toolkit::{Hold, Participant, retry_until_connected};

/// The data of a lock node whose revocation has been requested, as in Curator.
const REVOKE_MESSAGE: &str = "__REVOKE__";

fn backup_parent_path(lock_path: &ZPath) -> String {
    format!("{lock_path}.revoked")
}

fn id_backup_path(node_path: &ZPath) -> String {
    let lock_path = node_path.parent().unwrap_or_else(ZPath::root);
    format!("{}/{}", backup_parent_path(&lock_path), node_path.name())
}

/// Asks `holder` to release the lock. Returns false if its node no longer exists.
pub(crate) async fn request_revocation(client: &Client, holder: &Participant) -> Result<bool> {
    // The backup is best effort: the request is sent even without the permission to create it.
    let create_backup = || client.create(id_backup_path(holder.path()), holder.id()).idempotent();
    if create_backup()
        .with_container_parents()
        .await
        .is_err_and(|error| error.kind() == ErrorKind::Unsupported)
    {
        let _ = create_backup().with_parents().await;
    }
    match client.set(holder.path(), REVOKE_MESSAGE).idempotent().await {
        Err(error) if error.kind() == ErrorKind::NoNode => Ok(false),
        result => result.map(|_| true),
    }
}

/// Waits until the revocation of `hold` is requested, or until it is lost.
pub(crate) async fn wait_for_revocation(hold: &Hold) {
    let client = hold.session().client();
    let requested = retry_until_connected(&client, |session| async move {
        loop {
            match session.get(hold.path()).watch().await? {
                (data, ..) if data == REVOKE_MESSAGE.as_bytes() => return Ok(()),
                (.., watcher) => drop(watcher.await?),
            }
        }
    });
    match hold.while_held(requested).await {
        Some(Err(_)) => hold.lost().await,
        // The holder is about to release the lock, which would orphan the backup.
        Some(Ok(())) => hold.session().delete(id_backup_path(hold.path())).if_exists().detach(),
        None => {}
    }
}

/// Replaces the id of each participant that has a revocation request with its backup, if readable.
pub(crate) async fn restore_ids(
    client: &Client,
    participants: Vec<Participant>,
) -> Result<Vec<Participant>> {
    let restore_id = |participant: Participant| async move {
        let id_backup = if participant.id() == REVOKE_MESSAGE {
            client.get(id_backup_path(participant.path())).await.ok()
        } else {
            None
        };
        Ok(match id_backup {
            Some((id, _)) => with_id(participant, String::from_utf8_lossy(&id).into_owned()),
            None => participant,
        })
    };
    try_join_all(Vec::from_iter(participants.into_iter().map(restore_id))).await
}

/// Deletes the id backups whose lock nodes no longer exist.
pub(crate) async fn delete_orphaned_backups(client: &Client, lock_path: &ZPath) -> Result<()> {
    for name in client.children(backup_parent_path(lock_path)).await.unwrap_or_default() {
        let node_path = lock_path.child(name)?;
        if client.exists(&node_path).await.is_ok_and(|stat| stat.is_none()) {
            client.delete(id_backup_path(&node_path)).if_exists().detach();
        }
    }
    Ok(())
}
