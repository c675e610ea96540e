//! Under the Coder profile, our bytes and verdicts are Coder's.

use std::cell::Cell;

use futures::{StreamExt, stream};
use hashfirst::{
    ChunkPiece, DataBuilder, DataUpload, Frame, Limits, Payload, ProtocolError, Receiver, Split, Splitter,
    UploadOptions, UploadType,
};
use serde_json::{Value, json};

use crate::{protocol_error, support::*};

fn int(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap_or("")).unwrap()
}

fn header(fields: &Value) -> Result<DataUpload, ProtocolError> {
    let upload_type = (int(&fields["upload_type"]) as i32).into();
    DataUpload::new(upload_type, &bytes(&fields["data_hash"]), int(&fields["file_size"]), int(&fields["chunks"]) as i32)
}

fn piece(fields: &Value) -> Result<ChunkPiece, ProtocolError> {
    let [seed, offset, len] = ["seed", "offset", "len"].map(|key| int(&fields["data"][key]) as u64);
    ChunkPiece::new(formula(seed, offset, len), &bytes(&fields["full_data_hash"]), int(&fields["piece_index"]) as i32)
}

fn code(error: &ProtocolError) -> &'static str {
    use ProtocolError::*;
    match error {
        HashLength { .. } => "hash_length",
        NegativeSize { .. } => "size_negative",
        OverLimit { .. } => "size_over_limit",
        NegativeCount { .. } => "count_negative",
        TooManyPieces { .. } => "count_over_limit",
        ForeignPiece { .. } | PieceHashLength { .. } => "piece_hash_differs",
        SurplusPiece { .. } => "piece_after_last",
        OutOfOrder { .. } | NegativeIndex { .. } => "piece_out_of_order",
        SizeOverflow { .. } => "piece_overflows_size",
        Truncated { .. } | NoHeader => "pieces_missing",
        SizeShort { .. } => "size_short",
        DigestMismatch { .. } => "digest_differs",
        SenderFailed { .. } => "sender_failed",
        SecondHeader => "second_header",
        PieceBeforeHeader { .. } => "piece_before_header",
        EmptyMessage => "empty_message",
        other => panic!("Coder has no such verdict: {other}"),
    }
}

fn accepted(payload: &Payload) -> Value {
    json!({"accepted": true, "len": payload.size(), "sha256": sha256(&payload.to_bytes()).to_string()})
}

fn build(case: &Value) -> Result<Payload, (usize, &'static str, ProtocolError)> {
    let opened = header(&case["header"]).and_then(|header| DataBuilder::new(header, &Limits::coder()));
    let mut builder = opened.map_err(|error| (0, "header", error))?;
    let pieces = case["pieces"].as_array().unwrap();
    for (position, fields) in pieces.iter().enumerate() {
        piece(fields).and_then(|piece| builder.add(piece)).map_err(|error| (position + 1, "piece", error))?;
    }
    builder.complete().map_err(|error| (pieces.len() + 1, "finish", error))
}

#[test]
fn the_builder_gives_coders_verdict_at_coders_step() {
    let cases = vector_json("builder.json")["builder"].as_array().unwrap().clone();
    assert_eq!(cases.len(), 59);
    for case in cases {
        let verdict = match build(&case) {
            Ok(payload) => accepted(&payload),
            Err((step, stage, error)) => {
                json!({"accepted": false, "step": step, "stage": stage, "reason": code(&error)})
            }
        };
        assert_eq!(verdict, case["verdict"], "{}", case["name"]);
    }
}

#[tokio::test]
async fn the_receiver_gives_coders_verdict_and_reads_as_far() {
    let cases = vector_json("builder.json")["streams"].as_array().unwrap().clone();
    assert_eq!(cases.len(), 14);
    for case in cases {
        let read = Cell::new(0);
        let frames = stream::iter(case["messages"].as_array().unwrap()).map(|message| {
            read.set(read.get() + 1);
            match message.as_object().unwrap().iter().next() {
                Some((kind, fields)) if kind == "header" => header(fields).map(Frame::Header),
                Some((kind, fields)) if kind == "piece" => piece(fields).map(Frame::Piece),
                Some((_, text)) => Ok(Frame::Failed(text.to_string())),
                None => Frame::decode(Vec::new()),
            }
        });
        let mut verdict = match Receiver::new().limits(Limits::coder()).receive(frames).await {
            Ok(payload) => accepted(&payload),
            failed => {
                json!({"accepted": false, "reason": code(&protocol_error(failed)).replace("pieces_missing", "stream_ended")})
            }
        };
        verdict["messages_read"] = read.get().into();
        assert_eq!(verdict, case["verdict"], "{}", case["name"]);
    }
}

#[tokio::test]
async fn both_splitters_write_coders_bytes() {
    let cases = vector_json("split.json")["split"].as_array().unwrap().clone();
    assert_eq!(cases.len(), 8);
    for case in cases {
        let data = formula(int(&case["seed"]) as u64, 0, int(&case["size"]) as u64);
        let splitter = Splitter::with_split(UploadType::MODULE_FILES, data.clone(), Split::coder());
        let upload = UploadOptions::new().split(Split::coder()).bytes(data).await;
        assert_eq!([splitter.is_ok(), upload.is_ok()], [case["ok"] == true; 2]);
        let (Ok(splitter), Ok(upload)) = (splitter, upload) else { continue };
        let frames: Vec<_> = upload.frames().collect().await;
        assert!(
            [Frame::Header(splitter.header())]
                .into_iter()
                .chain(splitter.pieces().map(Frame::Piece))
                .eq(frames.clone())
        );
        let pieces = case["pieces"].as_array().unwrap().iter().map(|piece| &piece["encoded"]);
        let expected: Vec<_> =
            [&case["header_encoded"]].into_iter().chain(pieces).map(|forms| forms["file_upload"].clone()).collect();
        let encoded = frames
            .iter()
            .map(Frame::encode)
            .map(|bytes| json!({"len": bytes.len(), "sha256": sha256(&bytes).to_string()}));
        assert_eq!(encoded.collect::<Vec<_>>(), expected);
    }
}
