//! Chooses the terms. Each rival is fitted beside the best so far, and takes its place if it is clearly better on the
//! validation data.

use super::calibration::{Calibration, Sample, calibrate};
use super::validation_pool;
use crate::batch::{Place, Pool, Window, Windowing};
use crate::data::{Dataset, Sequence, Sparse};
use crate::kernels::random::{Key, Purpose};
use crate::models::{Kind, Spec};
use crate::progress::Progress;
use crate::terms::edges::{self, Bounds, ByRate, FOLDS, FitOptions};
use crate::terms::ending::{Ending, file_end, is_log};
use crate::terms::held_out::{by_block, is_clearly_better};
use crate::terms::level::Level;
use crate::terms::{Background, Replay, Row, State, Terms, bumps, calendar, repeats};
use crate::train::{CalendarUse, Settings};
use crate::{Error, Result};
use std::borrow::Cow;

/// Rival terms are told apart on about this many events of each split.
const TRIAL_EVENTS: usize = 15_000;

/// The terms fitted to one split, and all that a network needs to go on from them.
pub struct Start<'a> {
    pub terms: Terms,
    pub mix: ByRate,
    /// The whole intensity, with no network.
    pub plain: Calibration,
    /// The same with room for steps from node to node, if the network has those to learn.
    pub with_steps: Option<Calibration>,
    /// For training and validation. A training window's rows come from edges that were fitted without it.
    sequences: [Cow<'a, [Sequence]>; 2],
    rows: [Vec<Row>; 2],
    /// The edge fit's own, at each training event. One shape for all nodes could make a steady node look peaked.
    hawkes_intensities: Vec<f32>,
    windowing: Windowing,
    edge_note: String,
    pub is_low_rank: bool,
}

struct Fitter<'a> {
    data: &'a Dataset,
    spec: &'a Spec,
    /// Absent in a quick trial.
    counts: Option<&'a Sparse>,
    options: FitOptions<'a>,
    bounds: Bounds,
    progress: &'a dyn Progress,
}

impl<'a> Start<'a> {
    pub fn choose(
        data: &'a Dataset,
        settings: &Settings,
        spec: &Spec,
        counts: &Sparse,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (scales, is_grpp, mut terms) = (&spec.stats.scales, spec.header.kind == Kind::Grpp, spec.terms.clone());
        let (graph, only_graph, shrink) = (data.graph.as_ref(), settings.only_graph_edges, settings.edge_shrink);
        let options = FitOptions { graph, only_graph, shrink, own_delays: is_grpp, low_rank: true };
        let fitter = Fitter { data, spec, counts: Some(counts), options, bounds: Bounds::DEFAULT, progress };
        progress.begin("fitting terms", 4);
        if terms.windowed {
            return fitter.fit(terms, [&data.train, &data.valid]);
        }
        let (is_log, forced) = (is_log(data), settings.calendar == CalendarUse::On);
        if settings.calendar != CalendarUse::Off {
            terms.background.calendar = calendar::fit(&data.train, scales, &data.clock, is_log, forced);
        }
        if forced && terms.background.calendar.is_none() {
            return Err(Error::Setting(
                "--calendar on: the times show no days; name their unit with --time-unit".into(),
            ));
        }
        terms.background.level = is_log.then(|| Level::slow(&data.train, scales, &terms.background));
        let terms = fitter.try_rivals(terms, !is_log && !forced)?;
        progress.advance(1)?;
        let mut best = fitter.fit(terms.clone(), [&data.train, &data.valid])?;
        progress.advance(1)?;

        // The edges have taken up what they could of a drift or a peak, so they are fitted again beside those.
        let mut rival = terms.clone();
        rival.background.level = best.plain.background.level.clone();
        if is_grpp {
            rival.bumps = best.find_bumps(spec, graph.filter(|_| only_graph));
        }
        progress.advance(1)?;
        if rival != terms {
            let options = FitOptions { low_rank: best.is_low_rank, ..options };
            let refit = |terms: Terms| Fitter { options, ..fitter }.fit(terms, [&data.train, &data.valid]);
            // Timers beat in step with the day, so the rhythm that was found may have been theirs alone.
            let doubts =
                !forced && rival.background.calendar.is_some() && rival.bumps.iter().any(bumps::Bump::is_timer);
            let without =
                Terms { background: Background { calendar: None, ..rival.background.clone() }, ..rival.clone() };
            let mut rival = refit(rival)?;
            if let Some(without) = doubts.then(|| refit(without)).transpose()?
                && !is_clearly_better(&rival.held_out(spec), &without.held_out(spec))
            {
                rival = without;
            }
            if rival.terms.bumps.is_empty()
                || rival.needs_bumps() && is_clearly_better(&rival.held_out(spec), &best.held_out(spec))
            {
                best = rival;
            }
        }
        progress.advance(1)?;
        progress.note(&best.terms.describe());
        progress.note(&format!("edge term: {}", best.edge_note));
        Ok(best)
    }

