//! rmtpp (Du et al., 2016): from an LSTM's state, a softmax over nodes and an intensity that is exponential in time.
//! As in EasyTPP, each node has its own exponent. gbtpp adds frozen graph embeddings to the input, and their affinities
//! to the logits.

mod moment;

use super::embedding::{Dropout, Embedding, EventList};
use super::readout::output_columns;
use super::source_embeddings::RANK;
use super::{Encoded, Init, Kind, Network, Spec, Step, Store, Table};
use crate::Result;
use crate::batch::{Batch, Route, RowGradients, ScatterPlan};
use crate::kernels::*;
use moment::Moment;
use std::ops::Range;

pub struct Rmtpp<'a> {
    spec: &'a Spec,
    table: Table,
    embedding: Embedding,
    /// 4 x (d + 4), over the state and a 1: the level of the intensity, the strength of the graph's bias, padding.
    heads: Mat,
    rank: usize,
}

/// Scored intervals, one to a row.
struct Pass {
    events: EventList,
    input: Mat,
    lstm: Lstm,
    /// The state, then 1, 0, 0, 0, which picks up a bias.
    latent: Mat,
    heads: Mat,
    /// The source embedding of each interval's node.
    sources: Option<Mat>,
}

/// Of some rows of the node table, per mean gap.
fn growth(rows: Mat) -> Mat {
    output_columns(rows, 0).cols(1..2)
}

impl<'a> Rmtpp<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        let (d, rank) = (spec.header.dim, if spec.header.kind == Kind::Gbtpp { RANK } else { 0 });
        let total: f64 = spec.stats.frequency.iter().sum();
        let mut table =
            Table::new(d, &["node", "w_node"], spec.stats.frequency.iter().map(|count| (count / total).ln()).collect());
        let (embedding, heads) = (Embedding::new(&mut table, d, 4, true, rank), table.block(QUAD, d + QUAD));
        // The strength starts above 0, where its relu passes gradients.
        for (row, weight, bias, start) in
            [(0, "w_level", "b_level", 0.0), (1, "w_strength", "b_strength", 1.0)].into_iter().take(1 + rank.min(1))
        {
            table.name(weight, heads.rows(row..row + 1).cols(0..d), Init::Uniform((d as f64).sqrt().recip()));
            table.name(bias, heads.rows(row..row + 1).cols(d..d + 1), Init::Given(vec![start]));
        }
        table.add_after_bias("growth", Init::Given(vec![0.0]));
        Self { spec, table, embedding, heads, rank }
    }

    /// y (side 0) or y' (side 1) of each node, padded with zeros to a multiple of `multiple` rows.
    fn upload_fixed(
        &self,
        device: &mut dyn Device,
        nodes: impl Iterator<Item = u32>,
        side: usize,
        multiple: usize,
    ) -> Option<Mat> {
        (self.rank > 0).then(|| {
            let mut values: Vec<f64> =
                nodes.flat_map(|node| &self.spec.fixed_of(node)[side * RANK..][..RANK]).copied().collect();
            values.resize(values.len().next_multiple_of(multiple * RANK), 0.0);
            device.upload(&values, RANK)
        })
    }

    fn forward(&self, device: &mut dyn Device, dense: Mat, rows: Mat, batch: &Batch, dropout: f64) -> Pass {
        let (d, count, dropout) = (self.spec.header.dim, batch.nodes.len(), Dropout::upload(device, batch, dropout));
        let events = EventList::upload(device, &self.spec.stats.scales, &batch.nodes, &batch.gaps_before, dropout);
        let [input, gates, cell, out, previous] = [d + self.rank, 4 * d, d, d, d].map(|cols| device.alloc(count, cols));
        let (spans, scored) = (device.upload_ids(&batch.spans, 3), device.upload_ids(&batch.events, 1));
        let sources = self
            .upload_fixed(device, batch.nodes.iter().map(|&slot| batch.rows.nodes[slot as usize]), 0, 1)
            .map(|all| {
                device.run(Gather::copy(all, None, input.cols(d..d + RANK)));
                device.gather(all, scored)
            });
        let lstm = self.embedding.lstm(device, dense, (spans, batch.steps), dropout, [gates, cell, out, previous]);
        self.embedding.forward(device, dense, rows, events, input, gates);
        device.run(lstm);
        let (dropped, latent) = (lstm.dropped.unwrap_or(out), device.alloc(scored.rows, d + QUAD));
        let one = device.upload(&[1.0, 0.0, 0.0, 0.0], QUAD).repeat(scored.rows);
        device.run(Gather::copy(dropped, Some(scored), latent.cols(0..d)));
        device.run(Gather::copy(one, None, latent.cols(d..d + QUAD)));
        Pass { events, input, lstm, latent, heads: device.linear(latent, self.heads.within(dense), None), sources }
    }

    /// The softmax of `intervals` over `nodes`, whose output rows are `rows` of `table`; and those rows, padded.
    fn softmax(
        &self,
        device: &mut dyn Device,
        pass: &Pass,
        intervals: Range<usize>,
        (table, rows): (Mat, Option<Ids>),
        nodes: &[u32],
        log_total: Mat,
    ) -> (Softmax, Mat) {
        let (count, table) = (nodes.len(), output_columns(table, self.spec.header.dim));
        let columns = device.zeros(count.next_multiple_of(QUAD), table.cols);
        device.run(Gather::copy(table, rows, columns.rows(0..count)));
        let targets = self.upload_fixed(device, nodes.iter().copied(), 1, QUAD);
        let op = Softmax {
            logits: device.linear(pass.latent.rows(intervals.clone()), columns, None),
            count,
            column_weights: None,
            dead: None,
            affinity: pass
                .sources
                .zip(targets)
                .map(|(sources, targets)| device.linear(sources.rows(intervals.clone()), targets, None)),
            heads: pass.heads.rows(intervals.clone()).cols(0..2),
            add: false,
            log_total: log_total.rows(intervals),
            targets: None,
            weight: 0.0,
            gaps: None,
            growth: None,
            d_growth: None,
            d_heads: None,
            nll: None,
        };
        (op, columns)
    }
}

