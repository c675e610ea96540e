//! Version 1 on the wire. These sessions must keep passing in every release.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use hashfirst::{
    Frame, Limits,
    resumable::{Receiver, Sender},
    transport::{MemorySink, MemoryStream, pair},
};
use serde_json::Value;

use crate::{support::*, *};

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

/// Plays the recorded side that is not `ours`, and compares what ours writes.
async fn replay(session: &Value, ours: &str, (mut sink, mut stream): (MemorySink, MemoryStream)) {
    for message in session["messages"].as_array().unwrap() {
        let recorded = bytes(&message["hex"]);
        if message["from"] != ours {
            // A frame of another version does not decode, so the error is what arrives.
            let Ok(frame) = Frame::decode(recorded) else { continue };
            sink.send(frame).await.unwrap();
            continue;
        }
        let written = stream.next().await.unwrap().unwrap().encode();
        if message["kind"] == "refusal" {
            // Past the tag and the length; the detail that may follow is free text.
            assert!(written[..2] == recorded[..2] && written[3..].starts_with(&recorded[3..]), "{message}");
            continue;
        }
        let compared = recorded.len() - if message["kind"] == "offer" { 16 } else { 0 };
        assert_eq!(
            (hex::encode(&written[..compared]), written.len()),
            (hex::encode(&recorded[..compared]), recorded.len()),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn our_receiver_speaks_version_1() {
    let vectors = vector_json("two_way_v1.json");
    for session in vectors["sessions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|session| cfg!(feature = "zstd") || session["zstd"] != true)
    {
        let scene = Scene::new(bytes(&vectors["payload"]).into()).await;
        if session["partial"].is_string() {
            scene.leave_partial(&bytes(&session["partial"]));
        } else if session["present"] == true {
            fs::write(&scene.out, &scene.data).unwrap();
        }
        let limits = Limits::default().max_message_size(192).max_file_size(session["max_size"].as_u64().unwrap_or(150));
        let receiver = Receiver::new().limits(limits).window(64).wait(Duration::from_millis(1500));
        let ((sink, stream), far) = pair(&Limits::default());
        let undecodable = Frame::decode(bytes(&session["messages"][0]["hex"])).err().map(|error| Err(error.into()));
        let stream = futures::stream::iter(undecodable).chain(stream);
        let receiving = async {
            match session["pull"] == true {
                true => receiver.pull(sink, stream, scene.upload.digest(), &scene.out).await,
                false => receiver.receive_file(sink, stream, &scene.out).await,
            }
        };
        if tokio::join!(receiving, replay(session, "receiver", far)).0.is_ok() {
            scene.assert_arrived();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn our_sender_speaks_version_1() {
    let vectors = vector_json("two_way_v1.json");
    let upload = UploadOptions::new().max_message_size(192).bytes(bytes(&vectors["payload"])).await.unwrap();
    for session in vectors["sessions"].as_array().unwrap().iter().filter(|session| session["receiver_only"] != true) {
        let ((sink, stream), far) = pair(&Limits::default());
        let (sent, ()) = tokio::join!(Sender::new().send(sink, stream, &upload), replay(session, "sender", far));
        assert_eq!(
            sent.ok().map(|outcome| outcome.already_present()),
            session["max_size"].is_null().then(|| session["present"] == true)
        );
    }
}

#[tokio::test]
async fn every_recorded_message_decodes_and_encodes_to_the_same_bytes() {
    let vectors = vector_json("two_way_v1.json");
    let sessions = vectors["sessions"].as_array().unwrap().iter().filter(|session| session["name"] != "newer_version");
    let refusals = vectors["refusals"].as_array().unwrap();
    for message in sessions.flat_map(|session| session["messages"].as_array().unwrap()).chain(refusals) {
        assert_eq!(Frame::decode(bytes(&message["hex"])).unwrap().encode(), bytes(&message["hex"]));
    }
    for message in refusals {
        let frames = futures::stream::iter([Frame::decode(bytes(&message["hex"]))]);
        let Err(Error::Refused(refusal)) = Receiver::new().receive(futures::sink::drain(), frames).await else {
            panic!("{message}")
        };
        let name = message["reason"].as_str().unwrap();
        assert_eq!(format!("{:?}", refusal.reason()).to_uppercase(), name.replace('_', ""));
        assert_eq!(refusal.is_retryable(), ["INTERRUPTED", "UNAVAILABLE"].contains(&name));
        assert!(refusal.detail() == "why" && refusal.to_string().ends_with(" (the limit is 0): why"));
    }
}
