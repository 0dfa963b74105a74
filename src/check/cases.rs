//! Seeded, awkward inputs for the gradient check.

use crate::batch::{Batch, ColumnSampler, Place, Pool, Rule, Sampling, Scheme, Windowing};
use crate::data::{Nodes, Sequence, Stats};
use crate::kernels::random::Key;
use crate::models::{Kind, Spec, Values, network};
use crate::terms::Row;
use crate::terms::bumps::Bump;
use std::array::from_fn;

#[derive(Clone, Debug)]
pub struct Case {
    pub kind: Kind,
    pub nodes: usize,
    pub dim: usize,
    /// Intervals in each sequence.
    pub lengths: Vec<usize>,
    pub window: usize,
    pub once: bool,
    pub samples: usize,
    pub dropout: f64,
    pub key: Key,
}

impl std::fmt::Display for Case {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self { kind, nodes, dim, lengths, .. }, longest) = (self, self.lengths.iter().max().unwrap_or(&0));
        write!(formatter, "{kind}, K {nodes}, d {dim}, {} x up to {longest}", lengths.len())?;
        let flags = [(self.once, "once"), (self.samples > 0, "sampled"), (self.dropout > 0.0, "dropout")];
        flags.iter().filter(|flag| flag.0).try_for_each(|flag| write!(formatter, ", {}", flag.1))
    }
}

/// The extremes, then `random` more shapes, all with data drawn from `seed`.
pub fn cases(seed: u64, random: usize, max_width: usize) -> Vec<Case> {
    let key = Key::new(seed);
    let fixed = [
        (Kind::Grpp, 1, 8, vec![1, 2, 1], false, 0, 0.0),
        (Kind::Grpp, 37, 128, vec![256, 2, 33, 1, 17], false, 0, 0.2),
        (Kind::Grpp, 5000, 20, vec![300, 7, 2, 1], true, 0, 0.2),
        (Kind::Grpp, 5000, 68, vec![130, 70, 9, 9, 5, 1], true, 200, 0.2),
        (Kind::GrppLatent, 130, 512, vec![9, 4, 2], false, 0, 0.2),
        (Kind::GrppPaper, 65, 260, vec![19, 2, 1, 6, 11], true, 0, 0.2),
        (Kind::GrppWogp, 3, 12, vec![1], false, 0, 0.2),
        (Kind::GrppWoat, 700, 36, vec![40; 7], false, 50, 0.0),
        (Kind::Nhp, 90, 44, vec![270, 30, 2, 1, 5], false, 0, 0.2),
        (Kind::Rmtpp, 333, 24, vec![150, 2, 1, 20], true, 0, 0.2),
        (Kind::Gbtpp, 901, 16, vec![150, 2, 1, 20], true, 70, 0.2),
        (Kind::Nhp, 20, 160, vec![5, 3, 1], true, 0, 0.0),
    ];
    let drawn = (0..random).map(|index| {
        let draw = |counter: usize, count: usize| key.with(1000 + index).with(counter).below(count);
        let kinds = [Kind::Grpp, Kind::Grpp, Kind::GrppPaper, Kind::GrppWogp, Kind::GrppWoat, Kind::Nhp, Kind::Gbtpp];
        let lengths = (0..=draw(0, 9)).map(|sequence| 1 + draw(10 + sequence, 60)).collect();
        (
            kinds[draw(1, kinds.len())],
            2 + draw(2, 600),
            8 + 4 * draw(3, 40),
            lengths,
            draw(4, 2) == 0,
            draw(5, 2) * 40,
            0.3,
        )
    });
    let case = |(index, (kind, nodes, dim, lengths, once, samples, dropout)): (_, (Kind, _, _, _, _, _, _))| Case {
        kind,
        nodes,
        dim: kind.max_width(max_width).min(dim),
        lengths,
        window: 256,
        once,
        samples,
        dropout,
        key: key.with(index),
    };
    fixed.into_iter().chain(drawn).enumerate().map(case).collect()
}

pub struct Fixture {
    pub case: Case,
    pub spec: Spec,
    pub values: Values,
    pub sequences: Vec<Sequence>,
    rows: Vec<Row>,
}

