//! The time to the next event, with the total intensity held constant in pieces of time.

/// Past this compensator nothing is left that could show in a result.
const CERTAIN: f64 = 30.0;

#[derive(Clone)]
pub struct Survival {
    /// The last is infinite, unless observation ends or the intensity may die out.
    bounds: Vec<f64>,
    rates: Vec<f64>,
    /// Up to each bound.
    compensator: Vec<f64>,
}

impl Survival {
    pub fn starting_at(start: f64) -> Self {
        Self { bounds: vec![start], rates: Vec::new(), compensator: vec![0.0] }
    }

    pub fn push(&mut self, end: f64, rate: f64) {
        let (last, rate) = (self.rates.len(), rate.max(1e-30));
        self.compensator.push(self.compensator[last] + rate * (end - self.bounds[last]));
        self.bounds.push(end);
        self.rates.push(rate);
    }

    pub fn is_certain(&self) -> bool {
        self.compensator[self.rates.len()] > CERTAIN
    }

    /// The chance that anything happens before the last bound.
    pub fn chance(&self) -> f64 {
        -(-self.compensator[self.rates.len()]).exp_m1()
    }

    /// The ticks that are expected to be spent in each piece, and the expected gap; both given that there is an event.
    /// An outcome's chance is the sum of its rates times those ticks.
    pub fn exposures_and_mean(&self) -> (Vec<f64>, f64) {
        let (chance, mut mean) = (self.chance().max(1e-300), 0.0);
        let exposure = |(piece, &rate): (usize, &f64)| {
            let (start, width) = (self.bounds[piece], self.bounds[piece + 1] - self.bounds[piece]);
            let within = match rate * width {
                spent if spent < 1e-4 => width * (0.5 - spent / 12.0),
                spent if spent > 700.0 => 1.0 / rate,
                spent => width * (1.0 / spent - 1.0 / spent.exp_m1()),
            };
            let mass = (-self.compensator[piece]).exp() * -(-rate * width).exp_m1() / chance;
            mean += mass * (start + within);
            mass / rate
        };
        (self.rates.iter().enumerate().map(exposure).collect(), mean)
    }

    /// Of the gap, given that there is an event.
    pub fn quantile(&self, share: f64) -> f64 {
        let Some(last) = self.rates.len().checked_sub(1) else { return self.bounds[0] };
        let spent = -(-share * self.chance()).ln_1p();
        let piece = self.compensator[1..=last].partition_point(|&reached| reached <= spent);
        self.bounds[piece] + (spent - self.compensator[piece]) / self.rates[piece]
    }
}
