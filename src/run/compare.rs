//! Models side by side on one protocol. Each fit is saved as it ends, so the same command goes on after a stop.

use super::folder::{self, CHECKPOINT};
use super::training::score_split;
use crate::archive::{read_json, write_json};
use crate::batch::Windowing;
use crate::data::synthetic::Hawkes;
use crate::data::{Dataset, Sources, Sparse, Stats};
use crate::fit::fit;
use crate::infer::Metrics;
use crate::kernels::{Device, QUAD};
use crate::models::{Kind, Model, Spec};
use crate::output::{check_apart, write_file};
use crate::peers::Context;
use crate::progress::Progress;
use crate::report::{Trial, comparison_page, write_comparison, write_trials};
use crate::train::{Checkpoints, Epoch, Identity, Recipe, Settings};
use crate::{Error, Result};
use clap::Args;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Instant;

#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
pub struct CompareOptions {
    /// Differences are given against the first
    #[arg(long, value_delimiter = ',', default_value = "grpp,mhp,rmtpp,nhp,gbtpp,markov")]
    pub models: Vec<Kind>,
    /// Seeded splits, or seeds where the splits are given
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub repeats: u16,
    /// Settings tried for each model, on the first split's validation data
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=6))]
    pub budget: u16,
    /// The folder for the results; the same command goes on where it stopped
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Score a seeded sample of about this many test events; 0 scores all [default: all, unless that is slow]
    #[arg(long, value_name = "N")]
    pub eval_events: Option<usize>,
    /// The process that the data was drawn from, to be scored beside the models.
    #[arg(skip)]
    pub truth: Option<Hawkes>,
    /// The files and folders that were read, which no result may replace.
    #[arg(skip)]
    pub inputs: Vec<PathBuf>,
}

/// The folder of the saved fits.
const FITS: &str = "fits";

fn nothing_to_test() -> Error {
    Error::Data("the test split has no event to score".into())
}

/// The search space, the same for every neural model. The first is what was asked for.
fn candidates(base: &Settings) -> Vec<(String, Settings)> {
    let (half, with) = ((base.dim / 2 / QUAD * QUAD).max(8), |name: &str, settings| (name.to_owned(), settings));
    let mut all = vec![with("as given", base.clone())];
    if base.model.is_neural() {
        all.extend([
            with("lr 0.01", Settings { lr: Some(0.01), ..base.clone() }),
            with(
                &format!("dim {half}, lr 0.01, dropout 0.1"),
                Settings { dim: half, lr: Some(0.01), dropout: Some(0.1), ..base.clone() },
            ),
            with("dropout 0.4", Settings { dropout: Some(0.4), ..base.clone() }),
            with("lr 0.001", Settings { lr: Some(0.001), ..base.clone() }),
            with("dropout 0", Settings { dropout: Some(0.0), ..base.clone() }),
        ]);
    } else if base.model == Kind::Mhp {
        all.extend([0.5, 5.0, 0.1, 2.0, 20.0].map(|shrink| {
            with(&format!("edge shrink {shrink}"), Settings { edge_shrink: Some(shrink), ..base.clone() })
        }));
    }
    all
}

/// One fit, as saved beside its model.
#[derive(Serialize, Deserialize)]
struct Record {
    identity: Identity,
    valid: Option<f64>,
    history: Vec<Epoch>,
    seconds: f64,
    /// Filled in only for the settings that the search chose.
    test: Option<Metrics>,
    eval_events: Option<usize>,
}

struct Fitter<'a> {
    device: &'a mut dyn Device,
    options: &'a CompareOptions,
    context: Context<'a>,
}

impl Fitter<'_> {
    fn folder(&self, settings: &Settings, candidate: usize) -> PathBuf {
        self.options.out.join(FITS).join(format!("{}-setting{candidate}-seed{}", settings.model, settings.seed))
    }

    fn fit(&mut self, data: &Dataset, settings: &Settings, candidate: usize) -> Result<Record> {
        let (folder, identity) = (
            self.folder(settings, candidate),
            Identity { settings: settings.clone(), fingerprint: data.fingerprint() },
        );
        if let Some(record) = read_json::<Record>(&folder.join("record.json"))? {
            let refusal = |difference| {
                Err(Error::Run(format!("{} holds another comparison: {difference}", self.options.out.display())))
            };
            return identity.difference(&record.identity).map_or(Ok(record), refusal);
        }
        self.context.progress.note(&format!("{}: setting {candidate}, seed {}", settings.model, settings.seed));
        std::fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        let (path, resume, clock) =
            (folder.join(CHECKPOINT), folder::load_checkpoint(&folder, &identity)?, Instant::now());
        let recipe = Recipe::new(settings, data, self.device, 1)?;
        let fitted = fit(
            self.device,
            data,
            settings,
            recipe,
            Some(Checkpoints::new(&path, identity.clone(), None, resume)),
            self.context,
        )?;
        let seconds = clock.elapsed().as_secs_f64();
        fitted.model.save(&folder.join(folder::MODEL))?;
        let valid = score_split(self.device, &fitted.model, &data.valid, None, self.context)?;
        let valid = valid.map(|found| found.metrics.log_likelihood);
        let record =
            Record { identity, valid, history: fitted.position.history, seconds, test: None, eval_events: None };
        write_json(&folder.join("record.json"), &record)?;
        folder::finish(&folder).map(|()| record)
    }

    fn trial(
        &mut self,
        data: &Dataset,
        (name, settings): &(String, Settings),
        candidate: usize,
        repeat: usize,
    ) -> Result<Trial> {
        let (mut record, folder) = (self.fit(data, settings, candidate)?, self.folder(settings, candidate));
        if record.test.is_none() || record.eval_events != self.options.eval_events {
            record.eval_events = self.options.eval_events;
            let found =
                score_split(self.device, &Model::open(&folder)?, &data.test, self.options.eval_events, self.context)?;
            record.test = found.map(|found| found.metrics);
            write_json(&folder.join("record.json"), &record)?;
        }
        let metrics = record.test.ok_or_else(nothing_to_test)?;
        Ok(Trial {
            model: settings.model.to_string(),
            repeat,
            setting: name.clone(),
            metrics,
            history: record.history,
            seconds: record.seconds,
        })
    }
}

