//! The trait implementations that many opaque types have in common.

/// Implements `Debug` with the fields that are listed, and no others. That keeps payloads and
/// credentials out of it.
#[macro_export]
#[doc(hidden)]
macro_rules! __debug_fields {
    ($type:ident $(<$($generic:ident),+>)? $(, |$this:ident| $($field:ident: $value:expr),+)?) => {
        impl $(<$($generic),+>)? ::std::fmt::Debug for $type $(<$($generic),+>)? {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                $(let $this = self;)?
                f.debug_struct(stringify!($type))
                    $($(.field(stringify!($field), &$value))+)?
                    .finish_non_exhaustive()
            }
        }
    };
}

/// Implements `Stream` for a tuple struct that wraps a boxed stream, and adds an inherent `next`
/// method.
#[macro_export]
#[doc(hidden)]
macro_rules! __boxed_stream {
    ($type:ident $(<$generic:ident>)?, $item:ty) => {
        impl $(<$generic>)? $type $(<$generic>)? {
            /// The next item, or `None` at the end. It is cancel-safe.
            pub async fn next(&mut self) -> Option<$item> {
                ::futures_util::StreamExt::next(&mut self.0).await
            }
        }

        impl $(<$generic>)? ::futures_core::Stream for $type $(<$generic>)? {
            type Item = $item;

            fn poll_next(
                mut self: ::std::pin::Pin<&mut Self>,
                cx: &mut ::std::task::Context<'_>,
            ) -> ::std::task::Poll<Option<$item>> {
                self.0.as_mut().poll_next(cx)
            }
        }

        $crate::__debug_fields!($type $(<$generic>)?);
    };
}
