//! `model.safetensors`. `docs/runs.md` lists its tensors.

use super::source_embeddings::RANK;
use super::{Header, Kind, Model, Spec, migration, network};
use crate::Result;
use crate::archive::{Reader, Writer};
use crate::data::{Nodes, Scales, Sparse, Stats};
use crate::kernels::{MAX_WIDTH, NEIGHBOURS, NONE, QUAD};
use crate::terms::Terms;
use crate::terms::edges::{BANDS, Edge, Edges};
use crate::terms::order::Order;
use half::bf16;
use std::path::Path;

const KIND: &str = "model";

impl Model {
    pub fn save(&self, path: &Path) -> Result<()> {
        let (spec, network) = (&self.spec, network(&self.spec));
        let parameters: Vec<_> =
            network.table().parameters.iter().map(|parameter| (parameter, self.values.get(parameter))).collect();
        let edges = spec.terms.edges.as_ref().map(|edges| edges.outgoing.map(|edge| edge.weight));
        let all = spec.terms.edges.as_ref().map_or(&[][..], |edges| &edges.outgoing.values);
        let factors: Option<Vec<_>> = all
            .iter()
            .any(|edge| edge.factors != Edge::SAME_IN_EVERY_BAND)
            .then(|| all.iter().map(|edge| edge.factors.map(bf16::to_f32)).collect());
        let mut file = Writer::new(KIND, &(&spec.header, &spec.stats.scales));
        parameters.iter().for_each(|(parameter, values)| file.tensor(parameter.name, parameter.shape(), values));
        file.json("node_names", &spec.nodes.names);
        file.tensor("neighbours", vec![spec.nodes.count(), NEIGHBOURS], &spec.stats.neighbours);
        file.json("terms", &spec.terms);
        spec.terms.order.iter().for_each(|order| order.save(&mut file));
        file.list("frequency", &spec.stats.frequency);
        file.list("fixed", &spec.fixed);
        file.list("starts", &self.starts);
        if let Some(factors) = &factors {
            file.tensor("edges.factors", vec![factors.len(), BANDS], factors.as_flattened());
        }
        for (name, matrix) in
            [("edges", edges.as_ref()), ("counts", spec.counts.as_ref()), ("effect", self.effect.as_ref())]
        {
            if let Some(matrix) = matrix {
                file.list(&format!("{name}.offsets"), &matrix.offsets);
                file.list(&format!("{name}.columns"), &matrix.columns);
                file.list(&format!("{name}.values"), &matrix.values);
            }
        }
        file.save(path)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let file = Reader::open(path, KIND)?;
        let ((header, scales), nodes): ((Header, Scales), _) =
            (file.header()?, Nodes { names: file.json("node_names")? });
        let sparse = |name: &str| {
            let part = |part: &str| format!("{name}.{part}");
            if !file.has(&part("values")) {
                return Ok(None);
            }
            let matrix = Sparse {
                offsets: file.list(&part("offsets"))?,
                columns: file.list(&part("columns"))?,
                values: file.list(&part("values"))?,
            };
            if matrix.is_valid(nodes.count()) {
                Ok(Some(matrix))
            } else {
                Err(file.damaged(format!("its {name} do not fit its nodes")))
            }
        };
        let edges = sparse("edges")?.map(|weights| with_factors(&file, &weights)).transpose()?;
        let (counts, effect) = (sparse("counts")?, sparse("effect")?);
        let stats = Stats { scales, frequency: file.list("frequency")?, neighbours: file.list("neighbours")? };
        let terms: Terms = if file.has("terms") {
            file.json("terms")?
        } else {
            migration::terms(&file, header.kind.masks(header.once))?
        };
        let terms = Terms { edges, order: Order::load(&file, nodes.count())?, ..terms };
        let (spec, starts) =
            (Spec { header, nodes, stats, terms, counts, fixed: file.list("fixed")? }, file.list("starts")?);
        if !is_consistent(&spec) || starts.len() != spec.nodes.count() {
            return Err(file.damaged("its parts do not fit each other"));
        }
        let table = network(&spec).table().clone();
        let mut values = table.zeros();
        for parameter in &table.parameters {
            let found: Vec<f32> = file.list(parameter.name)?;
            if found.len() != parameter.place.size() || !found.iter().all(|value| value.is_finite()) {
                return Err(file.damaged(format!("its {} has the wrong size or is not finite", parameter.name)));
            }
            values.set(parameter, &found);
        }
        Ok(Self { spec, values, effect, starts })
    }
}

fn with_factors(file: &Reader, weights: &Sparse) -> Result<Edges> {
    let mut edges = weights.map(Edge::plain);
    if file.has("edges.factors") {
        let factors: Vec<f32> = file.list("edges.factors")?;
        if factors.len() != BANDS * edges.values.len() {
            return Err(file.damaged("its edges.factors do not fit its edges"));
        }
        edges
            .values
            .iter_mut()
            .zip(factors.as_chunks().0)
            .for_each(|(edge, factors)| edge.factors = factors.map(bf16::from_f32));
    }
    Ok(edges.into())
}

fn is_consistent(Spec { header, nodes, stats, terms, counts, fixed }: &Spec) -> bool {
    let (count, Header { kind, dim, windowing, .. }) = (nodes.count(), header);
    let fixed_width = match kind {
        Kind::Mhp => 1,
        Kind::Markov => 2,
        Kind::Gbtpp => 2 * RANK,
        _ => 0,
    };
    count > 0
        && (!kind.is_neural() || (8..=MAX_WIDTH).contains(dim) && dim.is_multiple_of(QUAD))
        && windowing.context < windowing.length
        && [stats.frequency.len(), stats.neighbours.len(), fixed.len()]
            == [count, count * NEIGHBOURS, count * fixed_width]
        && stats.neighbours.iter().all(|&node| node == NONE || (node as usize) < count)
        && terms.is_valid(count)
        && (terms.edges.is_some(), counts.is_some()) == (kind.has_edges(), *kind == Kind::Markov)
}
