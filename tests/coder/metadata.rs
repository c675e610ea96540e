use std::collections::BTreeSet;

use hashfirst::provisioner::metadata::{Block, Item, Merged, Merger, Target, merge};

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

#[test]
fn attributes_collapse_when_equal_and_conflict_when_not_and_unset_is_no_value() {
    let block = |origin| Block::new("vm", origin);
    let plain = [
        block("a").hide(false).item(Item::new("icon", "an item")),
        block("b").icon("").daily_cost(0),
        block("c").hide(false),
        block("d"),
    ];
    let merged = merge(targets(), plain.clone().into_iter().chain([Block::new("disk", "e")])).unwrap();
    let attributes = |id| merged.resource(id).map(|found| (found.hide(), found.icon(), found.daily_cost()));
    assert_eq!(
        ["vm", "disk", "a"].map(attributes),
        [Some((Some(false), Some(""), Some(0))), Some((None, None, None)), None]
    );
    for (late, key, first) in [
        (block("z").hide(true), "hide", "a"),
        (block("z").icon("x"), "icon", "b"),
        (block("z").daily_cost(1), "daily_cost", "b"),
    ] {
        let conflict = merge(targets(), plain.clone().into_iter().chain([late])).unwrap_err();
        assert_eq!((conflict.key(), conflict.is_attribute(), conflict.origins()), (key, true, [first, "z"]));
    }
}

#[test]
fn a_later_block_can_win_and_the_report_holds_no_value() {
    let blocks = [
        Block::new("vm", "module")
            .item(Item::new("k", "hunter2").sensitive(true))
            .item(Item::new("l", ""))
            .daily_cost(1),
        Block::new("vm", "wrapper\n").item(Item::new("k", "hunter3")),
        Block::new("vm", "template").item(Item::new("k", "hunter4")).daily_cost(2),
    ];
    let merged = Merger::new().later_wins(true).merge(targets(), blocks).unwrap();
    assert_eq!(merged.items("vm"), [Item::new("k", "hunter4").sensitive(true), Item::new("l", "")]);
    assert_eq!(merged.resource("vm").unwrap().daily_cost(), Some(2));
    let report: Vec<_> =
        merged.overridden().iter().map(|found| (found.conflict().key(), found.conflict().origins())).collect();
    assert_eq!(
        report,
        [("k", ["module", "wrapper\n"]), ("k", ["wrapper\n", "template"]), ("daily_cost", ["module", "template"])]
    );
    let shown = format!("{} {merged:?}", merged.overridden()[0]);
    assert!(shown.contains("in wrapper\\n; the later") && !shown.contains("hunter"), "{shown}");
}

#[test]
fn a_target_can_pass_its_blocks_on_to_the_resource_that_runs_it() {
    let passing = |from, to| Target::other(from, "coder_agent").passes_to(to);
    let targets = [
        Target::resource("vm").passes_to("app"),
        passing("app", "agent"),
        passing("agent", "vm"),
        passing("circle", "circle"),
        passing("lost", "typo"),
    ];
    let merged =
        merge(targets, ["app", "agent", "vm", "circle", "lost"].map(|id| Block::new(id, "").item(Item::null(id))))
            .unwrap();
    assert_eq!(merged.items("vm"), ["app", "agent", "vm"].map(Item::null));
    assert_eq!(
        merged.unplaced().iter().map(|found| found.block().resource_id()).collect::<Vec<_>>(),
        ["circle", "lost"]
    );
}

#[test]
fn no_item_is_lost_sensitivity_never_falls_and_without_conflicts_order_changes_only_order() {
    let mut without_conflicts = 0;
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut blocks = Vec::new();
        for _ in 0..random.usize(..6) {
            let mut block = Block::new(["vm", "disk", "a"][random.usize(..3)], "");
            for _ in 0..random.usize(..4) {
                block = block.item(
                    Item::new(random.char('a'..='d'), (random.u8(..6) / 5).to_string()).sensitive(random.u8(..4) == 0),
                );
            }
            blocks.push(match random.u8(..6) {
                0 => block.hide(random.bool()),
                1 => block.icon(random.char('a'..='b')),
                2 => block.daily_cost(random.i32(0..2)),
                _ => block,
            });
        }
        let merged = Merger::new().later_wins(true).merge(targets(), blocks.clone()).unwrap();
        for block in blocks.iter().filter(|block| merged.unplaced().iter().all(|unplaced| unplaced.block() != *block)) {
            for item in block.items() {
                let kept: Vec<_> =
                    merged.items(block.resource_id()).iter().filter(|kept| kept.key() == item.key()).collect();
                let is_reported = merged.overridden().iter().any(|found| {
                    (found.conflict().resource_id(), found.conflict().key()) == (block.resource_id(), item.key())
                });
                assert!(
                    kept.len() == 1
                        && kept[0].is_sensitive() >= item.is_sensitive()
                        && (kept[0].value() == item.value() || is_reported),
                    "seed {seed}"
                );
            }
        }
        let unordered = |merged: &Merged| {
            ["vm", "disk"].map(|id| {
                merged.resource(id).map(|found| {
                    let items: BTreeSet<_> =
                        found.items().iter().map(|item| format!("{item:?} {:?}", item.value())).collect();
                    (items, found.hide(), found.icon().map(str::to_owned), found.daily_cost())
                })
            })
        };
        random.shuffle(&mut blocks);
        let shuffled = merge(targets(), blocks).ok();
        assert_eq!(
            shuffled.as_ref().map(unordered),
            merged.overridden().is_empty().then(|| unordered(&merged)),
            "seed {seed}"
        );
        without_conflicts += usize::from(shuffled.is_some());
    }
    assert!((200..1800).contains(&without_conflicts));
}

#[cfg(unix)]
#[test]
#[ignore = "needs Go"]
fn go_reads_the_result_as_the_fields_of_a_resource() {
    let block =
        Block::new("vm", "").item(Item::new("a", "ü").sensitive(true)).item(Item::null("b")).item(Item::new("c", ""));
    let merged = merge(targets(), [block.hide(true).icon("/i.svg").daily_cost(-3)]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [crate::common::field(1, "vm"), merged.resource("vm").unwrap().encode()].concat()).unwrap();
    let printed = crate::go::peer().args(["resource", "-file"]).arg(file.path()).output().unwrap().stdout;
    let expected = "vm hide=true icon=/i.svg cost=-3\na=ü sensitive=true null=false\nb= sensitive=false null=true\nc= sensitive=false null=false\n";
    assert_eq!(String::from_utf8(printed).unwrap(), expected);
}
