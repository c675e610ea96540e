//! The private messages against what Go writes and reads.

use bytes::Bytes;
use prost::Message;
use serde_json::Value;

use super::{
    MAX_MESSAGE_SIZE,
    server::inline_len,
    wire,
    wire::{Answer, Ask},
};
use crate::protocol::{
    Digest, Frame, Split, Splitter, UploadType,
    wire::{ChunkPiece, DataUpload, FailedFile, FileUpload, Member},
};

fn vectors(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("{}/tests/vectors/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap())
        .unwrap()
}

/// Builds a value from the vectors' JSON, where a missing key is the default.
trait FromJson {
    fn from_json(json: &Value) -> Self;
}

macro_rules! from_json {
    ($($type:ty = |$json:ident| $value:expr;)*) => {
        $(impl FromJson for $type { fn from_json($json: &Value) -> Self { $value } })*
    };
}

macro_rules! messages {
    ($($type:ty { $($field:ident)* })*) => {
        from_json!($($type = |json| Self { $($field: FromJson::from_json(&json[stringify!($field)])),* };)*);
    };
}

macro_rules! oneofs {
    ($($type:ty { $($key:literal => $variant:path),* })*) => {
        from_json!($($type = |json| {
let mut message = Self::default();
message.member = None$(.or(json.get($key).map(FromJson::from_json).map($variant)))*;
message
};)*);
    };
}

impl<T: FromJson> FromJson for Option<T> {
    fn from_json(json: &Value) -> Self {
        (!json.is_null()).then(|| T::from_json(json))
    }
}

impl<T: FromJson> FromJson for Vec<T> {
    fn from_json(json: &Value) -> Self {
        json.as_array().into_iter().flatten().map(T::from_json).collect()
    }
}

from_json! {
    () = |_json| ();
    bool = |json| json.as_bool().unwrap_or_default();
    i32 = |json| i64::from_json(json).try_into().unwrap();
    u32 = |json| i64::from_json(json).try_into().unwrap();
    i64 = |json| json.as_i64().unwrap_or_default();
    String = |json| json.as_str().unwrap_or_default().to_owned();
    Bytes = |json| match json {
        // A later stage's message, which is opaque here; field 1 of each completion is its error.
        Value::Object(_) => FailedFile::from_json(json).encode_to_vec().into(),
        _ => hex::decode(String::from_json(json)).unwrap().into(),
    };
}

messages! {
    DataUpload { upload_type data_hash file_size chunks }
    ChunkPiece { data full_data_hash piece_index checkpoint inner_checkpoints inner_spacing }
    FailedFile { error }
    wire::Config { provisioner_log_level template_id template_version_id }
    wire::InitRequest { template_source_archive omit_module_files initial_module_tar_hash }
    wire::InitComplete { error timings modules module_files module_files_hash }
    wire::Log { level output }
    wire::Timing { start end action source resource stage state }
    wire::Timestamp { seconds nanos }
    wire::Module { source version key dir }
    wire::FileRequest { file_id upload_type }
}

oneofs! {
    FileUpload { "data_upload" => Member::DataUpload, "chunk_piece" => Member::ChunkPiece, "error" => Member::Error }
    wire::Request {
        "config" => Ask::Config, "parse" => Ask::Parse, "init" => Ask::Init, "plan" => Ask::Plan,
        "apply" => Ask::Apply, "graph" => Ask::Graph, "cancel" => Ask::Cancel, "file" => Ask::File
    }
    wire::Response {
        "log" => Answer::Log, "parse" => Answer::Parse, "init" => Answer::Init, "plan" => Answer::Plan,
        "apply" => Answer::Apply, "graph" => Answer::Graph, "data_upload" => Answer::DataUpload,
        "chunk_piece" => Answer::ChunkPiece
    }
}

fn check<M: Message + Default + FromJson + PartialEq + std::fmt::Debug>(case: &Value) {
    let (name, wire) = (&case["name"], Bytes::from_json(&case["hex"]));
    let decoded = wire::decode::<M>(&wire);
    // Go takes a wrong wire type for an unknown field. No Coder peer depends on that.
    if case["ok"] == false || name == "wrong_wire_type_is_unknown_field" {
        return assert!(decoded.is_err(), "{name}");
    }
    let expected = M::from_json(&case["fields"]);
    assert_eq!(decoded.as_ref(), Ok(&expected), "{name}");
    // Go writes unknown fields back, last.
    let written = [expected.encode_to_vec().into(), Bytes::from_json(&case["fields"]["_unknown"])].concat();
    assert_eq!(written, case.get("reencoded_hex").map_or(wire, Bytes::from_json), "{name}");
}

#[test]
fn every_message_is_written_and_read_as_go_does() {
    let vectors = vectors("messages.json");
    for case in ["encode", "decode"].iter().flat_map(|list| vectors[list].as_array().unwrap()) {
        let check = match case["type"].as_str().unwrap().split_once('.').unwrap().1 {
            "DataUpload" => check::<DataUpload>,
            "ChunkPiece" => check::<ChunkPiece>,
            "FailedFile" => check::<FailedFile>,
            "FileUpload" => check::<FileUpload>,
            "Config" => check::<wire::Config>,
            "InitRequest" => check::<wire::InitRequest>,
            "Request" => check::<wire::Request>,
            "Response" => check::<wire::Response>,
            "Log" => check::<wire::Log>,
            "Timing" => check::<wire::Timing>,
            "Module" => check::<wire::Module>,
            "FileRequest" => check::<wire::FileRequest>,
            "CancelRequest" | "Empty" => check::<()>,
            other => panic!("no check for {other}"),
        };
        check(case);
    }
}

#[test]
fn frames_are_wrapped_as_go_wraps_them() {
    for case in vectors("split.json")["split"].as_array().unwrap().iter().filter(|case| case["ok"] == true) {
        let (size, seed) = (case["size"].as_u64().unwrap() as usize, case["seed"].as_u64().unwrap() as usize);
        // The vectors' formula counts up by one, except at multiples of 251 and 65521.
        let ramp: Vec<u8> = (0..512).map(|byte| byte as u8).collect();
        let mut data = Vec::with_capacity(size);
        while let i = data.len()
            && i < size
        {
            let run = (251 - i % 251).min(65521 - i % 65521).min(size - i);
            data.extend_from_slice(&ramp[(i + i / 251 + i / 65521 + seed) % 256..][..run]);
        }
        let splitter = Splitter::with_split(UploadType::MODULE_FILES, data, Split::coder()).unwrap();
        let pieces = case["pieces"].as_array().into_iter().flatten().map(|piece| &piece["encoded"]);
        assert_eq!(pieces.clone().count(), splitter.pieces().len());
        let frames = splitter.pieces().map(Frame::Piece).zip(pieces);
        for (frame, encoded) in frames.chain([(Frame::Header(splitter.header()), &case["header_encoded"])]) {
            for (key, message) in [("request", Ask::wrap(frame.clone())), ("response", Answer::wrap(frame))] {
                assert_eq!(encoded[key]["sha256"], Digest::of(&message).to_string(), "{key} of size {size}");
            }
        }
    }
}

#[test]
fn the_inline_threshold_is_coders() {
    for case in vectors("split.json")["inline_threshold"].as_array().unwrap() {
        let len = inline_len(&FromJson::from_json(&case["other_fields"]), case["module_files_len"].as_u64().unwrap());
        assert_eq!(case["inline_response_len"], len);
        assert_eq!(case["chunked"], len > MAX_MESSAGE_SIZE as u64);
    }
}

#[test]
fn times_before_1970_survive_and_impossible_ones_read_as_none() {
    use std::time::{Duration, UNIX_EPOCH};
    // Windows counts from 1601, in steps of 100 ns.
    let (before, after) =
        if cfg!(windows) { (Duration::new(11_000_000_000, 200), 700) } else { (Duration::new(62135596799, 250), 7) };
    let (start, end) = (UNIX_EPOCH - before, UNIX_EPOCH + Duration::new(5, after));
    let mut timing = super::Timing::new(start, end, 9.into());
    assert_eq!((timing.start(), timing.end(), i32::from(timing.state())), (Some(start), Some(end), 9));
    timing.0.start = Some(wire::Timestamp { seconds: i64::MAX, nanos: i32::MAX });
    timing.0.end = Some(wire::Timestamp { seconds: i64::MIN, nanos: -1 });
    assert_eq!((timing.start(), timing.end()), (None, None));
}
