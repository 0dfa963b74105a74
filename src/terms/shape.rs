//! How the background varies with the time since the last event, before the network has its say.

use serde::{Deserialize, Serialize};

/// In log1p(tau). A quadrature rule could step over a narrower segment, so it is stretched to this width.
const SMOOTH_WIDTH: f64 = 0.37;
/// A smooth shape's knots are at least this far apart, and any shape's have this many events between them.
const KNOT_WIDTH: f64 = 0.75;
const KNOT_EVENTS: usize = 12;
/// A sharp shape has a knot for each such share of the events too, and no segment this many times its neighbour.
const SHARP_SHARE: f64 = 0.05;
const GRADING: f64 = 4.0;

/// A factor whose log is linear in log1p(tau) between knots, and flat beyond them. With no knots it is 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeShape {
    /// log1p(tau) and the log of the factor, ascending.
    pub knots: Vec<(f64, f64)>,
}

impl TimeShape {
    /// Knots for events at these ascending log1p(tau). Intervals last up to `longest`. The rate may jump at `tie`,
    /// where the blur of tied events ends.
    pub fn smooth_knots(events: &[f64], longest: f64, tie: Option<f64>) -> Vec<f64> {
        with_jump(knots(events, longest, usize::MAX), tie)
    }

    /// The same, for gaps that may be nearly regular.
    pub fn sharp_knots(events: &[f64], longest: f64, tie: Option<f64>) -> Vec<f64> {
        let mut knots = with_jump(knots(events, longest, (SHARP_SHARE * events.len() as f64) as usize), tie);
        let split = |three: &[f64]| {
            let (left, right) = (three[1] - three[0], three[2] - three[1]);
            let (wider, narrower) = (left.max(right), left.min(right));
            (wider > GRADING * narrower)
                .then(|| three[1] + (wider / 2.0).min(0.75 * GRADING * narrower).copysign(right - left))
        };
        while let Some(knot) = knots.windows(3).find_map(split) {
            knots.insert(knots.partition_point(|&before| before < knot), knot);
        }
        knots
    }

    pub fn at(&self, tau: f64) -> f64 {
        if self.knots.is_empty() { 1.0 } else { self.at_log(tau.ln_1p()) }
    }

    /// At a log1p(tau).
    pub fn at_log(&self, u: f64) -> f64 {
        if self.knots.is_empty() {
            return 1.0;
        }
        let (left, right, along) = self.locate(u);
        (self.knots[left].1 + along * (self.knots[right].1 - self.knots[left].1)).exp()
    }

    /// The knots on either side of a log1p(tau), and how far it is from the first to the second.
    pub fn locate(&self, u: f64) -> (usize, usize, f64) {
        match self.knots.partition_point(|knot| knot.0 <= u) {
            0 => (0, 0, 0.0),
            after if after == self.knots.len() => (after - 1, after - 1, 0.0),
            after => {
                (after - 1, after, (u - self.knots[after - 1].0) / (self.knots[after].0 - self.knots[after - 1].0))
            }
        }
    }

    /// The bounds, in log1p(tau), of each segment that is too narrow to be called smooth.
    pub fn sharp_segments(&self) -> impl Iterator<Item = (f64, f64)> {
        self.knots.windows(2).map(|pair| (pair[0].0, pair[1].0)).filter(|(from, to)| to - from < SMOOTH_WIDTH)
    }

    /// The log1p(tau) that lies a share `x` of the way to `reach` once sharp segments are stretched, and its slope.
    pub fn stretched(&self, reach: f64, x: f64) -> (f64, f64) {
        let added = |(from, to): (f64, f64)| (reach.clamp(from, to) - from) * (SMOOTH_WIDTH / (to - from) - 1.0);
        let length = reach + self.sharp_segments().map(added).sum::<f64>();
        let mut u = x * length;
        for (from, to) in self.sharp_segments() {
            if u <= from {
                break;
            } else if u < from + SMOOTH_WIDTH {
                let slope = (to - from) / SMOOTH_WIDTH;
                return (from + (u - from) * slope, length * slope);
            }
            u -= SMOOTH_WIDTH - (to - from);
        }
        (u, length)
    }
}

fn with_jump(mut knots: Vec<f64>, at: Option<f64>) -> Vec<f64> {
    if let Some(around) = at.map(|at| [0.999 * at, 1.001 * at]) {
        knots.retain(|knot| !(around[0]..=around[1]).contains(knot));
        knots.extend(around);
        knots.sort_by(f64::total_cmp);
    }
    knots
}

/// A knot comes early once `most` events have passed.
fn knots(events: &[f64], longest: f64, most: usize) -> Vec<f64> {
    let (mut knots, mut passed) = (vec![0.0], 0);
    for (index, &event) in events.iter().enumerate() {
        let (width, is_last) = (event - knots[knots.len() - 1], index + 1 == events.len());
        let is_full = index - passed >= KNOT_EVENTS && index + KNOT_EVENTS / 2 < events.len();
        if is_full && (width >= KNOT_WIDTH || index - passed >= most && width > 1e-6) {
            knots.push(event);
            passed = index;
        } else if is_last && width > 1e-6 {
            knots.push(if most == usize::MAX { event.max(event - width + KNOT_WIDTH) } else { event });
        }
    }
    // After the last event comes silence, if observation went on.
    let silence = knots[knots.len() - 1] + KNOT_WIDTH;
    knots.extend((longest > silence).then_some(silence));
    knots
}
