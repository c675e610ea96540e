//! What the public API cannot reach.

use futures::FutureExt;

use super::Budget;

#[tokio::test]
async fn windows_shrink_to_a_fair_share_and_never_add_up_past_the_budget() {
    let budget = Budget::new(1000, 800);
    let mut first = budget.lease(100).await.unwrap();
    assert_eq!(first.window(100, 0), 800);
    let mut second = budget.lease(100).await.unwrap();
    assert_eq!(second.window(100, 0), 200, "only what is free");
    let mut third = Box::pin(budget.lease(100));
    assert!((&mut third).now_or_never().is_none());
    assert_eq!(first.window(100, 800), 800, "a promise is kept");
    assert_eq!(first.window(100, 0), 300);
    let mut third = third.await.unwrap();
    assert_eq!([second.window(100, 0), third.window(100, 0)], [300, 300]);
    drop((second, third));
    assert_eq!(first.window(100, 0), 800);
}

#[tokio::test]
async fn a_piece_larger_than_the_budget_still_gets_its_turn() {
    assert_eq!(Budget::new(10, 10).lease(100).await.unwrap().window(100, 0), 100);
}

#[cfg(feature = "zstd")]
#[test]
fn a_compressed_piece_must_be_one_frame_of_exactly_its_length() {
    use crate::{ChunkPiece, ProtocolError};

    let frame = |len| zstd::bulk::compress(&vec![7; len], 1).unwrap();
    let unsized_frame = |len| zstd::stream::encode_all(&vec![7; len][..], 1).unwrap();
    let expand = |data: Vec<u8>| super::compression::expand(ChunkPiece::new(data, &[0; 32], 3).unwrap(), 4096);
    for good in [frame(4096), unsized_frame(4096)] {
        assert_eq!(expand(good).unwrap().data()[..], [7; 4096]);
    }
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];
    for bad in [
        frame(4095),
        frame(4097),
        unsized_frame(16 << 20),
        [frame(4096), vec![0]].concat(),
        [frame(4096), skippable.into()].concat(),
        [frame(2048), frame(2048)].concat(),
        Vec::new(),
    ] {
        assert_eq!(expand(bad), Err(ProtocolError::BadCompression { index: 3, expected: 4096 }));
    }
}
