//! Reading a node as a value.

use zk_recipes_types::__private::{Cause, ErrorExt, debug_fields, run_user_code};

use super::read::Get;
use crate::reply::Reply;
use crate::{Result, Stat};

type Decoder<T> = Box<dyn FnOnce(&[u8]) -> Result<T, Cause> + Send + Sync>;

/// Reads a node and decodes its data, returning the value and the stat. Set options such as a
/// timeout on the [`Get`], before calling [`decode`](Get::decode) or `json`.
///
/// # Errors
/// [`NoNode`](crate::ErrorKind::NoNode), [`NoAuth`](crate::ErrorKind::NoAuth), and
/// [`InvalidData`](crate::ErrorKind::InvalidData) if the decoder fails or panics.
#[must_use = "requests do nothing unless awaited"]
pub struct GetDecoded<T> {
    pub(super) get: Get,
    pub(super) decoder: Decoder<T>,
}

impl<T: 'static> IntoFuture for GetDecoded<T> {
    type Output = Result<(T, Stat)>;
    type IntoFuture = Reply<(T, Stat)>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { get, decoder } = self;
        let path = get.path.clone();
        Reply(Box::pin(async move {
            let (data, stat) = get.await?;
            let path = path?;
            let value = run_user_code("decode", "decoder", || decoder(&data));
            Ok((value.map_err(|error| error.with_gzip_hint(&data).with_path(path))?, stat))
        }))
    }
}

debug_fields!(GetDecoded<T>);
