//! The closed-form likelihood of a gap in the rmtpp and gbtpp baselines.

use super::Cpu;
use super::lanes::{Lanes, Real};
use crate::kernels::{HAZARD_EXPONENT, Hazard, NONE};

impl<V: Lanes> Cpu<V> {
    pub(super) fn hazard(&self, op: &Hazard) {
        let ([level, growth, gaps, out], targets) =
            (self.mats([op.level, op.growth, op.gaps, op.out]), self.ids(op.targets));
        let root = growth.first(0).wide();
        for i in 0..out.rows {
            let (gap, fired) = (gaps.first(i).wide(), f64::from(targets.first(i) != NONE));
            let (start, rise) = (level.first(i).wide().min(HAZARD_EXPONENT), (root * root * gap).min(HAZARD_EXPONENT));
            // The mean of exp over the rise, and that mean's slope.
            let mean = if rise > 0.0 { rise.exp_m1() / rise } else { 1.0 };
            let slope = if rise > 1e-4 { (rise.exp() - mean) / rise } else { 0.5 + rise / 3.0 };
            let flat = start.exp() * gap;
            let [d_level, d_root] =
                [flat * mean - fired, 2.0 * root * gap * (flat * slope - fired)].map(|slope| op.weight * slope);
            unsafe { out.row_mut(i) }
                .copy_from_slice(&[d_level, 0.0, d_root, flat * mean - fired * (start + rise)].map(Real::of));
        }
    }
}