/// The process as an mhp model whose slowest decay rate is the true one, and the only one in use.
fn true_model(hawkes: &Hawkes, data: &Dataset, window: usize) -> Result<Model> {
    let (count, mut stats) =
        (data.nodes.count(), Stats::new(&data.train, data.nodes.count(), None, window, data.clock.last_digit())?.0);
    let tick = stats.scales.tick;
    stats.scales.reach = 1.0 / tick;
    let mut spec = Spec::new(Kind::Mhp, 0, false, Windowing::new(window), data.nodes.clone(), stats);
    spec.header.mix = std::array::from_fn(|rate| f64::from(rate == 0));
    spec.terms.edges = Some(Sparse::new(count, data.nodes.entries_of(&hawkes.named_truth())).into());
    spec.fixed =
        data.nodes.names.iter().map(|name| name.parse().map_or(0.0, |node: usize| tick * hawkes.base[node])).collect();
    Ok(Model { spec, values: Default::default(), effect: None, starts: Vec::new() })
}

/// Writes `trials.csv`, `comparison.csv` and `comparison.html`.
pub fn compare(
    device: &mut dyn Device,
    sources: &Sources,
    base: &Settings,
    options: &CompareOptions,
    progress: &dyn Progress,
) -> Result<Vec<Trial>> {
    if (1..options.models.len()).any(|at| options.models[..at].contains(&options.models[at])) {
        return Err(Error::Setting("--models names a model twice".into()));
    }
    let results = ["trials.csv", "comparison.csv", "comparison.html"].map(|file| options.out.join(file));
    check_apart(&results, &options.inputs)?;
    let _lock = folder::lock(&options.out)?;
    if let Some(file) = results.iter().find(|file| file.exists() && !options.out.join(FITS).exists()) {
        return Err(Error::Run(format!(
            "{} is not from a comparison; move it, or choose another --out",
            file.display()
        )));
    }
    options.models.iter().try_for_each(|&model| Settings { model, ..base.clone() }.check(device.info()))?;
    let mut fitter = Fitter { device, options, context: Context::alone(progress) };
    let (mut trials, mut chosen) = (Vec::new(), Vec::new());
    for repeat in 0..usize::from(options.repeats) {
        let seed = base.seed.wrapping_add(repeat as u64);
        let data = Dataset::new(sources, &base.data, seed)?;
        if data.test.iter().all(|sequence| sequence.scored_events() == 0) {
            return Err(nothing_to_test());
        }
        for (index, &model) in options.models.iter().enumerate() {
            let candidates = candidates(&Settings { model, seed, ..base.clone() });
            if repeat == 0 {
                let mut best = (0, None);
                for (candidate, (_, settings)) in candidates.iter().enumerate().take(options.budget.into()) {
                    let valid = fitter.fit(&data, settings, candidate)?.valid;
                    best = if valid > best.1 { (candidate, valid) } else { best };
                }
                chosen.push(best.0);
            }
            trials.push(fitter.trial(&data, &candidates[chosen[index]], chosen[index], repeat)?);
        }
        if let Some(hawkes) = &options.truth {
            let found = score_split(
                fitter.device,
                &true_model(hawkes, &data, base.window)?,
                &data.test,
                options.eval_events,
                fitter.context,
            )?;
            let (model, setting, history) = ("true process".to_owned(), String::new(), Vec::new());
            trials.extend(found.map(|found| Trial {
                model,
                repeat,
                setting,
                metrics: found.metrics,
                history,
                seconds: 0.0,
            }));
        }
    }
    let page = comparison_page(&sources.train.source.file, sources.train.clock.unit(), &trials);
    let [trials_file, comparison_file, page_file] = &results;
    write_file(trials_file, |out| write_trials(out, &trials))?;
    write_file(comparison_file, |out| write_comparison(out, &trials))?;
    write_file(page_file, |out| out.write_all(page.as_bytes()))?;
    Ok(trials)
}
