use std::path::PathBuf;

use hashfirst::archive::pack;
use quickcheck::{Arbitrary, Gen, QuickCheck};

use crate::{fixtures::*, support::noise};

#[derive(Debug, Clone)]
struct Item(PathBuf, Node);

impl Arbitrary for Item {
    fn arbitrary(g: &mut Gen) -> Self {
        let mut path = PathBuf::from("m");
        for _ in 0..u8::arbitrary(g) % 4 {
            path.push(g.choose(&["a", "a-b", "a.b", "模块", " ", &"d".repeat(78)]).unwrap());
        }
        // Lengths on both sides of the 100 bytes that a header holds.
        let stem = g.choose(&["f", "f\n", "f\\", "f=ß"]).unwrap().to_string();
        path.push(stem + &"x".repeat(*g.choose(&[0, 76, 77, 78, 79, 200]).unwrap()));
        let content = noise(u64::arbitrary(g), *g.choose(&[0, 1, 511, 512, 513, 140_000]).unwrap()).to_vec();
        Self(path, g.choose(&[Node::Folder, Node::File(content.clone()), Node::Script(content)]).unwrap().clone())
    }
}

#[test]
fn any_tree_survives_the_round_trip_and_keeps_its_digest() {
    fn holds(items: Vec<Item>) -> bool {
        let (source, copy) = (Workdir::with(&["m"], &[("m", Node::Folder)]), Workdir::new());
        let nodes: Snapshot = items.into_iter().map(|Item(path, node)| (path, node)).collect();
        nodes.iter().for_each(|(path, node)| source.put(path, node));
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let payload = payload(&pack(&source).await.unwrap()).await;
            hashfirst::archive::unpack(&payload, &copy).await.unwrap();
            let again = pack(&copy).await.unwrap();
            snapshot(&copy) == snapshot(&source) && again.upload().unwrap().digest() == payload.digest()
        })
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(40, 4)).tests(40).quickcheck(holds as fn(Vec<Item>) -> bool);
}
