//! The card decides: each variant of the shaders is checked against the CPU, those that pass are timed, and the results
//! are remembered.

use super::{Case, Findings, Shape, Workload, gradcheck};
use crate::archive::{read_json, write_json};
use crate::gpu::{Gpu, OUT_OF_MEMORY, Planner};
use crate::kernels::random::Key;
use crate::kernels::{Device, Variant};
use crate::progress::Silent;
use crate::{Error, Kind, Result};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A trial that never ended may have been stopped by the user. One that does so this often takes the driver down.
const MOST_STARTS: usize = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub variant: Variant,
    /// What is wrong with it, if anything.
    pub fault: Option<String>,
    /// The device's own, for one training step of 128 windows of 32 events, unless it was not timed.
    pub seconds: Option<f64>,
}

/// The trials of one model at one width, for which shaders are compiled.
#[derive(Serialize, Deserialize)]
pub struct Trials {
    pub kind: Kind,
    pub width: usize,
    pub all: Vec<Trial>,
    /// Once for each trial that began and did not end.
    unfinished: Vec<Variant>,
    timed: bool,
    #[serde(skip)]
    file: Option<PathBuf>,
}

impl Trials {
    /// With none done yet.
    pub fn new(gpu: &Gpu, kind: Kind, width: usize, timed: bool) -> Self {
        // What an adapter offers can change, as when DX12 finds another compiler.
        let offer = Key::of_text(&gpu.richest().to_string()).0;
        let file =
            gpu.cache_file(&format!("{kind}-{width}-{offer:08x}.json")).filter(|_| timed == gpu.info().hardware_gpu);
        Self { kind, width, all: Vec::new(), unfinished: Vec::new(), timed, file }
    }

    /// With what earlier runs found, as far as that holds whatever else the card was doing.
    pub fn remembered(gpu: &Gpu, kind: Kind, width: usize) -> Self {
        // A software adapter is there to run what a card would, and its times say nothing of that.
        let new = Self::new(gpu, kind, width, gpu.info().hardware_gpu);
        let Some(mut saved) = new.file.as_ref().and_then(|file| read_json::<Self>(file).ok().flatten()) else {
            return new;
        };
        let any_passed = saved.best().is_some();
        saved.all.retain(|trial| match &trial.fault {
            Some(fault) => any_passed && fault != OUT_OF_MEMORY,
            None => trial.seconds.is_some() || !new.timed,
        });
        Self { file: new.file, ..saved }
    }

    /// Does the trials that are missing, after a call of `announce` if there are any.
    ///
    /// Timed trials change one thing at a time, and keep the change if it is right and faster. Others stop at the
    /// richest variant that is right.
    pub fn complete(&mut self, gpu: &mut Gpu, announce: impl FnOnce()) -> Result<()> {
        let (richest, mut announce) = (gpu.richest(), Some(announce));
        let flip_tiles = |best: Variant| Variant { wide_tiles: richest.wide_tiles && !best.wide_tiles, ..best };
        let changes: &[&dyn Fn(Variant) -> Variant] = match self.timed {
            true => &[
                &|best| best,
                &|best| Variant { subgroups: richest.subgroups, ..best },
                &|best| Variant { held_weights: richest.held_weights, ..best },
                &flip_tiles,
                // Twice as many weights fit in registers in f16, so holding them is tried both ways again.
                &|best| Variant { wide_tiles: best.wide_tiles, ..richest },
                &|best| Variant { held_weights: false, wide_tiles: best.wide_tiles, ..richest },
                &flip_tiles,
            ],
            false => &[&|_| richest, &|_| Variant { matrix_units: None, ..richest }, &|_| Variant::default()],
        };
        // Each change starts from the best of the trials before it, so a later run retraces the same path.
        let mut path: Vec<Trial> = Vec::new();
        for change in changes {
            let variant = change(fastest(&path).unwrap_or_default());
            if self.find(variant).is_none() {
                announce.take().into_iter().for_each(|announce| announce());
            }
            path.push(self.trial(gpu, variant)?);
            if !self.timed && fastest(&path).is_some() {
                break;
            }
        }
        Ok(())
    }

