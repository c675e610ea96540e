//! Sits between `object_store` and its HTTP client.
//!
//! By itself, `object_store` gives a whole request 30 seconds however well it moves, and hides an answer's
//! status from its caller.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::TryStreamExt;
use md5::{Digest, Md5};
use object_store::{
    ClientOptions, PutPayload,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
        HttpResponseBody, HttpService, ReqwestConnector,
    },
};
use tokio::{sync::watch, time::timeout};

use crate::{
    protocol::{KIB, plain_text},
    runtime::{Halt, Task, offload},
};

/// A body goes out in slices of this size, each of which tells when it has been written.
const SLICE: usize = 64 * KIB;
/// How many stall timeouts the answer to a write may take. The system's buffers may still hold megabytes of
/// it, and completing a multipart upload can take minutes.
const PATIENCE_AFTER_A_WRITE: u32 = 10;
/// Codes with status 400 that the link causes, so that the same request may pass the next time.
const PASSING: [&str; 5] =
    ["BadDigest", "IncompleteBody", "InvalidDigest", "RequestTimeout", "XAmzContentSHA256Mismatch"];

#[derive(Debug, Clone, Copy)]
pub(super) struct Connector {
    pub(super) sends_checksums: bool,
    pub(super) stall_timeout: Duration,
    /// Whether the user has asked for a limit on whole requests.
    pub(super) keeps_timeout: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options = if self.keeps_timeout { options.clone() } else { options.clone().with_timeout_disabled() };
        Ok(HttpClient::new(Watched { inner: ReqwestConnector::default().connect(&options)?, settings: *self }))
    }
}

#[derive(Debug)]
struct Watched {
    inner: HttpClient,
    settings: Connector,
}

#[async_trait::async_trait]
impl HttpService for Watched {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let ((mut head, body), Connector { stall_timeout, sends_checksums, .. }) =
            (request.into_parts(), self.settings);
        let patience = stall_timeout.saturating_mul(if head.method.is_safe() { 1 } else { PATIENCE_AFTER_A_WRITE });
        // The source of an instance's keys is asked in another way after a 403.
        let is_for_keys = head.headers.contains_key("x-aws-ec2-metadata-token-ttl-seconds");
        let (written, mut moves) = watch::channel(());
        let body = if body.as_bytes().is_some() {
            drop(written);
            body
        } else {
            let blocks: Vec<Bytes> = HttpResponseBody::new(body).bytes_stream().try_collect().await?;
            if sends_checksums && head.method == "PUT" {
                let checksum = content_md5(blocks.clone())
                    .await
                    .map_err(|halt| HttpError::new(HttpErrorKind::Unknown, crate::Error::from(halt)))?;
                head.headers.insert(
                    "content-md5",
                    checksum.try_into().map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?,
                );
            }
            sliced(&blocks, written)
        };
        let stalled = async {
            while within(stall_timeout, moves.changed()).await?.is_ok() {}
            within(patience, std::future::pending()).await
        };
        let (head, body) = tokio::select! {
            response = self.inner.execute(HttpRequest::from_parts(head, body)) => response,
            stalled = stalled => stalled,
        }?
        .into_parts();

        let (mut chunks, mut body) = (body.bytes_stream(), Vec::new());
        while let Some(chunk) = within(patience, chunks.try_next()).await?? {
            body.extend_from_slice(&chunk);
        }
        let region = head.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        match Rejected::of(head.status.as_u16(), region, &body).filter(|_| !is_for_keys) {
            Some(rejected) if PASSING.contains(&&*rejected.code) => {
                Err(HttpError::new(HttpErrorKind::Request, std::io::Error::other(rejected.to_string())))
            }
            // A kind that `object_store` does not retry.
            Some(rejected) => Err(HttpError::new(HttpErrorKind::Unknown, rejected)),
            None => Ok(HttpResponse::from_parts(head, body.into())),
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, HttpError> {
    let stalled = |_| HttpError::new(HttpErrorKind::Timeout, crate::Error::Stalled { timeout: limit });
    timeout(limit, work).await.map_err(stalled)
}

/// The oldest of S3's checksums. SeaweedFS, for one, accepts the newer `x-amz-checksum` headers and ignores them.
fn content_md5(blocks: Vec<Bytes>) -> Task<String, Halt> {
    offload(move || BASE64_STANDARD.encode(blocks.iter().fold(Md5::new(), Md5::chain_update).finalize()))
}

/// The HTTP client drops each slice once it has written it, which is the only sign of progress that it gives.
fn sliced(blocks: &[Bytes], written: watch::Sender<()>) -> HttpRequestBody {
    let slices = blocks.iter().flat_map(|block| block.chunks(SLICE).map(|slice| block.slice_ref(slice)));
    slices.map(|data| Bytes::from_owner(Slice { data, written: written.clone() })).collect::<PutPayload>().into()
}

struct Slice {
    data: Bytes,
    written: watch::Sender<()>,
}

impl AsRef<[u8]> for Slice {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        self.written.send_replace(());
    }
}

/// An answer that another attempt would get too.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the bucket answered with status {status}, {hint}{}", if code.is_empty() { String::new() } else { format!(" ({code}: {message})") })]
pub(super) struct Rejected {
    status: u16,
    hint: String,
    code: String,
    message: String,
}

impl Rejected {
    fn of(status: u16, region: Option<&str>, body: &[u8]) -> Option<Self> {
        let element = |name: &str| {
            let text = String::from_utf8_lossy(body);
            text.split_once(&format!("<{name}>"))
                .and_then(|(_, rest)| rest.split_once('<'))
                .map(|(text, _)| plain_text(text))
                .unwrap_or_default()
        };
        let hint = match (status, region) {
            (301, Some(region)) => format!("as it lies in another region; set AWS_REGION to {}", plain_text(region)),
            (301, None) => "as it lies in another region than AWS_REGION".into(),
            (400, _) => "a bad request".into(),
            (401 | 403, _) => "as the keys are wrong or lack this permission".into(),
            (404, _) if element("Code") == "NoSuchBucket" => "as it does not exist".into(),
            (405 | 411 | 413 | 501, _) => "as it does not support the request".into(),
            _ => return None,
        };
        Some(Self { status, hint, code: element("Code"), message: element("Message") })
    }
}
