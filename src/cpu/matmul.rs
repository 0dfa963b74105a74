//! Matrix products over all events.

use super::Cpu;
use super::gemm::{Left, Packed, Products, TILE_ROWS, pieces};
use super::lanes::{Lanes, Real, add_scaled, lanes};
use super::memory::Rows;
use crate::kernels::{Activation, Matmul, PAIR_EXPONENT, WeightGradient};

/// One row of each of `Matmul`'s matrices.
#[inline(always)]
fn activate<V: Lanes>(activation: Activation, a: &[V::Real], out: &mut [V::Real], activated: &mut [V::Real]) {
    match activation {
        Activation::None => {}
        Activation::Tanh => {
            lanes!(V, c in out.len() => { V::load(out, c).tanh().store(out, c); });
        }
        Activation::SiluResidual => {
            lanes!(V, c in out.len() => {
                V::load(out, c).mul_add(V::load(out, c).sigmoid(), V::load(a, c)).store(activated, c);
            });
        }
        Activation::PairExp => {
            for (part, scale) in out.rchunks_mut(a.len()).zip([-1.0, 2.0, -1.0, 2.0]) {
                lanes!(V, c in part.len() => {
                    (V::load(part, c) * V::of(scale)).clamp(PAIR_EXPONENT).exp().store(part, c);
                });
            }
        }
    }
}

impl<V: Lanes> Cpu<V> {
    /// `matrix` as the right-hand side of a product, or its transpose.
    pub(super) fn pack(matrix: Rows<V::Real>, transpose: bool) -> Packed<V> {
        let (depth, cols) = if transpose { (matrix.cols, matrix.rows) } else { (matrix.rows, matrix.cols) };
        let packed = Packed::new(depth, cols);
        Self::parallel(
            matrix.rows,
            Packed::<V>::WIDTH.max(64),
            #[inline(always)]
            |rows| {
                for row in rows {
                    if transpose {
                        packed.set_column(row, matrix.row(row))
                    } else {
                        packed.set_row(row, matrix.row(row))
                    }
                }
            },
        );
        packed
    }

    pub(super) fn matmul(&self, op: &Matmul) {
        let ([a, b, out], [bias, activated]) =
            (self.mats([op.a, op.b, op.out]), self.optional([op.bias, op.activated]));
        let (right, Products { seal, multiply }) = (Self::pack(b, op.transpose_b), self.products);
        seal(&right, a.cols);
        Self::parallel(
            a.rows,
            8 * TILE_ROWS,
            #[inline(always)]
            |rows| {
                multiply(Left::Plain(a.rows(rows.clone())), &right, out.rows(rows.clone()), op.add);
                for row in rows {
                    let out = unsafe { out.row_mut(row) };
                    if let Some(bias) = bias {
                        add_scaled::<V>(&mut out[..bias.cols], Real::of(1.0), bias.row(0));
                    }
                    let activated = activated.map_or(&mut [][..], |all| unsafe { all.row_mut(row) });
                    activate::<V>(op.activation, a.row(row), out, activated);
                }
            },
        );
    }

    pub(super) fn weight_gradient(&self, op: &WeightGradient) {
        const EVENTS: usize = 256;
        let Products { seal, multiply } = self.products;
        let ([d_out, input, d_weight], [d_bias]) =
            (self.mats([op.factors().0, op.factors().1, op.d_weight]), self.optional([op.d_bias]));
        Self::parallel(
            d_out.cols,
            d_out.cols.div_ceil(rayon::current_num_threads()).next_multiple_of(16),
            #[inline(always)]
            |outputs| {
                let (right, d_weight) = (Packed::<V>::new(EVENTS, input.cols), d_weight.rows(outputs.clone()));
                let d_out = d_out.cols(outputs.clone());
                let d_bias = match d_bias {
                    Some(all) => unsafe { all.cols(outputs.start.min(all.cols)..outputs.end.min(all.cols)).row_mut(0) },
                    None => &mut [],
                };
                d_bias.fill(Real::of(0.0));
                for events in pieces(0..input.rows, EVENTS) {
                    for event in events.clone() {
                        right.set_row(event - events.start, input.row(event));
                        add_scaled::<V>(d_bias, Real::of(1.0), d_out.row(event));
                    }
                    seal(&right, events.len());
                    multiply(Left::Transposed(d_out.rows(events.clone())), &right, d_weight, events.start > 0);
                }
            },
        );
    }
}
