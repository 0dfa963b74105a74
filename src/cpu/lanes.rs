//! One SIMD register of reals. Kernels are written once against `Lanes`.
//!
//! Everything here is `inline(always)`: vector instructions are only enabled inside `Lanes::vectorize`.

use bytemuck::Pod;
use num_traits::{Float, NumAssign};
use pulp::Simd;
use std::ops::{Add, Div, Mul, Sub};

pub trait Real: Float + NumAssign + Pod + Send + Sync {
    fn of(value: f64) -> Self;
    fn wide(self) -> f64;
}

macro_rules! real {
    ($($real:ty)*) => {$(
        impl Real for $real {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }
        }
    )*};
}
real!(f32 f64);

pub trait Lanes:
    Copy + Send + Sync + 'static + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Real: Real;
    const COUNT: usize;
    /// Registers across one tile of a matrix product.
    const PANEL: usize;

    fn vectorize<R>(work: impl FnOnce() -> R) -> R;
    fn splat(value: Self::Real) -> Self;
    /// Lanes past the end of `row` are 0.
    fn load(row: &[Self::Real], at: usize) -> Self;
    /// Lanes past the end of `row` are dropped.
    fn store(self, row: &mut [Self::Real], at: usize);
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    fn if_negative(self, then: Self, otherwise: Self) -> Self;
    fn sum(self) -> Self::Real;
    /// For arguments within +-87.
    fn exp(self) -> Self;
    /// For arguments from 0 to 1.
    fn ln_1p(self) -> Self;

    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::splat(Real::of(value))
    }

    #[inline(always)]
    fn add_to(self, row: &mut [Self::Real], at: usize) {
        (Self::load(row, at) + self).store(row, at);
    }

    #[inline(always)]
    fn clamp(self, bound: f64) -> Self {
        self.max(Self::of(-bound)).min(Self::of(bound))
    }

    /// `exp(-self)`, with a floor that keeps denormals out of later products.
    #[inline(always)]
    fn decay(self) -> Self {
        (Self::of(0.0) - self).max(Self::of(-44.0)).exp()
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        Self::of(1.0) / (Self::of(1.0) + (Self::of(0.0) - self).clamp(60.0).exp())
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        (self + self).sigmoid().mul_add(Self::of(2.0), Self::of(-1.0))
    }

    /// The softplus and its slope, both accurate far below zero.
    #[inline(always)]
    fn softplus(self) -> (Self, Self) {
        let (zero, one) = (Self::of(0.0), Self::of(1.0));
        let small = self.min(zero - self).max(Self::of(-60.0)).exp();
        (self.max(zero) + small.ln_1p(), self.if_negative(small, one) / (one + small))
    }
}

/// Runs `$body` with `$at` at the start of each register's worth of `$width` elements.
macro_rules! lanes {
    ($lanes:ty, $at:ident in $width:expr => $body:block) => {
        let (width, mut $at) = ($width, 0);
        while $at < width {
            $body
            $at += <$lanes>::COUNT;
        }
    };
}
pub(super) use lanes;

#[inline(always)]
pub fn dot<V: Lanes>(a: &[V::Real], b: &[V::Real]) -> V::Real {
    let mut sum = V::of(0.0);
    lanes!(V, c in a.len() => { sum = V::load(a, c).mul_add(V::load(b, c), sum); });
    sum.sum()
}

/// `out += factor * row`
#[inline(always)]
pub fn add_scaled<V: Lanes>(out: &mut [V::Real], factor: V::Real, row: &[V::Real]) {
    lanes!(V, c in out.len() => { V::load(row, c).mul_add(V::splat(factor), V::load(out, c)).store(out, c); });
}

/// An instruction set. `F32<S>` is used only after `cpu::open` has seen that the processor has `S`.
pub trait Isa: Simd {
    fn get() -> Self;
}

macro_rules! isa {
    ($($(#[$only:meta])? $isa:ty = $token:expr;)*) => {$(
        $(#[$only])?
        impl Isa for $isa {
            #[inline(always)]
            fn get() -> Self {
                $token
            }
        }
    )*};
}

// SAFETY: see `Isa`.
isa! {
    pulp::Scalar = pulp::Scalar;
    #[cfg(target_arch = "x86_64")] pulp::x86::V3 = unsafe { Self::new_unchecked() };
    #[cfg(target_arch = "x86_64")] pulp::x86::V4 = unsafe { Self::new_unchecked() };
    #[cfg(target_arch = "aarch64")] pulp::aarch64::Neon = unsafe { Self::new_unchecked() };
}

#[derive(Clone, Copy)]
pub struct F32<S: Isa>(S::f32s);

/// The reference precision, with the standard library's exponential and logarithm.
#[derive(Clone, Copy)]
pub struct F64([f64; 4]);

impl F64 {
    #[inline(always)]
    fn zip(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|lane| function(self.0[lane], other.0[lane])))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $simd:ident;)*) => {$(
        impl<S: Isa> $operator for F32<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(S::get().$simd(self.0, other.0))
            }
        }

        impl $operator for F64 {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, f64::$method)
            }
        }
    )*};
}
operators! { Add add add_f32s; Sub sub sub_f32s; Mul mul mul_f32s; Div div div_f32s; }

