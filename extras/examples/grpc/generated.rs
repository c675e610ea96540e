//! What `tonic-prost-build` would make of this schema, written out so that no `protoc` is needed.
//!
//! ```proto
//! message Envelope { oneof kind { string log = 1; Empty heartbeat = 2; bytes frame = 3; } }
//! service Jobs { rpc Session(stream Envelope) returns (stream Envelope); }
//! ```

use std::{
    convert::Infallible,
    future::{Ready, ready},
    net::SocketAddr,
    task::{Context, Poll},
};

use futures::Stream;
use tonic::{
    Request, Response, Status, Streaming,
    body::Body,
    codegen::{BoxFuture, Service, http},
    server::StreamingService,
    transport::{Endpoint, Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Envelope {
    #[prost(oneof = "Kind", tags = "1, 2, 3")]
    pub kind: Option<Kind>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Kind {
    #[prost(string, tag = "1")]
    Log(String),
    #[prost(message, tag = "2")]
    Heartbeat(()),
    #[prost(bytes = "bytes", tag = "3")]
    Frame(bytes::Bytes),
}

impl From<Kind> for Envelope {
    fn from(kind: Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

/// Opens a session.
pub async fn call(
    address: SocketAddr,
    outbound: impl Stream<Item = Envelope> + Send + 'static,
) -> Result<Streaming<Envelope>, hashfirst::BoxError> {
    let mut client = tonic::client::Grpc::new(Endpoint::from_shared(format!("http://{address}"))?.connect().await?);
    client.ready().await?;
    let path = http::uri::PathAndQuery::from_static("/Jobs/Session");
    Ok(client.streaming(Request::new(outbound), path, ProstCodec::default()).await?.into_inner())
}

/// Serves sessions on a free loopback port, in the background.
pub fn listen<S>(session: impl Fn(Streaming<Envelope>) -> S + Clone + Send + Sync + 'static) -> SocketAddr
where
    S: Stream<Item = Result<Envelope, Status>> + Send + 'static,
{
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).expect("a free port").with_nodelay(Some(true));
    let address = incoming.local_addr().expect("a bound socket");
    // Room for whole pieces in flight; HTTP/2's own windows are made for small messages.
    let server = Server::builder()
        .initial_stream_window_size(8 << 20)
        .initial_connection_window_size(8 << 20)
        .max_frame_size(1 << 20);
    tokio::spawn(server.serve_with_incoming(Jobs(session), incoming));
    address
}

#[derive(Clone)]
struct Jobs<F>(F);

impl<F: Fn(Streaming<Envelope>) -> S, S: Stream<Item = Result<Envelope, Status>>> StreamingService<Envelope>
    for Jobs<F>
{
    type Response = Envelope;
    type ResponseStream = S;
    type Future = Ready<Result<Response<S>, Status>>;

    fn call(&mut self, request: Request<Streaming<Envelope>>) -> Self::Future {
        ready(Ok(Response::new(self.0(request.into_inner()))))
    }
}

impl<F, S> Service<http::Request<Body>> for Jobs<F>
where
    F: Fn(Streaming<Envelope>) -> S + Clone + Send + 'static,
    S: Stream<Item = Result<Envelope, Status>> + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let jobs = self.clone();
        Box::pin(async move { Ok(tonic::server::Grpc::new(ProstCodec::default()).streaming(jobs, request).await) })
    }
}
