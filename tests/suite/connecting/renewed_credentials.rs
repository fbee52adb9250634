//! Credentials that change under a running client, and TLS options that go wrong.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rcgen::CertificateParams;
use zk_recipes::*;
use zk_recipes_testkit::Proxy;
use zk_recipes_tests::*;

use crate::connecting::security::{
    Authority, SECRET, assert_keeps_identity, sasl_server, tls_server,
};

pub(crate) async fn wait_for_error(client: &Client, cause: &str) {
    wait_until(async || {
        client.stats().last_error().is_some_and(|error| error.to_string().contains(cause))
    })
    .await;
    assert!(!client.state().is_final() && !client.state().is_connected());
}

/// pulsar-helm-chart 524
#[tokio::test]
async fn a_renewed_certificate_is_used_in_the_same_session_on_new_servers() {
    let authority = Authority::new("authority");
    let (server, directory) = tls_server(&authority, authority.issue()).await;
    let file = directory.path().join("client.pem");
    let trusted = authority.0.pem();
    let renew =
        |(certificate, key): (String, String)| std::fs::write(&file, certificate + &key).unwrap();
    renew(authority.issue());
    let proxy = Proxy::start(server.connect_string()).await.unwrap();
    let read = file.clone();
    let client = builder(proxy.connect_string()).tls_provider(move || {
        std::fs::read_to_string(&read).map(|pem| Tls::new(&trusted).identity(&pem, &pem))
    });
    let client = client.connect().await.unwrap();
    let session = client.create("/mine", "").ephemeral().await.unwrap().stat().ephemeral_owner();

    let mut expired = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    renew(authority.sign(expired));
    proxy.cut();
    wait_for_state(&client, ConnectionState::Suspended).await;
    proxy.heal();
    wait_for_error(&client, "refuses the client's certificate").await;
    std::fs::remove_file(&file).unwrap();
    wait_for_error(&client, "the TLS provider failed").await;

    renew(authority.issue());
    wait_for_state(&client, ConnectionState::Reconnected).await;
    assert_eq!((client.stats().session(), client.stats().lost_sessions()), (session, 0));
    assert!(client.exists("/mine").await.unwrap().is_some());
}

/// DataDog integrations-core 8046
#[tokio::test]
async fn an_encrypted_key_is_named_and_another_server_name_can_be_expected_on_new_servers() {
    let authority = Authority::new("authority");
    let named = authority.sign(CertificateParams::new(["zk.example".into()]).unwrap());
    let (server, _folder) = tls_server(&authority, named).await;
    let (certificate, key) = authority.issue();
    let tls = |key: &str| Tls::new(authority.0.pem()).identity(&certificate, key);
    let hosts = server.connect_string();
    for key in [
        key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY"),
        key.replacen("-\n", "-\nProc-Type: 4,ENCRYPTED\n", 1),
    ] {
        assert!(
            builder(hosts).tls(tls(&key)).build().unwrap_err().to_string().contains("is encrypted")
        );
    }
    for wrong in [tls(&key), tls(&key).server_name("other.example")] {
        wait_for_error(&builder(hosts).tls(wrong).build().unwrap(), "`Tls::server_name`").await;
    }

    let proxy = Proxy::start(hosts).await.unwrap();
    let timeout = Duration::from_secs(5);
    let client = builder(proxy.connect_string()).session_timeout(timeout);
    let client = client.tls(tls(&key).server_name("zk.example")).connect().await.unwrap();
    assert_eq!(client.stats().session_timeout(), Some(timeout));
    assert_keeps_identity(&client, &proxy, &builder(hosts).connect().await.unwrap()).await;
    let large = vec![7; 900_000];
    futures_util::future::try_join_all((0..20).map(|_| client.set("/mine", &large).into_future()))
        .await
        .unwrap();
    assert_eq!(client.get("/mine").await.unwrap().0, large);
    client.close().await.unwrap();
}

#[tokio::test]
async fn a_sasl_provider_may_be_wrong_or_panic_or_block_before_it_is_right() {
    let (server, _jaas) = sasl_server().await;
    let password = Arc::new(Mutex::new(SECRET));
    let asked = password.clone();
    let provider = move || {
        let password = *asked.lock().unwrap();
        assert_ne!(password, "panic", "this provider panics on purpose");
        Ok::<_, Error>(("me".to_owned(), password.to_owned()))
    };
    let options = |client: ClientBuilder| {
        client.connection_timeout(Duration::from_secs(3)).sasl_digest_md5_provider(provider)
    };
    let context = TestContext::on_hosts(server.connect_string(), options).await;
    context.client.create("/mine", "").acl([Acl::creator(Permissions::ALL)]).await.unwrap();

    *password.lock().unwrap() = "wrong";
    context.cut().await;
    context.proxy.heal();
    // 3.4 closes the connection without a word.
    wait_for_error(
        &context.client,
        if is_old_server().await {
            "without giving a session"
        } else {
            "refuses the client's credentials"
        },
    )
    .await;
    *password.lock().unwrap() = "panic";
    wait_for_error(&context.client, "the SASL provider panicked").await;
    let client = context.client.clone();
    let block = tokio::task::spawn_blocking(move || {
        let mut password = password.lock().unwrap();
        tokio::runtime::Handle::current().block_on(wait_for_error(&client, "has not answered"));
        *password = SECRET;
    });
    block.await.unwrap();
    wait_for_state(&context.client, ConnectionState::Reconnected).await;
    context.client.get("/mine").await.unwrap();
}

#[tokio::test]
async fn a_panic_of_the_acl_provider_is_an_error_that_says_so() {
    let context = TestContext::with_options(|client| {
        client.acl_provider(|_| panic!("this provider panics on purpose"))
    })
    .await;
    let client = &context.client;
    for error in [
        client.create("/a", "").await.unwrap_err(),
        client.transaction([Op::create("/a", "")]).await.unwrap_err(),
        with_timeout(PersistentNode::builder(client, "/a", "").start()).await.unwrap_err(),
        with_timeout(Lock::new(client, "/l").unwrap().acquire()).await.unwrap_err(),
        with_timeout(Queue::new(client, "/q").unwrap().put("")).await.unwrap_err(),
    ] {
        assert!(
            error.to_string().contains("the ACL provider panicked") && !error.may_have_applied(),
            "{error}"
        );
    }
    context.put("/s/api/1={}").await;
    let provider = discovery::Discovery::new(client, "/s").unwrap().provider("api");
    let provider =
        provider.filter(|_| panic!("this filter panics on purpose")).start().await.unwrap();
    assert!(
        provider.listing().problems().next().unwrap().to_string().contains("the filter panicked")
    );
}
