//! All that is fitted before the network: statistics, the edge term, and the baselines' closed forms.

use super::Settings;
use super::calibration::{Calibration, calibrate};
use crate::Result;
use crate::batch::{Pool, Windowing};
use crate::data::{Dataset, Nodes, Sparse, Stats};
use crate::edges::{self, Bounds, EdgeFit, Edges, FOLDS, FitOptions};
use crate::input::Clock;
use crate::kernels::EDGE_RATES;
use crate::kernels::random::{Key, Purpose};
use crate::models::{Header, Kind, Spec, fit_markov, fit_source_embeddings};
use crate::progress::Progress;

/// Each epoch is judged on at most about this many validation events.
const VALIDATION_EVENTS: usize = 100_000;

pub struct Prepared<'a> {
    pub spec: Spec,
    pub train: Pool<'a>,
    pub valid: Pool<'a>,
    /// As `Scheme::prior`.
    pub prior: Option<Sparse>,
    pub(super) calibration: Option<Calibration>,
}

/// A spec with nothing fitted but its statistics.
pub fn blank_spec(kind: Kind, dim: usize, once: bool, windowing: Windowing, nodes: Nodes, stats: Stats) -> Spec {
    let (clock, mix) = (Clock::default(), [1.0 / EDGE_RATES as f64; EDGE_RATES]);
    let header = Header {
        kind,
        dim,
        once,
        windowing,
        clock,
        reading: Default::default(),
        shuffle_seed: None,
        knows_end: false,
        duration: None,
        mean_observed: None,
        mix,
        smoothing: 0.0,
        stopping: None,
    };
    Spec { header, nodes, stats, edges: None, counts: None, fixed: Vec::new() }
}

impl<'a> Prepared<'a> {
    pub fn new(data: &'a Dataset, settings: &Settings, progress: &dyn Progress) -> Result<Self> {
        let (kind, windowing, observation) =
            (settings.model, Windowing::new(settings.window), &settings.data.observation);
        let (stats, counts) = Stats::new(
            &data.train,
            data.nodes.count(),
            data.graph.as_ref().filter(|_| kind != Kind::Markov),
            settings.window,
        )?;
        let mut spec = blank_spec(kind, settings.dim, data.once, windowing, data.nodes.clone(), stats);
        spec.header.clock = data.clock.clone();
        spec.header.reading = data.summary.files[0].reading.clone();
        spec.header.shuffle_seed = data.ties_shuffled.then_some(settings.seed);
        spec.header.knows_end = data.train.iter().all(|sequence| sequence.end.is_some());
        if spec.header.knows_end {
            spec.header.duration =
                observation.duration.as_ref().map(|text| data.clock.parse_duration(text)).transpose()?;
            let observed = data.train.iter().filter_map(|sequence| sequence.end).sum::<f64>();
            spec.header.mean_observed = Some(observed / data.train.len() as f64);
        }

        let mut train = Pool::new(&data.train, windowing);
        let mut valid = Pool::new(&data.valid, windowing).sample(
            VALIDATION_EVENTS,
            settings.window,
            Key::new(0).purpose(Purpose::Sample),
        );
        let mut calibration = None;
        if kind.has_edges() {
            progress.begin("fitting edges", 2 + FOLDS);
            let (once, scales) = (data.once, &spec.stats.scales);
            let options = FitOptions {
                once,
                graph: data.graph.as_ref(),
                only_graph: settings.only_graph_edges,
                shrink: settings.edge_shrink,
                own_delays: kind == Kind::Grpp,
            };
            let mut fit = edges::fit(&train, &spec.stats, options, Bounds::DEFAULT);
            progress.advance(1)?;
            let mut all = fit.edges(None);
            if kind == Kind::Grpp {
                let mut start_from = |fit: &EdgeFit, all: &Edges, step: usize| -> Result<Calibration> {
                    for fold in 0..FOLDS {
                        edges::attach(&mut train, &fit.edges(Some(fold)), scales, once, |window| {
                            window % FOLDS == fold
                        });
                        progress.advance(step)?;
                    }
                    edges::attach(&mut valid, all, scales, once, |_| true);
                    Ok(calibrate(&train, &valid, &spec.stats, &counts, &fit.base, &fit.mix))
                };
                let mut start = start_from(&fit, &all, 1)?;
                // The network times single steps better than the edges do, but only if they leave that to it.
                if start.is_all_steps && fit.own_delays {
                    fit.drop_delays();
                    all = fit.edges(None);
                    start = start_from(&fit, &all, 0)?;
                }
                spec.stats.shape = calibration.insert(start).shape.clone();
            }
            progress.note(&describe(&fit, all.outgoing.values.len(), data.graph.is_some()));
            (spec.header.mix, spec.edges) = (fit.mix, Some(all));
            if kind == Kind::Mhp {
                spec.fixed = fit.base;
            }
        }
        let mut prior = None;
        match kind {
            Kind::Markov => fit_markov(&mut spec, &data.train, counts),
            Kind::Gbtpp => spec.fixed = fit_source_embeddings(&counts, settings.seed),
            _ => prior = data.graph.as_ref().map(|_| counts.running_sums()),
        }
        Ok(Self { spec, train, valid, prior, calibration })
    }
}

fn describe(fit: &EdgeFit, edges: usize, has_graph: bool) -> String {
    let parts = [
        Some(format!("edge term: {edges} edges, shrink {}", fit.shrink)),
        has_graph.then(|| format!("pseudo-count {} on the graph's", fit.pseudo_count)),
        fit.rank.map(|rank| format!("pulled toward a matrix of rank {rank}")),
        fit.own_delays.then(|| "each with its own delays".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
