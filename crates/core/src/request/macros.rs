//! The options and the traits that every request has.

/// Implements the common options, `IntoFuture` and `Debug` for a request type. The type needs a
/// field `operation` and an `async fn run(&mut self)`. `name` identifies the operation in spans and
/// metrics.
macro_rules! request {
    ($name:literal: $request:ident -> $output:ty) => {
        impl $request {
            /// Uses this policy instead of the client's.
            pub fn retry_policy(mut self, policy: impl $crate::retry::RetryPolicy) -> Self {
                self.operation.policy = Some(Box::new($crate::retry::to_connection_policy(policy)));
                self
            }

            /// Fails with [`Timeout`](crate::ErrorKind::Timeout) at this instant, retries included.
            /// Nothing is sent after it.
            pub fn deadline(mut self, deadline: std::time::Instant) -> Self {
                self.operation.limit = zk_recipes_connection::operation::TimeLimit::At(deadline);
                self
            }

            /// Sets the [`deadline`](Self::deadline) to this long from when the request is awaited.
            pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
                self.operation.limit = zk_recipes_connection::operation::TimeLimit::After(timeout);
                self
            }
        }

        impl IntoFuture for $request {
            type Output = $crate::Result<$output>;
            type IntoFuture = $crate::reply::Reply<$output>;

            fn into_future(mut self) -> Self::IntoFuture {
                let span = self.operation.start_span($name);
                let run = async move {
                    self.operation.begin();
                    let result = self.run().await;
                    self.operation.report($name, result.as_ref().err());
                    result
                };
                // Instrument the future only if the span is enabled, so that a pending request
                // takes less memory.
                $crate::reply::Reply(match span {
                    Some(span) => Box::pin(tracing::Instrument::instrument(run, span)),
                    None => Box::pin(run),
                })
            }
        }

        zk_recipes_types::__private::debug_fields!($request);
    };
}

pub(super) use request;
