//! The matrix A of the graph regulariser, which the published method draws.

use super::Loaded;
use crate::batch::TouchedRows;
use crate::data::Sparse;
use crate::kernels::{Device, NONE};
use crate::models::Grpp;
use crate::{Error, Result};

/// Up to this many nodes, every pair is worked out. Beyond, only each source's neighbours, toward which A is trained.
const DENSE_NODES: usize = 2048;

pub fn adjacency(device: &mut dyn Device, model: &Loaded) -> Result<Sparse> {
    let (spec, kind) = (model.spec, model.spec.header.kind);
    let refusal = || Error::Setting(format!("{kind} has no adjacency matrix"));
    let grpp = kind.is_grpp().then(|| Grpp::new(spec)).ok_or_else(refusal)?;
    let (nodes, mut entries): (Vec<u32>, _) = ((0..spec.nodes.count() as u32).collect(), Vec::new());
    let candidates = |source| if nodes.len() <= DENSE_NODES { &nodes[..] } else { spec.stats.neighbours_of(source) };
    for sources in nodes.chunks(64) {
        let mut targets = TouchedRows::default();
        let pairs = sources
            .iter()
            .enumerate()
            .flat_map(|(row, &source)| candidates(source).iter().map(move |&target| (row, target)));
        let pairs: Vec<_> =
            pairs.filter(|pair| pair.1 != NONE).map(|(row, target)| (row, target, targets.slot(target))).collect();
        if !pairs.is_empty() {
            let values = grpp.adjacency(device, &model.weights, sources, &targets.nodes).ok_or_else(refusal)??;
            entries.extend(
                pairs.into_iter().map(|(row, target, slot)| {
                    (sources[row], target, values[row * targets.nodes.len() + slot as usize])
                }),
            );
        }
    }
    Ok(Sparse::new(nodes.len(), entries))
}
