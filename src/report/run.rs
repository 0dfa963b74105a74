//! The page that every run writes.

use super::html::{self, SCORE_GUIDE, columns, figure, page, paragraph, score, score_titles, section, table};
use super::influence::influence_sections;
use super::plot::{Curve, INK, RULE, colour, curves, learning_curves};
use super::statistics::{Estimate, ks_critical_value, ks_of_sorted, sorted};
use super::text::{grouped, rounded, shortened};
use crate::data::Sparse;
use crate::infer::Metrics;
use crate::train::Epoch;

/// A KS statistic is the largest error in the chance that the next event has come by some time. With enough events
/// every model fails the test, so its size is judged too.
const SMALL_KS: f64 = 0.03;
const LARGE_KS: f64 = 0.1;
const QQ_POINTS: u32 = 200;

#[derive(Clone, Default)]
pub struct RunReport<'a> {
    pub model: String,
    pub device: String,
    /// The file's unit of time.
    pub unit: &'a str,
    /// Lines that describe the data.
    pub notes: &'a [String],
    /// Empty for a model that is fitted in closed form.
    pub history: &'a [Epoch],
    pub best_epoch: usize,
    pub kept_start: bool,
    pub scores: Vec<(String, &'a Metrics)>,
    /// Held-out increments of the compensator: exponential with mean 1, if the model is right.
    pub rescaled: &'a [f64],
    pub names: &'a [String],
    /// Nodes seldom or never fire twice in a sequence.
    pub once: bool,
    /// `effect[source, target]`.
    pub influence: Option<&'a Sparse>,
    /// Numbered as `influence` is.
    pub truth: Option<&'a Sparse>,
}

/// One HTML file, with no scripts and nothing to fetch.
pub fn run_page(report: &RunReport) -> String {
    let influence = report.influence.filter(|influence| influence.rows() > 0);
    let parts = [
        Some(paragraph(&format!("Fitted by grpp-gpu {} on {}.", env!("CARGO_PKG_VERSION"), report.device))),
        Some(report.notes.iter().map(|note| paragraph(&shortened(note, 2000))).collect()),
        (!report.scores.is_empty()).then(|| scores_section(report)),
        report.history.last().map(|last| training_section(report, last)),
        influence.map(|influence| influence_sections(influence, report.truth, report.names, report.once)),
        Some(fit_section(&sorted(report.rescaled))),
    ];
    page(&format!("Run report: {}", report.model), &parts.into_iter().flatten().collect::<String>())
}

fn scores_section(report: &RunReport) -> String {
    let header = [&["Model".into(), "Events".into()][..], &score_titles(report.unit)].concat();
    let rows = report.scores.iter().map(|(label, metrics)| {
        let sample = metrics.sample.as_ref();
        let scored = sample.map(|sample| format!("{} of ", grouped(sample.events))).unwrap_or_default();
        let error = |name| sample.and_then(|sample| sample.standard_errors.get(name)).copied().unwrap_or(f64::NAN);
        let scores = metrics.values().into_iter().zip(Metrics::NAMES);
        let scores = scores.map(|(mean, name)| score(Estimate { mean, error: error(name) }));
        [html::name(label), scored + &grouped(metrics.events)].into_iter().chain(scores).collect()
    });
    let mut markup = table(&header, rows);
    if report.scores.iter().any(|(label, _)| label.starts_with("markov")) {
        markup += &paragraph("markov looks only at the last event. It is the floor that a useful model should beat.");
    }
    if report.scores.iter().any(|(_, metrics)| metrics.sample.is_some()) {
        markup += &paragraph("Scores with ± come from a seeded sample of the events, and show one standard error.");
    }
    section("Scores", SCORE_GUIDE, &markup)
}

fn training_section(report: &RunReport, last: &Epoch) -> String {
    let epochs = || report.history.iter();
    let kept = epochs().filter(|at| at.epoch == report.best_epoch && !report.kept_start);
    let lines = [
        ("training", colour(0), epochs().map(|at| (at, at.train_log_likelihood)).collect()),
        ("validation", colour(1), epochs().filter_map(|at| Some((at, at.valid_log_likelihood?))).collect()),
        ("epoch kept", INK, kept.map(|at| (at, at.valid_log_likelihood.unwrap_or(at.train_log_likelihood))).collect()),
    ];
    let (seconds, best) = (rounded(last.seconds, 3), report.best_epoch);
    let text = match report.kept_start {
        true => format!(
            "Training took {seconds} s. No epoch clearly beat the simpler model that it began from, so that was kept."
        ),
        false => format!("Training took {seconds} s, and kept the model from epoch {best} of {}.", last.epoch),
    };
    section("Training", &text, &learning_curves("log-likelihood per event", &lines))
}

fn fit_section(sorted: &[f64]) -> String {
    const TITLE: &str = "Can the fit be trusted?";
    if sorted.is_empty() {
        return section(TITLE, "There are no held-out events to check it against.", "");
    }
    let (count, ks, critical) = (sorted.len() as f64, ks_of_sorted(sorted), ks_critical_value(sorted.len()));
    // Quantiles past the 99.9th are a few events each, and would squeeze the rest into a corner.
    let reach = (2.0 * count).min(1000.0).ln();
    let ranks = (0..=QQ_POINTS).map(|step| -(-reach * f64::from(step) / f64::from(QQ_POINTS)).exp_m1() * count);
    let points = ranks.map(|rank| (-(-(rank.floor() + 0.5) / count).ln_1p(), sorted[rank as usize])).collect();
    let lines = vec![
        Curve { name: "a perfect fit", colour: RULE, points: vec![(0.0, 0.0), (reach, reach)] },
        Curve { name: "held-out events", colour: colour(0), points },
    ];
    let plot = figure("Time-rescaling QQ plot", &curves("exponential quantile", "rescaled wait", lines));
    let (grade, sentence) = verdict(ks, critical);
    let row = vec![grouped(sorted.len()), rounded(ks, 3), rounded(critical, 3)];
    let numbers = table(&["Held-out waits", "KS statistic", "5% critical value"], [row].into_iter());
    let guide = paragraph(
        "Where the curve is above the line, waits are longer than the model expects; below it, shorter. \
         This checks when events come. The scores check at which nodes.",
    );
    let findings = format!("<div><p class=\"verdict {grade}\">{sentence}</p>{numbers}{guide}</div>");
    let text = "If the model is right, the waits between events, measured in events that it expected, are \
        exponential with mean 1. The Kolmogorov-Smirnov (KS) statistic is their distance from that, from 0 to 1.";
    section(TITLE, text, &columns(&[plot, findings]))
}

/// A class of the style sheet, and a sentence.
fn verdict(ks: f64, critical: f64) -> (&'static str, &'static str) {
    if ks <= critical && critical > LARGE_KS {
        ("fair", "There are too few held-out events to tell whether the model's timing can be trusted.")
    } else if ks <= critical {
        ("good", "The model's timing can be trusted: held-out events show no more misfit than chance would give.")
    } else if ks <= SMALL_KS {
        ("good", "The model's timing can be trusted for most uses: this many events reveal a misfit, but it is small.")
    } else if ks <= LARGE_KS {
        ("fair", "The model's timing is only roughly right: treat predicted times and their ranges as approximate.")
    } else {
        ("poor", "The model's timing does not fit the held-out events: do not rely on predicted times or forecasts.")
    }
}
