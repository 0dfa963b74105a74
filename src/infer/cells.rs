//! The time to the next event, with the total intensity held constant in equal cells of log time.

pub const CELLS: usize = 64;
/// Cells reach this many times `span`, unless observation ends sooner or later.
pub const SPANS: f64 = 20.0;

/// The midpoints of `count` equal cells of log1p(tau) out to `reach`.
pub fn middles(reach: f64, count: usize) -> Vec<f64> {
    (0..count).map(|cell| (reach.ln_1p() * (cell as f64 + 0.5) / count as f64).exp_m1()).collect()
}

/// Their `count + 1` bounds.
pub fn bounds(reach: f64, count: usize) -> Vec<f64> {
    (0..=count).map(|cell| (reach.ln_1p() * cell as f64 / count as f64).exp_m1()).collect()
}

#[derive(Clone)]
pub struct Survival {
    /// The last is infinite, unless observation ends or the intensity may die out.
    bounds: [f64; CELLS + 1],
    rates: [f64; CELLS],
    /// The integral of the rate up to each bound.
    hazard: [f64; CELLS + 1],
}

impl Survival {
    pub fn new(bounds: [f64; CELLS + 1], rates: [f64; CELLS]) -> Self {
        let (rates, mut hazard) = (rates.map(|rate| rate.max(1e-30)), [0.0; CELLS + 1]);
        (0..CELLS).for_each(|cell| hazard[cell + 1] = hazard[cell] + rates[cell] * (bounds[cell + 1] - bounds[cell]));
        Self { bounds, rates, hazard }
    }

    /// The same, given that nothing happened for `elapsed` ticks; and the chance of that.
    pub fn after(&self, elapsed: f64) -> (Self, f64) {
        let quiet = (0..CELLS)
            .map(|cell| self.rates[cell] * (self.bounds[cell + 1].min(elapsed) - self.bounds[cell].min(elapsed)));
        (Self::new(self.bounds.map(|bound| bound.max(elapsed)), self.rates), (-quiet.sum::<f64>()).exp())
    }

    /// The same, with its last cell `ticks` longer.
    pub fn extended(&self, ticks: f64) -> Self {
        Self::new(std::array::from_fn(|at| self.bounds[at] + if at == CELLS { ticks } else { 0.0 }), self.rates)
    }

    /// The chance that anything happens before the last bound.
    pub fn chance(&self) -> f64 {
        -(-self.hazard[CELLS]).exp_m1()
    }

    /// The chance that the event falls in each cell, given that there is one.
    fn masses(&self) -> [f64; CELLS] {
        let chance = self.chance().max(1e-300);
        std::array::from_fn(|cell| {
            (-self.hazard[cell]).exp() * -(self.hazard[cell] - self.hazard[cell + 1]).exp_m1() / chance
        })
    }

    /// What each cell's intensities are multiplied by to give the next node's probabilities; and the expected gap.
    pub fn stays_and_mean(&self) -> ([f64; CELLS], f64) {
        let masses = self.masses();
        let mean_within = |cell: usize| {
            let (start, width) = (self.bounds[cell], self.bounds[cell + 1] - self.bounds[cell]);
            match self.rates[cell] * width {
                hazard if hazard < 1e-4 => start + width * (0.5 - hazard / 12.0),
                hazard if hazard > 700.0 => start + 1.0 / self.rates[cell],
                hazard => start + width * (1.0 / hazard - 1.0 / hazard.exp_m1()),
            }
        };
        let mean = (0..CELLS).filter(|&cell| masses[cell] > 0.0).map(|cell| masses[cell] * mean_within(cell)).sum();
        (std::array::from_fn(|cell| masses[cell] / self.rates[cell]), mean)
    }

    /// Of the gap, given that there is an event.
    pub fn quantile(&self, share: f64) -> f64 {
        let hazard = -(-share * self.chance()).ln_1p();
        let cell = self.hazard[1..CELLS].partition_point(|&reached| reached <= hazard);
        self.bounds[cell] + (hazard - self.hazard[cell]) / self.rates[cell]
    }
}
