//! The multivariate Hawkes process of the edge fit, alone: a constant base rate, and the fit's own mix as the gain.

use super::factored::Factors;
use super::{Encoded, Network, Spec, Store, Table};
use crate::Result;
use crate::batch::Batch;
use crate::kernels::Device;
use crate::terms::repeats::fired_weight;
use std::ops::Range;

pub struct Mhp<'a> {
    spec: &'a Spec,
    table: Table,
    total: f64,
}

impl<'a> Mhp<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        Self { spec, table: Table::default(), total: spec.fixed.iter().sum() }
    }
}

impl Network for Mhp<'_> {
    fn table(&self) -> &Table {
        &self.table
    }

    fn encode<'a>(&'a self, _: &mut dyn Device, _: &'a Store, batch: &'a Batch) -> Result<Box<dyn Encoded + 'a>> {
        let dead = fired_weight(&batch.places, self.spec.terms.repeat, |node| self.spec.fixed[node as usize]);
        Ok(Box::new(Base { spec: self.spec, live: dead.iter().map(|dead| (self.total - dead).max(1e-30)).collect() }))
    }
}

struct Base<'a> {
    spec: &'a Spec,
    /// The sum of the live nodes' base rates.
    live: Vec<f64>,
}

impl Factors for Base<'_> {
    fn log_hazard(&self, interval: usize, _: f64) -> f64 {
        self.live[interval].ln()
    }

    fn compensator(&self, interval: usize, _: f64, exposure: f64) -> f64 {
        self.live[interval] * exposure
    }

    fn nodes(&self) -> usize {
        self.spec.nodes.count()
    }

    fn shares(&self, nodes: Range<usize>) -> Vec<f64> {
        self.live.iter().flat_map(|live| self.spec.fixed[nodes.clone()].iter().map(move |base| base / live)).collect()
    }

    fn log_share_of_targets(&self, batch: &Batch) -> Vec<f64> {
        let bases = batch.places.iter().map(|place| self.spec.fixed[place.target().unwrap_or(0) as usize]);
        bases.zip(&self.live).map(|(base, live)| (base / live).ln()).collect()
    }

    fn gains(&self) -> Vec<f64> {
        self.spec.header.mix.repeat(self.live.len())
    }
}