impl<S: Isa> F32<S> {
    /// Coefficients run from the highest power down.
    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: [f64; N]) -> Self {
        let mut value = Self::of(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            value = value.mul_add(self, Self::of(coefficient));
        }
        value
    }
}

impl<S: Isa> Lanes for F32<S> {
    type Real = f32;
    const COUNT: usize = S::F32_LANES;
    const PANEL: usize = if S::REGISTER_COUNT >= 32 { 4 } else { 2 };

    #[inline(always)]
    fn vectorize<R>(work: impl FnOnce() -> R) -> R {
        S::get().vectorize(work)
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(S::get().splat_f32s(value))
    }

    #[inline(always)]
    fn load(row: &[f32], at: usize) -> Self {
        if at + Self::COUNT <= row.len() {
            // SAFETY: in bounds, as just checked.
            Self(unsafe { row.as_ptr().add(at).cast::<S::f32s>().read_unaligned() })
        } else {
            Self(S::get().partial_load_f32s(&row[at..]))
        }
    }

    #[inline(always)]
    fn store(self, row: &mut [f32], at: usize) {
        if at + Self::COUNT <= row.len() {
            // SAFETY: in bounds, as just checked.
            unsafe { row.as_mut_ptr().add(at).cast::<S::f32s>().write_unaligned(self.0) }
        } else {
            S::get().partial_store_f32s(&mut row[at..], self.0);
        }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(S::get().mul_add_e_f32s(self.0, factor.0, term.0))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(S::get().max_f32s(other.0, self.0))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(S::get().min_f32s(other.0, self.0))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(S::get().sqrt_f32s(self.0))
    }

    #[inline(always)]
    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        Self(S::get().select_f32s(S::get().less_than_f32s(self.0, Self::of(0.0).0), then.0, otherwise.0))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        S::get().reduce_sum_f32s(self.0)
    }

    #[inline(always)]
    fn exp(self) -> Self {
        // Adding 1.5 * 2^23 rounds to a whole number, and leaves it, plus the exponent's bias, in the low bits.
        let (simd, rounder) = (S::get(), Self::of(12_582_912.0 + 127.0));
        let rounded = self.mul_add(Self::of(std::f64::consts::LOG2_E), rounder);
        let power = rounded - rounder;
        let ln_2_head = 355.0 / 512.0;
        let rest = power.mul_add(Self::of(-ln_2_head), self);
        let rest = power.mul_add(Self::of(ln_2_head - std::f64::consts::LN_2), rest);
        let scale = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded.0), simd.splat_u32s(23));
        let series = rest.polynomial([1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
        series * Self(simd.transmute_f32s_u32s(scale))
    }

    #[inline(always)]
    fn ln_1p(self) -> Self {
        // 2 atanh(s), with s at most 1/3.
        let s = self / (self + Self::of(2.0));
        s * (s * s).polynomial([2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0])
    }
}

impl Lanes for F64 {
    type Real = f64;
    const COUNT: usize = 4;
    const PANEL: usize = 1;

    fn vectorize<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    fn splat(value: f64) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    fn load(row: &[f64], at: usize) -> Self {
        Self(std::array::from_fn(|lane| row.get(at + lane).copied().unwrap_or(0.0)))
    }

    #[inline(always)]
    fn store(self, row: &mut [f64], at: usize) {
        row[at..].iter_mut().zip(self.0).for_each(|(slot, value)| *slot = value);
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }

    fn max(self, other: Self) -> Self {
        self.zip(other, |a, b| if b > a { b } else { a })
    }

    fn min(self, other: Self) -> Self {
        self.zip(other, |a, b| if b < a { b } else { a })
    }

    fn sqrt(self) -> Self {
        Self(self.0.map(f64::sqrt))
    }

    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        Self(std::array::from_fn(|lane| if self.0[lane] < 0.0 { then.0[lane] } else { otherwise.0[lane] }))
    }

    fn sum(self) -> f64 {
        self.0.iter().sum()
    }

    fn exp(self) -> Self {
        Self(self.0.map(f64::exp))
    }

    fn ln_1p(self) -> Self {
        Self(self.0.map(f64::ln_1p))
    }
}
