//! What the public API cannot reach.

use futures_util::FutureExt;

use super::Budget;

#[tokio::test]
async fn windows_shrink_to_a_fair_share_and_never_add_up_past_the_budget() {
    let budget = Budget::new(1000, 800);
    let mut first = budget.lease(100, u64::MAX).await.unwrap();
    assert_eq!(first.window(100, 0), 800);
    let mut second = budget.lease(100, u64::MAX).await.unwrap();
    assert_eq!(second.window(100, 0), 200, "only what is free");
    let mut third = Box::pin(budget.lease(100, u64::MAX));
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
    assert_eq!(Budget::new(10, 10).lease(100, u64::MAX).await.unwrap().window(100, 0), 100);
}
