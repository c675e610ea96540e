//! Each hash kernel alone, on one core, over pieces of 16 links.
//!
//! With `RUSTFLAGS='--cfg sha2_backend="soft"'`, H is `sha2`'s software path, as on a processor
//! without SHA instructions.

#[allow(dead_code, unused_imports)]
#[path = "../../src/protocol/kernel/mod.rs"]
mod kernel;

use std::{fs, hint::black_box, time::Instant};

use kernel::Chain;

use crate::support::{Bench, Case, MIB, Sample, data::tarball};

pub fn run(bench: &Bench) {
    let input = &tarball(bench.size(100 * MIB));
    let data = &fs::read(input).unwrap();
    let cases = kernel::available().into_iter().map(|kernel| {
        Case::new(format!("{}, forced", kernel.name), "", move || {
            let start = Instant::now();
            for piece in data.chunks(MIB as usize) {
                let links = piece.chunks(64 << 10).map(|link| Chain { state: [1; 8], blocks: link.as_chunks().0 });
                let mut chains: Vec<_> = links.collect();
                kernel::compress_with(&[kernel.forced()], &mut chains);
                black_box(chains);
            }
            Sample { time: start.elapsed(), memory: Vec::new() }
        })
    });
    bench.compare("100 MiB through each kernel", input, cases.collect());
}
