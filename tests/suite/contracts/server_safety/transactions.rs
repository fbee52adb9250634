//! Writes that are larger in the server's log than on the wire.

use rcgen::{CertificateParams, DnType};

use super::*;
use crate::connecting::security::{Authority, SECRET, sasl_server, tls_server};

/// Commits the largest transaction of creates that the client accepts, and restarts the server.
async fn commit_the_largest(mut servers: Servers, client: ClientBuilder) -> usize {
    let client = as_creator(client).await;
    let anyone = [Acl::anyone(Permissions::ALL)];
    let commit = async |count: usize| {
        let parent = Op::create(format!("/{count}"), "").acl(anyone.clone());
        let creates = std::iter::repeat_n(Op::create_sequential(format!("/{count}/"), ""), count);
        client.transaction([parent].into_iter().chain(creates)).await.map(drop)
    };
    let count = largest(16_383, commit).await;
    assert_eq!(count_children(&servers.restart(client).await, &format!("/{count}")).await, count);
    count
}

#[tokio::test]
async fn line_10_every_digest_identity_counts_on_new_servers() {
    let servers = Servers::one().await;
    let client = (0..5).fold(builder(&servers.hosts()), |client, n| {
        client.digest_auth(&format!("{n:ä<100}"), SECRET)
    });
    assert!(commit_the_largest(servers, client).await > 250);
}

#[tokio::test]
async fn line_10_a_sasl_identity_counts_on_new_servers() {
    let (server, _jaas) = sasl_server().await;
    let client = builder(server.connect_string())
        .sasl_digest_md5("me", SECRET)
        .digest_auth(&"u".repeat(200), "");
    assert!(commit_the_largest(Servers::One(server), client).await > 2000);
}

#[tokio::test]
async fn line_10_a_certificates_subject_counts_on_new_servers() {
    let authority = Authority::new("authority");
    let (server, _folder) = tls_server(&authority, authority.issue()).await;
    let mut subject = CertificateParams::new(["localhost".to_owned()]).unwrap();
    // The server writes an attribute that it does not know in hexadecimal.
    subject.distinguished_name.push(DnType::CustomDnType(vec![1, 2, 3, 4]), "x".repeat(500));
    let (certificate, key) = authority.sign(subject);
    let client = builder(server.connect_string())
        .tls(Tls::new(authority.0.pem()).identity(certificate, key));
    assert!(commit_the_largest(Servers::One(server), client).await > 500);
}

#[tokio::test]
async fn line_10_a_single_create_or_change_of_an_acl_can_grow_too_much() {
    let mut servers = Servers::one().await;
    let client = as_creator(builder(&servers.hosts()).digest_auth(&"u".repeat(100_000), "")).await;
    // The server removes entries that are equal, but these all differ.
    let acl =
        |entries: usize| (0..entries).map(|n| Acl::new("auth", &n.to_string(), Permissions::ALL));
    client.create("/a", "").await.unwrap();
    assert!(
        largest(63, async |entries| client.set_acl("/a", acl(entries)).await.map(drop)).await < 21
    );
    let create = async |entries| {
        client.create(format!("/{entries}"), [0; 500_000]).acl(acl(entries)).await.map(drop)
    };
    assert!(largest(63, create).await < 16);
    assert!(servers.restart(client).await.children("/").await.unwrap().len() > 2);
}

#[tokio::test]
async fn line_10_operations_whose_sizes_add_up_to_the_limit_are_accepted_on_new_servers() {
    let mut servers = Servers::one().await;
    let client = servers.creator().await;
    client.create("/p", "").await.unwrap();
    let op = Op::create_sequential("/p/", "");
    let count = client.max_transaction_size() / op.size(&client).unwrap();
    client.transaction(vec![op; count]).await.unwrap();
    assert_eq!(count_children(&servers.restart(client).await, "/p").await, count);
}
