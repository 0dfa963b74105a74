//! Counter hashes: a draw depends on what it is for, never on the device, the threads or earlier draws.
//! `hash` has a twin in `shaders/prelude.wgsl`.

#[derive(Clone, Copy)]
pub enum Purpose {
    DropNode = 1,
    DropEncoded,
    DropBase,
    DropExcitation,
    Blur,
    Offset,
    Columns,
    Prior,
    Order,
    Init,
    Split,
    Ties,
    Sample,
    Simulate,
}

#[inline(always)]
pub fn hash(key: u32, counter: u32) -> u32 {
    let mut x = key ^ counter.wrapping_add(1).wrapping_mul(0x9e37_79b9);
    x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

/// Draws below this are dropped. Sixteen bits, so that f32 and f64 agree on it.
pub fn dropout_threshold(chance: f64) -> u32 {
    ((chance as f32 * 65_536.0) as u32) << 16
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u32);

impl Key {
    pub fn new(seed: u64) -> Self {
        Self(hash(hash(0, seed as u32), (seed >> 32) as u32))
    }

    pub fn of_text(text: &str) -> Self {
        Self(text.bytes().fold(0, |key, byte| hash(key, byte.into())))
    }

    pub fn with(self, counter: usize) -> Self {
        Self(hash(self.0, counter as u32))
    }

    pub fn purpose(self, purpose: Purpose) -> Self {
        self.with(purpose as usize)
    }

    /// Strictly between 0 and 1.
    pub fn uniform(self) -> f64 {
        (f64::from(self.0) + 0.5) / 2f64.powi(32)
    }

    pub fn below(self, count: usize) -> usize {
        (self.uniform() * count as f64) as usize
    }

    pub fn normal(self) -> f64 {
        (-2.0 * self.with(0).uniform().ln()).sqrt() * (std::f64::consts::TAU * self.with(1).uniform()).cos()
    }

    pub fn shuffle<T>(self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.with(last).below(last + 1));
        }
    }
}

/// The running sums of some weights, for `pick`.
pub fn running_sums(weights: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut sum = 0.0;
    let add = |weight| {
        sum += weight;
        sum
    };
    weights.into_iter().map(add).collect()
}

/// Turns a uniform draw into an index, with a chance in proportion to its weight.
pub fn pick(running_sums: &[f64], uniform: f64) -> usize {
    let drawn = uniform * running_sums[running_sums.len() - 1];
    running_sums.partition_point(|&sum| sum < drawn)
}
