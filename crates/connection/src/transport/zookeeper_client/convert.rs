//! Stats, ACLs and events, between the raw client's types and ours.

use zk_recipes_types::__private::{NO_PERMISSIONS, StatFields};
use zk_recipes_types::{Acl, Permissions, Stat};
use zookeeper_client as zk;

use crate::proto::ChangeKind;

const PERMISSIONS: [(Permissions, zk::Permission); 5] = [
    (Permissions::READ, zk::Permission::READ),
    (Permissions::WRITE, zk::Permission::WRITE),
    (Permissions::CREATE, zk::Permission::CREATE),
    (Permissions::DELETE, zk::Permission::DELETE),
    (Permissions::ADMIN, zk::Permission::ADMIN),
];

pub(super) fn stat_from_raw(raw: zk::Stat) -> Stat {
    let fields = StatFields {
        czxid: raw.czxid,
        mzxid: raw.mzxid,
        pzxid: raw.pzxid,
        ctime: raw.ctime,
        mtime: raw.mtime,
        version: raw.version,
        cversion: raw.cversion,
        aversion: raw.aversion,
        ephemeral_owner: raw.ephemeral_owner,
        data_length: raw.data_length,
        num_children: raw.num_children,
    };
    fields.into_stat()
}

pub(super) fn acl_from_raw(raw: &zk::Acl) -> Acl {
    let granted = PERMISSIONS.iter().filter(|(_, theirs)| raw.permission().has(*theirs));
    Acl::new(raw.scheme(), raw.id(), granted.fold(NO_PERMISSIONS, |all, (ours, _)| all | *ours))
}

pub(super) fn acl_to_raw(acl: &Acl) -> zk::Acl {
    let granted = PERMISSIONS.iter().filter(|(ours, _)| acl.permissions().contains(*ours));
    let permission = granted.fold(zk::Permission::NONE, |all, (_, theirs)| all | *theirs);
    zk::Acl::new(permission, zk::AuthId::new(acl.scheme(), acl.id()))
}

pub(super) fn change_from_raw(event: &zk::WatchedEvent) -> Option<ChangeKind> {
    match event.event_type {
        zk::EventType::NodeCreated => Some(ChangeKind::Created),
        zk::EventType::NodeDeleted => Some(ChangeKind::Deleted),
        zk::EventType::NodeDataChanged => Some(ChangeKind::Data),
        zk::EventType::NodeChildrenChanged => Some(ChangeKind::Children),
        zk::EventType::Session => None,
    }
}
