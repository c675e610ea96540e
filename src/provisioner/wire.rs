//! Coder's messages as they travel, unchecked. The later stages' messages stay opaque.

use bytes::Bytes;
use prost::{Message, Oneof};

use super::{Error, Stage};
use crate::protocol::{
    Digest, Frame, ProtocolError,
    wire::{ChunkPiece, DataUpload, FileUpload},
};

/// An entry of two bytes on the wire can take 150 in memory.
const MAX_ENTRIES: usize = 1 << 16;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Request {
    #[prost(oneof = "Ask", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub(super) member: Option<Ask>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Ask {
    #[prost(message, tag = "1")]
    Config(Config),
    #[prost(bytes, tag = "2")]
    Parse(Bytes),
    #[prost(message, tag = "3")]
    Init(InitRequest),
    #[prost(bytes, tag = "4")]
    Plan(Bytes),
    #[prost(bytes, tag = "5")]
    Apply(Bytes),
    #[prost(bytes, tag = "6")]
    Graph(Bytes),
    #[prost(message, tag = "7")]
    Cancel(()),
    #[prost(message, tag = "8")]
    File(FileUpload),
}

impl Ask {
    pub(super) fn parse(message: &Bytes) -> Result<Self, Error> {
        Ok(decode::<Request>(message)?.member.ok_or(ProtocolError::EmptyMessage)?)
    }

    pub(super) fn into_bytes(self) -> Bytes {
        Request { member: Some(self) }.encode_to_vec().into()
    }

    pub(super) fn wrap(frame: Frame) -> Bytes {
        Self::File(frame.to_wire()).into_bytes()
    }

