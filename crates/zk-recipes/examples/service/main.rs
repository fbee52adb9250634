//! A whole service: `service [CONNECT_STRING] [PORT]`. Start several, on different ports.
//!
//! For each order such as `/shop/orders/17`, with `{"items": 3}`, the fleet keeps an invoice at `/shop/invoices/17`.
//!
//! | File | What it shows |
//! |---|---|
//! | `main.rs` | Connecting, HTTP and the signal to stop |
//! | `billing.rs` | Layered configuration, registration, a controller under a leader, a pool of workers, and a graceful stop |
//! | `health.rs` | What to tell a load balancer |
//! | `tests.rs` | All of that through failures, on the simulator: `cargo test --example service --all-features` |

#![expect(clippy::disallowed_methods, reason = "an application uses Tokio's timers")]

mod billing;
mod health;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::FutureExt;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use zk_recipes::Client;
use zk_recipes::discovery::Instance;

use crate::billing::Billing;
use crate::health::Health;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let servers = args.next().unwrap_or("localhost:2181".into());
    let port = args.next().map_or(Ok(8080), |port| port.parse())?;
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    let port = listener.local_addr()?.port();
    let me = Instance::new("billing", "127.0.0.1", port).with_id(format!("127.0.0.1:{port}"));

    let stop = shutdown().shared();
    let client = Client::builder(servers).namespace("shop").connect().await?;
    let billing = tokio::select! {
        billing = Billing::start(&client, me) => billing?,
        () = stop.clone() => return Ok(client.close().await?),
    };
    println!("serving /health and /metrics on port {port}");
    let routes = routes(billing.health(), metrics.clone());
    let outcome: Result<(), Box<dyn Error>> = tokio::select! {
        outcome = billing.run(stop) => outcome.map_err(Into::into),
        outcome = axum::serve(listener, routes) => outcome.map_err(Into::into),
        () = fold_histograms(metrics) => Ok(()),
    };
    // Whatever this process still holds passes to the others now, and not a session timeout later.
    let closed = client.close().await;
    outcome?;
    Ok(closed?)
}

fn routes(health: Health, metrics: PrometheusHandle) -> Router {
    let report = async move || match health.check() {
        Ok(text) => (StatusCode::OK, text + "\n"),
        Err(text) => (StatusCode::SERVICE_UNAVAILABLE, text + "\n"),
    };
    Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .route("/health", get(report))
}

/// The recorder keeps every sample until this is done.
async fn fold_histograms(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}

/// SIGTERM, as an orchestrator sends it, or Ctrl-C.
async fn shutdown() {
    #[cfg(unix)]
    if let Ok(mut term) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        return tokio::select! { _ = term.recv() => {}, _ = tokio::signal::ctrl_c() => {} };
    }
    let _ = tokio::signal::ctrl_c().await;
}