    pub fn best(&self) -> Option<Variant> {
        match self.timed {
            true => fastest(&self.all),
            // Any that come later were tried for a resumed run.
            false => self.all.iter().find(|trial| trial.fault.is_none()).map(|trial| trial.variant),
        }
    }

    pub fn find(&self, variant: Variant) -> Option<&Trial> {
        self.all.iter().find(|trial| trial.variant == variant)
    }

    /// Tries a variant, unless that has been done.
    pub fn trial(&mut self, gpu: &mut Gpu, variant: Variant) -> Result<Trial> {
        if let Some(trial) = self.find(variant) {
            return Ok(trial.clone());
        }
        let mut outcome = Err(Error::Device("earlier checks of it never ended".into()));
        if self.unfinished.iter().filter(|&&begun| begun == variant).count() < MOST_STARTS {
            self.unfinished.push(variant);
            self.save();
            gpu.planner.variant = variant;
            outcome = self.check(gpu).and_then(|()| if self.timed { self.time(gpu) } else { Ok(None) });
            self.unfinished.retain(|&begun| begun != variant);
        }
        let fault = outcome.as_ref().err().map(Error::to_string);
        let trial = Trial { variant, fault, seconds: outcome.unwrap_or_default() };
        self.all.push(trial.clone());
        self.save();
        gpu.reset().map(|()| trial)
    }

    /// The file only saves time, so a failure to write it is passed over.
    fn save(&self) {
        let _ = self.file.as_ref().map(|file| write_json(file, self));
    }

    fn check(&self, gpu: &mut Gpu) -> Result<()> {
        let (kind, dim, lengths) = (self.kind, self.width, vec![20, 9, 4, 2, 1]);
        let case =
            Case { kind, nodes: 70, dim, lengths, window: 256, once: true, samples: 0, dropout: 0.2, key: Key(0) };
        let mut findings = Findings::default();
        in_each_layout(gpu, |gpu| gradcheck(gpu, std::slice::from_ref(&case), &mut findings, &Silent))?;
        findings.verdict()
    }

    /// `None` if the card has no room for the step.
    fn time(&self, gpu: &mut Gpu) -> Result<Option<f64>> {
        let shape = Shape { model: self.kind, dim: self.width, sequences: 128, ..Shape::STANDARD };
        let Ok(workload) = Workload::new(shape, gpu) else { return Ok(None) };
        // A race may show only on a full card, where the CPU would be too slow to check it.
        let [first, second] = [0, 1].map(|_| workload.with_steps(gpu, |device, steps| steps(device, 2)).0);
        if first? != second? {
            return Err(Error::Device("it gives other numbers when it repeats a step".into()));
        }
        gpu.timed(|gpu| workload.device_seconds(gpu)).map(Some)
    }
}

/// Of those that are right. Where there are no times, later ones use more of what the adapter offers.
fn fastest(trials: &[Trial]) -> Option<Variant> {
    let seconds = |trial: &Trial| trial.seconds.unwrap_or(f64::INFINITY);
    let right = trials.iter().rev().filter(|trial| trial.fault.is_none());
    right.min_by(|a, b| seconds(a).total_cmp(&seconds(b))).map(|trial| trial.variant)
}

/// Runs `check` as the variant cuts up a small batch and, if that takes other shaders, as it does a large one.
pub fn in_each_layout(gpu: &mut Gpu, mut check: impl FnMut(&mut Gpu) -> Result<()>) -> Result<()> {
    check(gpu)?;
    let Planner { variant, full_card, .. } = gpu.planner;
    if !variant.held_weights && !variant.wide_tiles {
        return Ok(());
    }
    gpu.planner.full_card = 0;
    let result = check(gpu);
    gpu.planner.full_card = full_card;
    result
}