    pub(super) fn stage(&self) -> Option<Stage> {
        match self {
            Self::Parse(_) => Some(Stage::Parse),
            Self::Plan(_) => Some(Stage::Plan),
            Self::Apply(_) => Some(Stage::Apply),
            Self::Graph(_) => Some(Stage::Graph),
            _ => None,
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Config(_) => "config",
            Self::Parse(_) => "parse",
            Self::Init(_) => "init",
            Self::Plan(_) => "plan",
            Self::Apply(_) => "apply",
            Self::Graph(_) => "graph",
            Self::Cancel(()) => "cancel",
            Self::File(_) => "a file message",
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Response {
    #[prost(oneof = "Answer", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub(super) member: Option<Answer>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Answer {
    #[prost(message, tag = "1")]
    Log(Log),
    #[prost(bytes, tag = "2")]
    Parse(Bytes),
    #[prost(message, tag = "3")]
    Init(InitComplete),
    #[prost(bytes, tag = "4")]
    Plan(Bytes),
    #[prost(bytes, tag = "5")]
    Apply(Bytes),
    #[prost(bytes, tag = "6")]
    Graph(Bytes),
    #[prost(message, tag = "7")]
    DataUpload(DataUpload),
    #[prost(message, tag = "8")]
    ChunkPiece(ChunkPiece),
}

impl Answer {
    pub(super) fn parse(message: &Bytes) -> Result<Self, Error> {
        let count = decode::<Census>(message)?.init.map_or(0, |init| init.timings.len() + init.modules.len());
        if count > MAX_ENTRIES {
            return Err(Error::TooManyEntries { count, max: MAX_ENTRIES });
        }
        Ok(decode::<Response>(message)?.member.ok_or(ProtocolError::EmptyMessage)?)
    }

    pub(super) fn into_bytes(self) -> Bytes {
        Response { member: Some(self) }.encode_to_vec().into()
    }

    /// Responses have no failure frame, so any other frame fails the init.
    pub(super) fn wrap(frame: Frame) -> Bytes {
        match frame {
            Frame::Header(header) => Self::DataUpload(header.to_wire()),
            Frame::Piece(piece) => Self::ChunkPiece(piece.to_wire()),
            other => Self::Init(InitComplete::failed(other.unexpected("a piece"))),
        }
        .into_bytes()
    }

    pub(super) fn stage(&self) -> Option<Stage> {
        match self {
            Self::Parse(_) => Some(Stage::Parse),
            Self::Plan(_) => Some(Stage::Plan),
            Self::Apply(_) => Some(Stage::Apply),
            Self::Graph(_) => Some(Stage::Graph),
            _ => None,
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Log(_) => "a log",
            Self::Parse(_) => Stage::Parse.completion(),
            Self::Init(_) => "InitComplete",
            Self::Plan(_) => Stage::Plan.completion(),
            Self::Apply(_) => Stage::Apply.completion(),
            Self::Graph(_) => Stage::Graph.completion(),
            Self::DataUpload(_) => "a header",
            Self::ChunkPiece(_) => "a piece",
        }
    }

    pub(super) fn is_successful_plan(&self) -> bool {
        matches!(self, Self::Plan(complete) if !decode::<PlanComplete>(complete).is_ok_and(|plan| !plan.error.is_empty()))
    }
}

#[derive(Message)]
struct PlanComplete {
    #[prost(bytes = "bytes", tag = "1")]
    error: Bytes,
}

/// Counts the list entries of a [`Response`] without allocating them.
#[derive(Message)]
struct Census {
    #[prost(message, optional, tag = "3")]
    init: Option<InitCensus>,
}

#[derive(Message)]
struct InitCensus {
    #[prost(message, repeated, tag = "2")]
    timings: Vec<()>,
    #[prost(message, repeated, tag = "3")]
    modules: Vec<()>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Config {
    #[prost(string, tag = "1")]
    pub(super) provisioner_log_level: String,
    #[prost(string, optional, tag = "2")]
    pub(super) template_id: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub(super) template_version_id: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct InitRequest {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) template_source_archive: Bytes,
    #[prost(bool, tag = "3")]
    pub(super) omit_module_files: bool,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) initial_module_tar_hash: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct InitComplete {
    #[prost(string, tag = "1")]
    pub(super) error: String,
    #[prost(message, repeated, tag = "2")]
    pub(super) timings: Vec<Timing>,
    #[prost(message, repeated, tag = "3")]
    pub(super) modules: Vec<Module>,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) module_files: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub(super) module_files_hash: Bytes,
}

impl InitComplete {
    pub(super) fn failed(error: impl ToString) -> Self {
        Self { error: error.to_string(), ..Self::default() }
    }
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Log {
    #[prost(int32, tag = "1")]
    pub(super) level: i32,
    #[prost(string, tag = "2")]
    pub(super) output: String,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Timing {
    #[prost(message, optional, tag = "1")]
    pub(super) start: Option<Timestamp>,
    #[prost(message, optional, tag = "2")]
    pub(super) end: Option<Timestamp>,
    #[prost(string, tag = "3")]
    pub(super) action: String,
    #[prost(string, tag = "4")]
    pub(super) source: String,
    #[prost(string, tag = "5")]
    pub(super) resource: String,
    #[prost(string, tag = "6")]
    pub(super) stage: String,
    #[prost(int32, tag = "7")]
    pub(super) state: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(super) struct Timestamp {
    #[prost(int64, tag = "1")]
    pub(super) seconds: i64,
    #[prost(int32, tag = "2")]
    pub(super) nanos: i32,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Module {
    #[prost(string, tag = "1")]
    pub(super) source: String,
    #[prost(string, tag = "2")]
    pub(super) version: String,
    #[prost(string, tag = "3")]
    pub(super) key: String,
    #[prost(string, tag = "4")]
    pub(super) dir: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct FileRequest {
    #[prost(string, tag = "1")]
    pub(super) file_id: String,
    #[prost(int32, tag = "2")]
    pub(super) upload_type: i32,
}

/// Only the fields that `coder_metadata` sets.
#[derive(Message)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "4")]
    pub(super) metadata: Vec<Metadata>,
    #[prost(bool, tag = "5")]
    pub(super) hide: bool,
    #[prost(string, tag = "6")]
    pub(super) icon: String,
    #[prost(int32, tag = "8")]
    pub(super) daily_cost: i32,
}

#[derive(Message)]
pub(super) struct Metadata {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(string, tag = "2")]
    pub(super) value: String,
    #[prost(bool, tag = "3")]
    pub(super) sensitive: bool,
    #[prost(bool, tag = "4")]
    pub(super) is_null: bool,
}

/// Byte fields share the message's buffer.
pub(super) fn decode<M: Message + Default>(message: &Bytes) -> Result<M, ProtocolError> {
    M::decode(message.clone()).map_err(ProtocolError::malformed)
}

/// A hash field that may be left out.
pub(super) fn optional_digest(hash: &[u8]) -> Result<Option<Digest>, ProtocolError> {
    if hash.is_empty() {
        return Ok(None);
    }
    Digest::from_slice(hash).map(Some).ok_or(ProtocolError::HashLength { actual: hash.len() })
}