    pub fn pools(&self) -> [Pool<'_>; 2] {
        let [train, valid] = &self.sequences;
        [
            Pool { rows: &self.rows[0], ..Pool::new(train, self.windowing) },
            Pool { rows: &self.rows[1], ..validation_pool(valid, self.windowing) },
        ]
    }

    fn held_out(&self, spec: &Spec) -> Vec<f64> {
        by_block(&self.validation_scores(spec))
    }

    /// The log-likelihood of each validation event, in ticks, given that it came.
    pub fn validation_scores(&self, spec: &Spec) -> Vec<f64> {
        let (pool, scales) = (&self.pools()[1], &spec.stats.scales);
        let sample = Sample::new(pool, spec, &self.terms, usize::MAX);
        let mut scores = self.plain.log_likelihoods(&sample);
        if let Ending::DiesOut { horizon } = self.terms.ending {
            let (mut rows, mut replay) = (pool.rows.to_vec(), Replay::new(&self.terms, scales));
            let reach = |place: &Place| horizon.max(place.scored_gap(scales));
            let row = |place: &Place, state: &State| state.row(None, reach(place));
            replay.each(pool, &pool.windows, row, |offset, row| rows[offset] = row);
            let wholes = self.plain.compensators(&sample.until(&rows, reach));
            scores.iter_mut().zip(wholes).for_each(|(score, whole)| *score -= (-(-whole).exp_m1()).ln());
        }
        let events = sample.intervals.iter().zip(scores).filter(|(interval, _)| interval.place.target().is_some());
        events.map(|(_, score)| score).collect()
    }

    /// False if steps from node to node take most of their events, since the network then times those better.
    fn needs_bumps(&self) -> bool {
        let keeps_half = |steps: &Calibration| self.terms.bumps.iter().any(|bump| steps.gains[bump.channel()] > 0.5);
        self.with_steps.as_ref().is_none_or(keeps_half)
    }

    fn find_bumps(&self, spec: &Spec, allowed: Option<&Sparse>) -> Vec<bumps::Bump> {
        let (pool, scales) = (&self.pools()[0], &spec.stats.scales);
        let mut offsets = vec![0; pool.sequences.len()];
        pool.windows.iter().rev().for_each(|window| offsets[window.sequence] = window.offset);
        let intensity =
            |sequence: usize, position: usize| f64::from(self.hawkes_intensities[offsets[sequence] + position]);
        bumps::fit(pool.sequences, (spec.nodes.count(), scales), intensity, self.terms.repeat < 1.0, allowed)
    }
}

