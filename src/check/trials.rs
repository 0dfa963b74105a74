//! The card decides: each variant of the shaders is checked against the CPU, those that pass are timed, and the results
//! are remembered.

use super::{Case, Findings, Shape, Workload, gradcheck};
use crate::archive::{read_json, write_json};
use crate::gpu::{Gpu, Planner};
use crate::kernels::random::Key;
use crate::kernels::{Device, Variant};
use crate::progress::Silent;
use crate::{Error, Kind, Result};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub variant: Variant,
    /// What is wrong with it, if anything.
    pub fault: Option<String>,
    /// The device's own, for one training step of 128 windows of 32 events, unless it was not timed.
    pub seconds: Option<f64>,
}

/// The trials of one model at one width, for which shaders are compiled.
pub struct Trials {
    pub kind: Kind,
    pub width: usize,
    pub all: Vec<Trial>,
}

impl Trials {
    /// Those of an earlier run in which a variant passed, or else new ones, after a call of `announce`.
    pub fn of(gpu: &mut Gpu, kind: Kind, width: usize, announce: impl FnOnce()) -> Result<Self> {
        let saved = Self::file(gpu, kind, width).and_then(|file| read_json(&file).ok().flatten());
        let trials = Self { kind, width, all: saved.unwrap_or_default() };
        if trials.best().is_some() {
            return Ok(trials);
        }
        announce();
        // A software adapter is there to run what a card would, and its times say nothing of that.
        Self::run(gpu, kind, width, gpu.info().hardware_gpu)
    }

    fn file(gpu: &Gpu, kind: Kind, width: usize) -> Option<PathBuf> {
        let precision = if gpu.richest().matrix_units.is_some() { "f16" } else { "f32" };
        gpu.cache_file(&format!("{kind}-{width}-{precision}.json"))
    }

    /// If `timed`, changes one thing at a time, and keeps the change if it is right and faster. Otherwise stops at the
    /// richest variant that is right.
    pub fn run(gpu: &mut Gpu, kind: Kind, width: usize, timed: bool) -> Result<Self> {
        let (mut trials, richest) = (Self { kind, width, all: Vec::new() }, gpu.richest());
        let flip_tiles = |best: Variant| Variant { wide_tiles: richest.wide_tiles && !best.wide_tiles, ..best };
        let changes: &[&dyn Fn(Variant) -> Variant] = match timed {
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
        for change in changes {
            if trials.passes(gpu, change(trials.best().unwrap_or_default()), timed)? && !timed {
                break;
            }
        }
        // The file only saves time, so a failure to write it is passed over.
        if let Some(file) = Self::file(gpu, kind, width).filter(|_| timed == gpu.info().hardware_gpu) {
            let _ = write_json(&file, &trials.all);
        }
        Ok(trials)
    }

    /// The fastest that is right.
    pub fn best(&self) -> Option<Variant> {
        let seconds = |trial: &Trial| trial.seconds.unwrap_or(f64::INFINITY);
        let right = self.all.iter().filter(|trial| trial.fault.is_none());
        right.min_by(|a, b| seconds(a).total_cmp(&seconds(b))).map(|trial| trial.variant)
    }

    /// Tries a variant, unless that has been done.
    pub fn passes(&mut self, gpu: &mut Gpu, variant: Variant, timed: bool) -> Result<bool> {
        if let Some(trial) = self.all.iter().find(|trial| trial.variant == variant) {
            return Ok(trial.fault.is_none());
        }
        gpu.planner.variant = variant;
        let seconds = self.check(gpu).and_then(|()| timed.then(|| self.time(gpu)).transpose()).map(Option::flatten);
        let fault = seconds.as_ref().err().map(Error::to_string);
        self.all.push(Trial { variant, seconds: seconds.unwrap_or_default(), fault });
        gpu.reset()?;
        Ok(self.all[self.all.len() - 1].fault.is_none())
    }

    fn check(&self, gpu: &mut Gpu) -> Result<()> {
        let lengths = vec![40, 17, 9, 2, 1];
        let case = Case {
            kind: self.kind,
            nodes: 70,
            dim: self.width,
            lengths,
            window: 256,
            once: true,
            samples: 0,
            dropout: 0.2,
            key: Key(0),
        };
        let mut findings = Findings::default();
        in_each_layout(gpu, |gpu| gradcheck(gpu, std::slice::from_ref(&case), &mut findings, &Silent))?;
        findings.verdict()
    }

    /// `None` if the card has no room for the step.
    fn time(&self, gpu: &mut Gpu) -> Result<Option<f64>> {
        let shape = Shape { model: self.kind, dim: self.width, sequences: 128, ..Shape::STANDARD };
        Workload::new(shape, gpu).ok().map(|workload| gpu.timed(|gpu| workload.device_seconds(gpu))).transpose()
    }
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
