//! The one test that keeps or drops a term.

/// A gain must be this many of its standard errors.
const STANDARD_ERRORS: f64 = 2.0;
/// Held-out events are scored in this many runs. Neighbours are alike, so runs are the units of the test.
pub const BLOCKS: usize = 32;

/// Takes the nats that a term gains on each block of data that it was not fitted on.
pub fn is_clear_gain(gains: impl IntoIterator<Item = f64>) -> bool {
    let gains: Vec<f64> = gains.into_iter().collect();
    let (total, count) = (gains.iter().sum::<f64>(), gains.len() as f64);
    // One nat is added to the spread, so that few blocks or a tiny, steady gain prove nothing.
    let variance = 1.0 + gains.iter().map(|gain| (gain - total / count).powi(2)).sum::<f64>();
    total > STANDARD_ERRORS * variance.sqrt()
}

/// Takes two models' log-likelihoods on the same blocks.
pub fn is_clearly_better(with: &[f64], without: &[f64]) -> bool {
    is_clear_gain(with.iter().zip(without).map(|(with, without)| with - without))
}

/// Sums the scores of events, which are in order, by block.
pub fn by_block(scores: &[f64]) -> Vec<f64> {
    scores.chunks(scores.len().div_ceil(BLOCKS).max(1)).map(|block| block.iter().sum()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::random::Key;

    #[test]
    fn noise_seldom_passes_and_a_real_gain_nearly_always() {
        let passes = |mean: f64| {
            let trial = |seed: u32| is_clear_gain((0..BLOCKS).map(|block| mean + 3.0 * Key(seed).with(block).normal()));
            (0..1000).filter(|&seed| trial(seed)).count()
        };
        assert!(passes(0.0) < 45 && passes(2.5) > 980);
    }
}