impl Network for Rmtpp<'_> {
    fn table(&self) -> &Table {
        &self.table
    }

    fn loss(&self, device: &mut dyn Device, step: &Step, d_rows: &mut RowGradients) {
        let (Step { batch, sampling, dense, .. }, d, mean_gap) =
            (*step, self.spec.header.dim, self.spec.stats.scales.mean_gap);
        let (pass, blocks, n) =
            (self.forward(device, dense, step.rows, batch, sampling.dropout), &sampling.columns, batch.events.len());
        let gaps: Vec<f64> = batch.blurred.iter().map(|gap| gap / mean_gap).collect();
        let (gaps, [log_total, d_heads, nll]) =
            (device.upload(&gaps, 1), [1, QUAD, 1].map(|cols| device.alloc(n, cols)));

        let (count, words) = (blocks.count, blocks.count.div_ceil(32));
        // A block's padding rows run into the next block's, which then overwrites them.
        let d_columns = device.alloc(blocks.blocks * count + QUAD, d + QUAD);
        let (d_growths, d_latent) = (device.alloc(blocks.blocks, count), device.alloc(n, d + QUAD));
        for block in 0..blocks.blocks {
            let (intervals, (slots, weights)) = (blocks.intervals(block, n), blocks.columns(block));
            let column_of = |&slot: &u32| {
                (0..count).find(|&at| slots[at] == slot && weights[at] > 0.0).map_or(NONE, |at| at as u32)
            };
            let chosen: Vec<u32> = batch.targets[intervals.clone()].iter().map(column_of).collect();
            let nodes: Vec<u32> = slots.iter().map(|&slot| batch.rows.nodes[slot as usize]).collect();
            device.scoped(|device| {
                let [slots, chosen] = device.upload_lists([slots, &chosen]);
                let (op, columns) =
                    self.softmax(device, &pass, intervals.clone(), (step.rows, Some(slots)), &nodes, log_total);
                let dead = blocks
                    .dead
                    .get(intervals.start * words..intervals.end * words)
                    .map(|bits| device.upload_ids(bits, words));
                let (column_weights, d_growth) =
                    (Some(device.upload(weights, count)), device.alloc(intervals.len(), columns.rows));
                device.run(Softmax {
                    column_weights,
                    dead,
                    targets: Some(chosen),
                    weight: sampling.scale,
                    gaps: Some(gaps.rows(intervals.clone())),
                    growth: Some(growth(columns).rows(0..count)),
                    d_growth: Some(d_growth),
                    d_heads: Some(d_heads.rows(intervals.clone())),
                    nll: Some(nll.rows(intervals.clone())),
                    ..op
                });
                if step.gradient.is_some() {
                    let d_weight = d_columns.rows(block * count..block * count + columns.rows);
                    device.run(WeightGradient::new(op.logits, pass.latent.rows(intervals.clone()), d_weight, None));
                    device.run(Matmul::input_gradient(op.logits, columns, d_latent.rows(intervals)));
                    let (source, out) = (d_growth.cols(0..count), d_growths.rows(block..block + 1));
                    device.run(SumRows { source, weights: None, add: false, out });
                }
            });
        }
        let fired = batch.targets.iter().filter(|&&target| target != NONE).count() as f64;
        let (scale, to_ticks) = (device.upload(&[sampling.scale], 1), device.upload(&[fired * mean_gap.ln()], 1));
        for source in [nll, to_ticks] {
            device.run(SumRows { source, weights: Some(scale.repeat(source.rows)), add: true, out: step.likelihood });
        }

        let Some(gradient) = step.gradient else { return };
        let at_growth: Vec<f64> = (0..d + QUAD).map(|column| f64::from(column == d + 1)).collect();
        let (direction, d_outputs) =
            (device.upload(&at_growth, d + QUAD), device.alloc(blocks.blocks * count, d + QUAD));
        let feature = Some(d_growths.reshape(1));
        device.run(Gather { feature, direction: Some(direction), ..Gather::copy(d_columns, None, d_outputs) });
        d_rows.set(Route::Columns, d_outputs, step.rows.cols - d_outputs.cols);
        device.run(WeightGradient::new(d_heads, pass.latent, self.heads.within(gradient), None));
        device.run(Matmul { add: true, ..Matmul::input_gradient(d_heads, self.heads.within(dense), d_latent) });
        let Lstm { spans, steps, weight, gates, cell, previous, keys, dropout, .. } = pass.lstm;
        let d_out = ScatterPlan::new(cell.rows, &[&batch.events]).sum_plain(device, &[d_latent.cols(0..d)]);
        device.run(LstmBackward { spans, steps, weight, gates, cell, keys, dropout, d_out });
        self.embedding.backward(device, step, pass.events, [pass.input, previous, gates], d_rows);
    }

    fn encode<'a>(
        &'a self,
        device: &mut dyn Device,
        weights: &'a Store,
        batch: &'a Batch,
    ) -> Result<Box<dyn Encoded + 'a>> {
        Ok(Box::new(Moment::new(self, device, weights, batch)?))
    }
}