impl Fixture {
    pub fn new(case: &Case) -> Self {
        let sequences: Vec<Sequence> =
            case.lengths.iter().enumerate().map(|(index, &length)| sequence(case, index, length)).collect();
        let stats = Stats::new(&sequences, case.nodes, None, 256, 1.0).expect("the first gap is positive").0;
        let nodes = Nodes { names: (0..case.nodes).map(|node| node.to_string()).collect() };
        let mut spec = Spec::new(case.kind, case.dim, case.once, Windowing::new(case.window), nodes, stats);
        // A factor for repeats in place of the mask, and the gains that bumps add.
        if case.kind == Kind::Grpp && case.samples > 0 {
            spec.terms.repeat = if case.once { 0.3 } else { 1.0 };
            spec.terms.bumps = vec![Bump { source: 0, target: 0, weight: 1.0, centre: 0.0, width: 0.1, stops: false }];
        }
        if case.kind == Kind::Gbtpp {
            spec.fixed =
                (0..64 * case.nodes).map(|index| f64::from(0.4 * case.key.with(index).normal() as f32)).collect();
        }
        // Noise, so that no gradient vanishes just because a parameter starts at 0.
        let table = network(&spec).table().clone();
        let mut values = table.initial(case.key.0.into());
        for parameter in &table.parameters {
            let noisy = |(index, value): (usize, f32)| {
                value + 0.05 * case.key.with(parameter.place.offset + index).normal() as f32
            };
            values.set(parameter, &values.get(parameter).into_iter().enumerate().map(noisy).collect::<Vec<_>>());
        }
        // A lone bias starts where its gradient's terms cancel, which leaves too little for finite differences.
        for parameter in table.parameters.iter().filter(|parameter| ["b_graph", "b_level"].contains(&parameter.name)) {
            values.set(parameter, &[values.get(parameter)[0] + 1.5]);
        }
        // Exponents on both sides of 0, and past their bound on the longest gaps.
        for parameter in table.parameters.iter().filter(|parameter| parameter.name == "growth") {
            values.set(parameter, &values.get(parameter).iter().map(|growth| 10.0 * growth).collect::<Vec<_>>());
        }
        let rows = random_rows(&spec, &sequences, case.key);
        Self { case: case.clone(), spec, values, sequences, rows }
    }

    /// All windows, with random terms.
    pub fn pool(&self) -> Pool<'_> {
        Pool { rows: &self.rows, ..Pool::new(&self.sequences, self.spec.header.windowing) }
    }

    /// One training step over all windows.
    pub fn step(&self) -> (Batch<'_>, Sampling) {
        let (pool, stats, dropout) = (self.pool(), &self.spec.stats, self.case.dropout);
        let (sampler, windows) =
            (&ColumnSampler::new(&stats.frequency, self.case.samples), &pool.batches(usize::MAX, None)[0]);
        let scheme = Scheme {
            stats,
            background: &self.spec.terms.background,
            needs: self.spec.needs(),
            sampler,
            rule: Rule::Random(3),
            dropout,
            gamma: 0.3,
            prior: None,
        };
        scheme.step(&pool, windows, 0..windows.len(), self.case.key, 0)
    }
}

/// What edges of random strength would give each interval, if the model has gains for them.
pub(super) fn random_rows(spec: &Spec, sequences: &[Sequence], key: Key) -> Vec<Row> {
    let (pool, scales) = (Pool::new(sequences, spec.header.windowing), &spec.stats.scales);
    let (places, rates) = (pool.windows.iter().flat_map(|window| pool.places(window)), scales.edge_rates());
    let row = |(interval, place): (usize, Place)| {
        let (rate, gap) = (|channel: usize| rates[channel % rates.len()], place.scored_gap(scales));
        let field = |at: usize| key.with(interval).with(at).uniform();
        Row {
            at_target: from_fn(|at| (1e-3 * field(at) * rate(at) * (-(rate(at) * gap).min(30.0)).exp()) as f32),
            integrated: from_fn(|at| (field(16 + at) * -(-rate(at) * gap).exp_m1()) as f32),
            recent: [1.0; _],
            repeat: 1.0,
        }
    };
    places.take_while(|_| spec.needs().gains > 0).enumerate().map(row).collect()
}

/// A fifth of the gaps are ties and a few last 1e9 ticks. Every other sequence has a known end.
fn sequence(case: &Case, index: usize, length: usize) -> Sequence {
    let (key, has_end) = (case.key.with(index), index % 2 == 1);
    let events = (length + usize::from(!has_end)).min(if case.once { case.nodes } else { usize::MAX });
    let mut nodes: Vec<u32> =
        (0..events).map(|at| (key.with(at).uniform().powi(3) * case.nodes as f64) as u32).collect();
    if case.once {
        nodes = (0..case.nodes as u32).collect();
        nodes.sort_by_key(|&node| (f64::from(node + 1) * key.with(node as usize).uniform() * 1e3) as u64);
        nodes.truncate(events);
    }
    let gap = |at: usize| match key.with(at).with(0).below(50) {
        _ if (index, at) == (0, 1) => 1.0,
        0..10 => 0.0,
        10 => 1e9,
        _ => (6.0 * key.with(at).with(1).uniform()).exp(),
    };
    let times: Vec<f64> =
        (0..events).scan(0.0, |time, at| Some(std::mem::replace(time, *time + gap(at + 1)))).collect();
    Sequence { end: has_end.then(|| times[events - 1] + 30.0), key, ..Sequence::new(times, nodes) }
}
