//! Matrix products with inputs rounded to bfloat16 and sums in f32, at up to twice the f32 rate.
//!
//! Two neighbouring depths share one 32-bit word, so this is the f32 product at half the depth, with another
//! instruction in the middle.

use super::gemm::{Left, Packed, Products, multiply_with};
use super::lanes::{F32, Lanes, lanes};
use super::memory::{Block, Rows};
use pulp::x86::V4;
use std::arch::x86_64::*;
use std::cell::RefCell;
use std::mem::transmute;

type V = F32<V4>;

thread_local! {
    /// The rounded left-hand side, and its size in words.
    static LEFT: RefCell<(Block, usize)> = RefCell::new((Block::zeroed(0), 0));
}

/// On AMD's processors alone: Intel's run this instruction no faster than f32.
pub fn products() -> Option<Products<V>> {
    let is_amd = __cpuid(0).ebx == u32::from_le_bytes(*b"Auth");
    // SAFETY: the processor has every feature that these two enable.
    (is_amd && V4::is_available() && is_x86_feature_detected!("avx512bf16")).then_some(Products {
        seal: |right, depth| unsafe { seal(right, depth) },
        multiply: |left, right, out, add| unsafe { multiply(left, right, out, add) },
    })
}

// SAFETY, for every `transmute` here: all of these types are 512 plain bits.

/// Each lane of `even` and of `odd`, rounded, in one word.
#[inline]
#[target_feature(enable = "avx512f")]
fn interleave(even: V, odd: V) -> V {
    let [even, odd] = [even, odd].map(|lanes| unsafe { transmute::<V, __m512i>(lanes) });
    let (even, odd) =
        (_mm512_add_epi32(even, _mm512_set1_epi32(0x8000)), _mm512_add_epi32(odd, _mm512_set1_epi32(0x8000)));
    let words = _mm512_or_si512(_mm512_srli_epi32::<16>(even), _mm512_and_si512(odd, _mm512_set1_epi32(!0xffff)));
    unsafe { transmute::<__m512i, V>(words) }
}

/// Row k of `into` takes rows 2k and 2k + 1 of `from`. They may be one matrix.
#[inline]
#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq")]
fn pair_rows(from: Rows<f32>, into: Rows<f32>) {
    for pair in 0..from.rows.div_ceil(2) {
        lanes!(V, c in from.cols => {
            let odd = if 2 * pair + 1 < from.rows { V::load(from.row(2 * pair + 1), c) } else { V::of(0.0) };
            interleave(V::load(from.row(2 * pair), c), odd).store(unsafe { into.row_mut(pair) }, c);
        });
    }
}

#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq")]
fn seal(right: &Packed<V>, depth: usize) {
    for panel in right.panels(depth) {
        pair_rows(panel, panel);
    }
}

#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512bf16")]
fn multiply(left: Left<f32>, right: &Packed<V>, out: Rows<f32>, add: bool) {
    let (rows, cols) = match left {
        Left::Plain(a) => (a.rows, a.cols.div_ceil(2)),
        Left::Transposed(a) => (a.rows.div_ceil(2), a.cols),
    };
    // An odd number of cache lines keeps the rows from sharing cache sets.
    let stride = (cols.div_ceil(V::COUNT) | 1) * V::COUNT;
    let (mut block, mut words) = LEFT.replace((Block::zeroed(0), 0));
    if words < rows * stride {
        (block, words) = (Block::zeroed(4 * rows * stride), rows * stride);
    }
    let paired = block.matrix::<f32>(0, rows, cols, stride);
    let left = match left {
        Left::Plain(a) => {
            for row in 0..rows {
                let (from, into) = (a.row(row), unsafe { paired.row_mut(row) });
                lanes!(V, c in cols => {
                    let (low, high) = (V::load(from, 2 * c), V::load(from, (2 * c + V::COUNT).min(from.len())));
                    let words = unsafe { _mm512_cvtne2ps_pbh(transmute::<V, __m512>(high), transmute::<V, __m512>(low)) };
                    unsafe { transmute::<__m512bh, V>(words) }.store(into, c);
                });
            }
            Left::Plain(paired)
        }
        Left::Transposed(a) => {
            pair_rows(a, paired);
            Left::Transposed(paired)
        }
    };
    multiply_with(left, right, out, add, |a, b, sum| unsafe {
        let (a, b) = (transmute::<V, __m512bh>(a), transmute::<V, __m512bh>(b));
        transmute::<__m512, V>(_mm512_dpbf16_ps(transmute::<V, __m512>(sum), a, b))
    });
    LEFT.set((block, words));
}
