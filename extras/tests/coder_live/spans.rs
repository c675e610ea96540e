//! What a runner's session tells `tracing`.

use futures::sink::drain;
use hashfirst::provisioner::{Config, Init, Session};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{common::*, support::sha256};

#[tokio::test]
async fn each_exchange_is_a_span_with_sizes_and_digests_and_the_logs_are_its_events() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .without_time()
        .with_target(false)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(file.reopen().unwrap());
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    let warning = field(1, [&b"\x08\x03"[..], &field(2, "a\nb")].concat());
    let answers = futures::StreamExt::then(
        saying(vec![warning.clone(), field(3, field(4, "back")), warning, PLAN]),
        async |answer| {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            answer
        },
    );
    let (mut session, sent) = (Session::open(drain(), answers, Config::new()), upload(&"sent!".into()).await);
    tokio::time::pause();
    assert_eq!(session.init(Init::new("template").modules(sent), drop, never()).await.unwrap().error(), None);
    session.request(PLAN, drop, never()).await.unwrap();
    let (init, request) = (
        format!("init{{template_size=8 sent_size=5 sent_digest={}", sha256(b"sent!")),
        "request{stage=\"plan\" request_size=2",
    );
    let expected = [
        format!(" WARN {init}}}: a\\nb"),
        format!(" INFO {init} received_size=4 received_digest={}}}: close", sha256(b"back")),
        format!(" WARN {request}}}: a\\nb"),
        format!(" INFO {request} response_size=2}}: close"),
    ];
    assert_eq!(std::fs::read_to_string(file).unwrap().lines().collect::<Vec<_>>(), expected);
}
