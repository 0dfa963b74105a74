//! The step of the clock that recorded the times.

/// Gaps of up to this many times the smallest are checked against it, each to this share of its length.
const MULTIPLES: f64 = 8.0;
const TOLERANCE: f64 = 0.01;
/// Fewer different gaps than this are a regular process, and show nothing of its clock.
const DISTINCT_GAPS: usize = 3;

/// The last recorded `digit`, unless the gaps lie on a coarser grid: whole minutes, say, or seconds that
/// were written as hours.
pub fn clock_step(gaps: impl Iterator<Item = f64>, digit: f64) -> f64 {
    let mut gaps: Vec<f64> = gaps.collect();
    gaps.sort_unstable_by(f64::total_cmp);
    let smallest = gaps.iter().copied().find(|&gap| gap > 0.0).unwrap_or(digit);
    let is_grid = |unit: f64, gaps: &[f64]| {
        let multiples: Vec<f64> = gaps.iter().map(|gap| gap / unit).collect();
        multiples.iter().all(|multiple| (multiple - multiple.round()).abs() <= TOLERANCE * multiple)
            && multiples.chunk_by(|a, b| a.round() == b.round()).count() >= DISTINCT_GAPS
    };
    if is_grid(smallest, &gaps[..gaps.partition_point(|&gap| gap <= MULTIPLES * smallest)]) {
        return smallest;
    }
    let in_digits = gaps.iter().map(|gap| (gap / digit).round() as u64);
    let divisor = digit * in_digits.fold(0, greatest_common_divisor) as f64;
    if divisor <= smallest && is_grid(divisor, &gaps) { divisor } else { digit.min(smallest) }
}

/// What an intensity of blurred gaps must be multiplied by to give `rate` times the events. On a fine clock that is the
/// rate itself. On a coarse one a count is a run of ties, which grows with the exponential of the intensity.
pub fn factor_for_rate(rate: f64, events_in_step: f64) -> f64 {
    // Minus the log of the chance that a Poisson process's next event is no tie.
    let compensator = |events: f64| if events < 1e-4 { events / 2.0 } else { (events / -(-events).exp_m1()).ln() };
    compensator(rate * events_in_step) / compensator(events_in_step)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::clock_step;

    #[test]
    fn the_step_is_the_last_digit_or_a_grid_that_the_gaps_show() {
        let cases: [(&[f64], i32, f64); 6] = [
            (&[48.123, 59.001, 60.55, 71.0], 3, 0.001),
            (&[60.0, 60.0, 60.0], 0, 1.0),
            (&[60.01, 59.98, 120.02], 2, 0.01),
            (&[0.0, 3600.0, 7200.0, 86_400.0], 0, 3600.0),
            (&[3300.0, 3540.0, 3600.0, 3660.0], 0, 60.0),
            (&[0.000278, 0.000277, 0.000556, 0.000833, 5.25], 6, 0.000277),
        ];
        for (gaps, decimals, step) in cases {
            assert!((clock_step(gaps.iter().copied(), 0.1f64.powi(decimals)) / step - 1.0).abs() < 1e-9, "{gaps:?}");
        }
    }
}
