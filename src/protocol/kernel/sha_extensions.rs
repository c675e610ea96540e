//! The SHA instructions, with the rounds of two or four chains interleaved.

use std::{arch::x86_64::*, array::from_fn};

use multiversion::{multiversion, target::match_target};

use super::{Block, Kernel, ROUND_CONSTANTS, Words, step};

pub(super) fn interleaved() -> Option<[Kernel; 2]> {
    (is_x86_feature_detected!("sha") && is_x86_feature_detected!("sse4.1")).then_some([
        Kernel { name: "sha x4", width: 4, fewest: 4, step: |chains, count| step(chains, count, dispatch::<4>) },
        Kernel { name: "sha x2", width: 2, fewest: 2, step: |chains, count| step(chains, count, dispatch::<2>) },
    ])
}

/// The macro checks the processor, which is what makes the call safe.
#[multiversion(targets("x86_64+sha+sse4.1"))]
fn dispatch<const N: usize>(states: &mut [Words; N], blocks: [&[Block]; N]) {
    match_target! {
        "x86_64+sha+sse4.1" => compress(states, blocks),
        _ => states.iter_mut().zip(blocks).for_each(|(state, blocks)| super::compress256(state, blocks)),
    }
}

#[target_feature(enable = "sha,sse4.1")]
fn compress<const N: usize>(states: &mut [Words; N], blocks: [&[Block]; N]) {
    let pack = |[a, b, c, d]: [u32; 4]| _mm_set_epi32(a as i32, b as i32, c as i32, d as i32);
    // The instructions want a state as these two halves, with the first word on top.
    let mut abef: [__m128i; N] = from_fn(|chain| pack([0, 1, 4, 5].map(|word| states[chain][word])));
    let mut cdgh: [__m128i; N] = from_fn(|chain| pack([2, 3, 6, 7].map(|word| states[chain][word])));
    let big_endian = _mm_set_epi64x(0x0c0d_0e0f_0809_0a0b, 0x0405_0607_0001_0203);
    for (index, _) in blocks[0].iter().enumerate() {
        let before = (abef, cdgh);
        let mut schedule = [[_mm_setzero_si128(); 4]; N];
        for chain in 0..N {
            let (halves, _) = blocks[chain][index].as_chunks();
            for quad in 0..4 {
                let bytes =
                    _mm_set_epi64x(i64::from_le_bytes(halves[2 * quad + 1]), i64::from_le_bytes(halves[2 * quad]));
                schedule[chain][quad] = _mm_shuffle_epi8(bytes, big_endian);
            }
        }
        macro_rules! four_rounds {
            ($($quad:literal)*) => {$(
                let constants = pack([3, 2, 1, 0].map(|round| ROUND_CONSTANTS[4 * $quad + round]));
                for chain in 0..N {
                    let words = &mut schedule[chain];
                    if $quad >= 4 {
                        let [oldest, older, newer, newest] = [0, 1, 2, 3].map(|age| words[($quad + age) % 4]);
                        let sum = _mm_add_epi32(_mm_sha256msg1_epu32(oldest, older), _mm_alignr_epi8::<4>(newest, newer));
                        words[$quad % 4] = _mm_sha256msg2_epu32(sum, newest);
                    }
                    let input = _mm_add_epi32(words[$quad % 4], constants);
                    cdgh[chain] = _mm_sha256rnds2_epu32(cdgh[chain], abef[chain], input);
                    abef[chain] = _mm_sha256rnds2_epu32(abef[chain], cdgh[chain], _mm_shuffle_epi32::<0x0e>(input));
                }
            )*};
        }
        four_rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for chain in 0..N {
            abef[chain] = _mm_add_epi32(abef[chain], before.0[chain]);
            cdgh[chain] = _mm_add_epi32(cdgh[chain], before.1[chain]);
        }
    }
    let unpack = |half: __m128i| {
        [
            _mm_extract_epi32::<3>(half),
            _mm_extract_epi32::<2>(half),
            _mm_extract_epi32::<1>(half),
            _mm_extract_epi32::<0>(half),
        ]
    };
    for chain in 0..N {
        let ([a, b, e, f], [c, d, g, h]) = (unpack(abef[chain]), unpack(cdgh[chain]));
        states[chain] = [a, b, c, d, e, f, g, h].map(|word| word as u32);
    }
}
