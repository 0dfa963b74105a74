//! Sums over events wait here until their results are needed, so that all of a step's take two dispatches.

use super::plan::{Dispatch, Planner};
use super::shader::Shader;
use crate::kernels::{Mat, SumRows, View};

// As in `shaders/sums.wgsl`.
const MOST_SOURCES: usize = 6;
const MOST_SUMS: usize = 24;
const MOST_OUTS: usize = 2;

/// `place (+)=` the sum of the rows of `layers`, which `source` fills first if there is one.
#[derive(Clone, Copy)]
pub struct Sum {
    pub source: Option<SumRows>,
    pub layers: Mat,
    pub place: Mat,
    pub add: bool,
}

impl Sum {
    /// Its layers start at 0, in a buffer that is yet to be chosen.
    pub fn of_rows(op: SumRows) -> Self {
        // An invocation adds up eight numbers, or more where there are very many.
        let layers = op.source.rows.div_ceil(8 * Shader::THREADS / lanes(op.source)).clamp(1, 128);
        Self { source: Some(op), layers: Mat::whole(0, layers, op.source.cols), place: op.out, add: op.add }
    }

    fn adds_to(&self, other: &Self) -> bool {
        self.add && self.place == other.place
    }

    fn inputs(&self) -> impl Iterator<Item = Mat> {
        self.source.into_iter().flat_map(|op| [Some(op.source), op.weights]).flatten()
    }
}

fn lanes(source: Mat) -> usize {
    source.cols.next_power_of_two().min(32)
}

#[derive(Default)]
pub struct Waiting(Vec<Sum>);

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The buffers that the sums will read or write, other than their layers'.
    pub fn buffers(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|sum| sum.inputs().chain([sum.place])).map(|matrix| matrix.buffer)
    }

    /// Whether `sums`, which are made from `inputs`, can be run together with these.
    pub fn admits(&self, sums: &[Sum], inputs: &[View<()>]) -> bool {
        let all = || self.0.iter().chain(sums);
        let is_clear = |sum: &Sum| {
            self.0.iter().all(|other| {
                let [a, b] = [sum.place, other.place];
                let apart =
                    a.buffer != b.buffer || a.offset + a.extent() <= b.offset || b.offset + b.extent() <= a.offset;
                (apart || sum.adds_to(other)) && other.inputs().all(|input| input.buffer != a.buffer)
            })
        };
        all().count() <= MOST_SUMS
            && all().filter(|sum| sum.source.is_some()).count() <= MOST_SOURCES
            && outs(all()).len() <= MOST_OUTS
            && sums.iter().all(is_clear)
            && self.0.iter().all(|sum| inputs.iter().all(|input| input.buffer != sum.place.buffer))
    }

    pub fn push(&mut self, sum: Sum) {
        let after = self.0.iter().rposition(|other| sum.adds_to(other));
        self.0.insert(after.map_or(self.0.len(), |after| after + 1), sum);
    }

    /// Leaves none waiting.
    pub fn take(&mut self, planner: &Planner) -> [Dispatch; 2] {
        fn each<T, U>(items: &[T], of: impl Fn(&T) -> U) -> Vec<U> {
            items.iter().map(of).collect()
        }
        let sums = std::mem::take(&mut self.0);
        let bands: Vec<(SumRows, Mat)> = sums.iter().filter_map(|sum| Some((sum.source?, sum.layers))).collect();
        let most = |of: fn(&(SumRows, Mat)) -> usize| bands.iter().map(of).max().unwrap_or(0);
        let groups = [most(|(op, _)| op.source.cols.div_ceil(lanes(op.source))), most(|band| band.1.rows), bands.len()];
        let first = Dispatch::new(planner.reducing("sums", "sum_bands"), groups)
            .set("sources", each(&bands, |band| band.0.source))
            .set("weights", each(&bands, |band| band.0.weights))
            .set("layers", each(&bands, |band| band.1));

        let outs = outs(sums.iter());
        let flags = sums.iter().enumerate().map(|(index, sum)| {
            let follows = index > 0 && sum.adds_to(&sums[index - 1]);
            u32::from(sum.add) | u32::from(follows) << 1 | u32::from(sum.place.buffer != outs[0].buffer) << 2
        });
        let count = sums.iter().map(|sum| sum.place.size()).max().unwrap_or(0).div_ceil(Shader::THREADS);
        let groups = [count.min(32_768), sums.len(), count.div_ceil(32_768)];
        let second = Dispatch::new(planner.reducing("sums", "sum_layers"), groups)
            .set("flags", flags.collect::<Vec<_>>())
            .set("layers", each(&sums, |sum| sum.layers))
            .set("places", each(&sums, |sum| sum.place))
            .set("outs", outs);
        [first, second].map(|dispatch| dispatch.set("partial", sums.first().map(|sum| sum.layers)))
    }
}

/// One place in each buffer that is written.
fn outs<'a>(sums: impl Iterator<Item = &'a Sum>) -> Vec<Mat> {
    let mut outs: Vec<Mat> = sums.map(|sum| sum.place).collect();
    outs.sort_by_key(|place| place.buffer);
    outs.dedup_by_key(|place| place.buffer);
    outs
}