impl Fitter<'_> {
    /// With `doubts_calendar`, that is tried too: its own test saw only the times, and a cascade's have other causes.
    fn try_rivals(&self, mut best: Terms, doubts_calendar: bool) -> Result<Terms> {
        let (train, stats) = (&self.data.train, &self.spec.stats);
        let repeat = (best.repeat > 0.0).then(|| repeats::candidate(train, &stats.frequency)).flatten();
        let dies_out = matches!(best.ending, Ending::Closed { .. }).then(|| Ending::dies_out(train, &stats.scales));
        let calendar = best.background.calendar.take_if(|_| doubts_calendar);
        let level = best.background.level.as_ref().and_then(Level::with_long_start);
        if repeat.is_none() && dies_out.is_none() && calendar.is_none() && level.is_none() {
            return Ok(best);
        }
        let some = [train, &self.data.valid].map(|split| thinned(split));
        // Refinements of the edges would serve all rivals alike.
        let options = FitOptions {
            shrink: self.options.shrink.or(Some(1.0)),
            own_delays: false,
            low_rank: false,
            ..self.options
        };
        let score = |terms: &Terms| {
            Ok::<_, Error>(
                Fitter { counts: None, options, bounds: Bounds::QUICK, ..*self }
                    .fit(terms.clone(), [&some[0], &some[1]])?
                    .held_out(self.spec),
            )
        };
        let mut best_score = score(&best)?;
        let mut try_rival = |best: &mut Terms, rival: Terms| {
            let score = score(&rival)?;
            if is_clearly_better(&score, &best_score) {
                (*best, best_score) = (rival, score);
            }
            Ok::<_, Error>(())
        };
        if let Some(repeat) = repeat {
            let rival = Terms { repeat, ..best.clone() };
            try_rival(&mut best, rival)?;
        }
        if calendar.is_some() {
            let rival = Terms { background: Background { calendar, ..best.background.clone() }, ..best.clone() };
            try_rival(&mut best, rival)?;
        }
        if level.is_some() {
            let rival = Terms { background: Background { level, ..best.background.clone() }, ..best.clone() };
            try_rival(&mut best, rival)?;
        }
        if let Some(ending) = dies_out {
            let rival = Terms { ending, ..best.clone() };
            try_rival(&mut best, rival)?;
        }
        Ok(best)
    }

    /// Fits the edges beside `terms`, and then the gains and the shape.
    fn fit<'s>(&self, mut terms: Terms, splits: [&'s [Sequence]; 2]) -> Result<Start<'s>> {
        let (stats, scales, windowing) = (&self.spec.stats, &self.spec.stats.scales, self.spec.header.windowing);
        let mut sequences = splits.map(Cow::Borrowed);
        if !self.data.split_by_time && !terms.windowed && terms.ending.counts_silences() {
            // Each split has its own end, since one may be a later export.
            for (split, whole) in sequences.iter_mut().zip([&self.data.train, &self.data.valid]) {
                terms.ending.add_silences(split.to_mut(), file_end(whole), scales);
            }
        }
        let (train, valid) = (Pool::new(&sequences[0], windowing), validation_pool(&sequences[1], windowing));
        let mut rows = [&train, &valid].map(|pool| vec![Row::default(); pool.intervals()]);
        Replay::new(&terms, scales).fill(&train, &train.windows, &mut rows[0]);
        let beside = Pool { rows: &rows[0], ..Pool::new(&sequences[0], windowing) };
        let fit = edges::fit(&beside, stats, &terms, self.options, self.bounds);
        for fold in 0..FOLDS {
            self.progress.advance(0)?;
            terms.edges = Some(fit.edges(Some(fold)));
            let own: Vec<Window> = train.windows.iter().copied().skip(fold).step_by(FOLDS).collect();
            Replay::new(&terms, scales).fill(&train, &own, &mut rows[0]);
        }
        let mut edge_note = fit.describe(terms.edges.insert(fit.edges(None)), self.options.graph.is_some());
        Replay::new(&terms, scales).fill(&valid, &valid.windows, &mut rows[1]);

        let hawkes = Calibration::hawkes(&terms, fit.base, &fit.mix);
        let places = train.windows.iter().flat_map(|window| train.places(window)).zip(&rows[0]);
        let hawkes_intensities = places.map(|(place, row)| hawkes.at_target(&place, scales, row) as f32).collect();
        let (mut plain, mut with_steps) = (hawkes, None);
        if self.spec.header.kind == Kind::Grpp {
            let pools = [Pool { rows: &rows[0], ..train }, Pool { rows: &rows[1], ..valid }];
            (plain, with_steps) = calibrate(&pools, self.spec, &terms, self.counts, plain);
        }
        if !plain.has_edges() {
            terms.edges = Some(Sparse::new(stats.nodes(), Vec::new()).into());
            rows.iter_mut().flatten().for_each(Row::drop_edges);
            edge_note = "none, since held-out events show no influence".into();
        }
        terms.background = with_steps.as_ref().unwrap_or(&plain).background.clone();
        Ok(Start {
            terms,
            mix: fit.mix,
            plain,
            with_steps,
            sequences,
            rows,
            hawkes_intensities,
            windowing,
            edge_note,
            is_low_rank: fit.rank.is_some(),
        })
    }
}

/// Seeded, whole sequences, until they have `TRIAL_EVENTS`.
fn thinned(split: &[Sequence]) -> Vec<Sequence> {
    let (mut order, mut events): (Vec<&Sequence>, _) = (split.iter().collect(), 0);
    Key::new(0).purpose(Purpose::Sample).shuffle(&mut order);
    let has_room = |sequence: &&Sequence| {
        events += sequence.scored_events();
        events - sequence.scored_events() < TRIAL_EVENTS
    };
    order.into_iter().take_while(has_room).cloned().collect()
}
