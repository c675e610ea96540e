use hashfirst::provisioner::metadata::{Block, Item, Target, merge};

fn targets() -> [Target; 4] {
    [
        Target::resource("vm"),
        Target::other("vm", "coder_app"),
        Target::resource("disk"),
        Target::other("a", "coder_agent"),
    ]
}

#[test]
fn blocks_become_one_list_a_resource_in_order_and_sensitivity_sticks() {
    let (user, password, region) =
        (Item::new("username", "admin"), Item::new("password", "hunter2"), Item::null("region"));
    let blocks = [
        Block::new("vm", "module").item(user.clone()).item(password.clone()),
        Block::new("disk", "module").item(Item::new("username", "other")),
        Block::new("vm", "template").item(region.clone()).item(password.clone().sensitive(true)).item(user.clone()),
        Block::new("vm", "late").item(password.clone()),
    ];
    let merged = merge(targets(), blocks.clone()).unwrap();
    assert_eq!(merged.items("vm"), [user, password.sensitive(true), region]);
    assert_eq!(merged.resources().map(|(id, items)| (id, items.len())).collect::<Vec<_>>(), [("vm", 3), ("disk", 1)]);
    assert!(!format!("{merged:?} {blocks:?}").contains("hunter2"));
}

#[test]
fn two_values_for_one_key_name_both_origins_and_neither_value() {
    for (first, second) in
        [(Item::new("k", "hunter2").sensitive(true), Item::new("k", "hunter3")), (Item::null("k"), Item::new("k", ""))]
    {
        let blocks = [Block::new("vm", "module").item(first), Block::new("vm", "template").item(second)];
        let conflict = merge(targets(), blocks).unwrap_err();
        assert_eq!((conflict.resource_id(), conflict.key(), conflict.origins()), ("vm", "k", ["module", "template"]));
        let shown = format!("{conflict} {conflict:?}");
        assert!(shown.contains("in module and another in template") && !shown.contains("hunter"), "{shown}");
    }
}

#[test]
fn a_block_for_an_agent_or_an_unknown_id_is_reported() {
    let blocks = ["a", "typo"].map(|id| Block::new(id, "template").item(Item::new("k", "v")));
    let merged = merge(targets(), blocks.clone()).unwrap();
    let reported: Vec<_> = merged.unplaced().iter().map(|found| (found.block(), found.target_kind())).collect();
    assert_eq!(reported, [(&blocks[0], Some("coder_agent")), (&blocks[1], None)]);
    assert_eq!(merged.resources().count(), 0);
}
