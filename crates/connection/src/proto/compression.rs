//! Curator's compression: plain gzip.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use flate2::{Compression, GzBuilder};
use zk_recipes_types::{Error, ErrorKind, Result};

/// How many bytes a payload may inflate to, unless the caller says otherwise.
pub const DEFAULT_MAX_INFLATED_SIZE: usize = 64 << 20;
/// How many bytes are inflated before other tasks get a turn.
const SLICE: usize = 128 << 10;

const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Packs data as Curator does.
pub fn deflate(data: &[u8]) -> Result<Vec<u8>> {
    let mut packed = Vec::new();
    // System 0 makes the header the same as Curator's.
    (GzBuilder::new().operating_system(0).buf_read(data, Compression::default()))
        .read_to_end(&mut packed)
        .map_err(|cause| Error::new(ErrorKind::Other, "compress", cause))?;
    Ok(packed)
}

/// Unpacks gzip data. Data that does not start with gzip's two magic bytes is plain, and stays as it is.
///
/// It lets other tasks run after each slice, since a small node can hold many megabytes.
///
/// # Errors
/// [`ErrorKind::InvalidData`], or [`ErrorKind::TooLarge`] as soon as `limit` bytes are passed.
pub async fn inflate(packed: &[u8], limit: usize) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    let source: Box<dyn Read + Send + Sync> = if packed.starts_with(&MAGIC) {
        Box::new(MultiGzDecoder::new(packed))
    } else {
        Box::new(packed)
    };
    let mut decoder = source.take((limit as u64).saturating_add(1));
    loop {
        let read = decoder.by_ref().take(SLICE as u64).read_to_end(&mut data).map_err(|cause| {
            Error::new(
                ErrorKind::InvalidData,
                "decompress",
                format!("the gzip data is corrupt: {cause}"),
            )
        })?;
        if read < SLICE {
            break;
        }
        tokio::task::yield_now().await;
    }
    if data.len() > limit {
        let cause = format!(
            "the data inflates to more than the limit of {limit} bytes; raise `max_inflated_size`"
        );
        return Err(Error::new(ErrorKind::TooLarge, "decompress", cause));
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_input_packs_as_curator_packs_it() {
        let packed = deflate(b"").unwrap();
        assert_eq!((&packed[..10], packed.len()), (&[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0][..], 20));
    }

    #[tokio::test]
    async fn inflating_stops_at_the_limit_and_at_broken_input() {
        let packed = deflate(&[7; 1000]).unwrap();
        assert_eq!(inflate(&packed, 1000).await.unwrap(), [7; 1000]);
        assert_eq!(inflate(&packed, 999).await.unwrap_err().kind(), ErrorKind::TooLarge);
        let mark_aborted = &packed[..packed.len() - 1];
        assert_eq!(inflate(mark_aborted, 1000).await.unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
