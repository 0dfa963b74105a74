//! Who drives whom: the sections of a run's page on the influence matrix.

use super::drawing::draw_edges;
use super::heat_map::HeatMap;
use super::html::{self, columns, figure, paragraph, section, table};
use super::statistics::{agreement, finite_entries};
use super::text::{grouped, name_of, rounded};
use crate::data::Sparse;

const WHOLE_MAP_NODES: usize = 100;
const PART_MAP_NODES: usize = 36;
const DRAWN_EDGES: usize = 40;
const TABLE_ROWS: usize = 10;

/// A node's summed effects.
#[derive(Clone, Default)]
struct Totals {
    on_others: f64,
    from_others: f64,
    on_itself: f64,
}

pub fn influence_sections(influence: &Sparse, truth: Option<&Sparse>, names: &[String], once: bool) -> String {
    let mut totals = vec![Totals::default(); influence.rows()];
    for (source, target, effect) in finite_entries(influence) {
        if source == target {
            totals[source as usize].on_itself = effect;
        } else if let Some(other) = totals.get_mut(target as usize) {
            other.from_others += effect;
            totals[source as usize].on_others += effect;
        }
    }
    matrix_section(influence, truth, names, &totals, once) + &edges_section(influence, names, &totals)
}

fn matrix_section(
    influence: &Sparse,
    truth: Option<&Sparse>,
    names: &[String],
    totals: &[Totals],
    once: bool,
) -> String {
    let (nodes, count) = (nodes_to_map(influence, names, totals), grouped(totals.len()));
    let map = HeatMap::new(&nodes, names, &[influence].into_iter().chain(truth).collect::<Vec<_>>());
    let shown = match nodes.len() {
        all if all == totals.len() => "Every node is shown".into(),
        some => format!("Shown are {some} of {count} nodes: the most involved, each with its strongest targets"),
    };
    let guide = paragraph(&format!(
        "Rows are sources and columns are targets. {shown}. Darker is stronger, and red is negative."
    ));
    let fitted = figure("Fitted effect", &map.draw(influence));
    let markup = match truth {
        None => columns(&[fitted, format!("<div><h3>Reading the map</h3>{guide}</div>")]),
        Some(truth) => {
            let (pearson, error) = agreement(influence, truth);
            let (pearson, error) = (html::decimal(pearson, 4), html::decimal(error, 4));
            let scores = format!(
                "<p class=\"verdict\">Against the truth, over all pairs of nodes: Pearson correlation \
                 <b>{pearson}</b>, relative error <b>{error}</b>.</p>"
            );
            guide + &scores + &columns(&[fitted, figure("Truth, on the same scale", &map.draw(truth))])
        }
    };
    let meaning = match once {
        true => "Nodes here fire once, so 1 - exp(-effect) is the chance that a source passes it on to a target.",
        false => "An effect is the number of extra events at a target that directly follow one event at a source.",
    };
    section("Influence", &format!("{meaning} It is an association in the fitted model, not proof of cause."), &markup)
}

fn nodes_to_map(influence: &Sparse, names: &[String], totals: &[Totals]) -> Vec<u32> {
    let mut nodes = Vec::new();
    if totals.len() <= WHOLE_MAP_NODES {
        nodes.extend(0..totals.len() as u32);
        nodes.sort_by(|&a, &b| alphanumeric_sort::compare_str(name_of(names, a), name_of(names, b)));
        return nodes;
    }
    let involvement = (0..).zip(totals).map(|(node, own)| (node, own.on_others + own.from_others + own.on_itself));
    // The hubs of a sparse graph seldom touch each other, so alone they would give an empty map.
    for (hub, _) in largest(involvement, PART_MAP_NODES) {
        let targets = largest(influence.entries_of(hub).filter(|&(target, effect)| target != hub && effect > 0.0), 2);
        for node in [hub].into_iter().chain(targets.iter().map(|target| target.0)) {
            if nodes.len() < PART_MAP_NODES && !nodes.contains(&node) {
                nodes.push(node);
            }
        }
    }
    nodes
}

fn edges_section(influence: &Sparse, names: &[String], totals: &[Totals]) -> String {
    let between_nodes = finite_entries(influence).filter(|&(source, target, effect)| source != target && effect > 0.0);
    let edges = largest(between_nodes.map(|(source, target, effect)| ((source, target), effect)), DRAWN_EDGES);
    // Beside the strongest, the faintest are only clutter.
    let faintest = edges.first().map_or(0.0, |edge| edge.1 / 50.0);
    let edges: Vec<_> = edges.into_iter().filter(|edge| edge.1 >= faintest).collect();
    let edges: Vec<_> = edges.into_iter().map(|((source, target), effect)| (source, target, effect)).collect();
    if edges.is_empty() {
        return section("Strongest edges", "No node has a positive effect on another.", "");
    }
    let name = |node| html::name(&name_of(names, node));
    let edge_row = |&(source, target, effect)| vec![format!("{} → {}", name(source), name(target)), rounded(effect, 3)];
    let edge_table = table(&["Edge", "Effect"], edges.iter().take(TABLE_ROWS).map(edge_row));
    let leaders = largest((0..).zip(totals.iter().map(|own| own.on_others)), TABLE_ROWS);
    let leader_rows = leaders.into_iter().map(|(node, _)| {
        let Totals { on_others, from_others, on_itself } = totals[node as usize];
        vec![name(node), rounded(on_others, 3), rounded(from_others, 3), rounded(on_itself, 3)]
    });
    let leader_table = table(&["Node", "On others", "From others", "On itself"], leader_rows);
    let tables =
        [figure("Largest effects", &edge_table), figure("Most influential nodes, by summed effect", &leader_table)];
    // Beyond those in the table, faint edges would only hide the strong ones.
    let drawn = edges.partition_point(|edge| edge.2 >= 0.1 * edges[0].2).max(TABLE_ROWS).min(edges.len());
    let text = "Arrows run from source to target, and thicker is stronger. A node's effect on itself is not drawn.";
    section("Strongest edges", text, &(draw_edges(&edges[..drawn], names) + &columns(&tables)))
}

/// The few items with the largest values, largest first and the earlier of equals, in one pass.
fn largest<T>(items: impl Iterator<Item = (T, f64)>, count: usize) -> Vec<(T, f64)> {
    let mut best: Vec<(T, f64)> = Vec::new();
    for item in items {
        if best.get(count - 1).is_none_or(|last| item.1 > last.1) {
            best.insert(best.partition_point(|other| other.1 >= item.1), item);
            best.truncate(count);
        }
    }
    best
}
