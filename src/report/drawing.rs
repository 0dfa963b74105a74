//! The strongest edges as arrows between nodes on a ring.

use super::plot::{HALF_PAGE, INK, Point, anchored, colour, svg};
use super::text::{name_of, shortened};
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

const MOST_NODES: usize = 36;
const RING_RADIUS: f64 = 580.0;
const NODE_RADIUS: u32 = 11;

/// Draws as many of `edges`, which come strongest first, as the ring has nodes for.
pub fn draw_edges(edges: &[(u32, u32, f64)], names: &[String]) -> String {
    let fitting = (1..=edges.len()).take_while(|&count| ring_order(&edges[..count]).len() <= MOST_NODES);
    let edges = &edges[..fitting.count()];
    let nodes = ring_order(edges);
    let rows = nodes.len().div_ceil(2);
    let height = (150 * rows as u32).clamp(200, 1080);
    let centre = (f64::from(HALF_PAGE), f64::from(height) / 2.0);
    // Down the right and up the left, evenly in height and not in angle, so that labels cannot overlap.
    let position = |node: u32| {
        let place = nodes.iter().position(|&other| other == node).unwrap_or(0);
        let (side, level) =
            (if place < rows { 1.0 } else { -1.0 }, (2 * (place % rows) + 1) as f64 / rows as f64 - 1.0);
        (centre.0 + side * RING_RADIUS * (1.0 - level * level).sqrt(), centre.1 + side * level * centre.1)
    };
    svg((2 * HALF_PAGE, height), |area| {
        for &(source, target, weight) in edges.iter().rev() {
            let share = weight / edges[0].2;
            let (ink, width) = (colour(0).mix(0.4 + 0.5 * share), 2.0 + 5.0 * share);
            let [shaft, head] = arrow(position(source), position(target), centre, 18.0 + 1.5 * width);
            area.draw(&PathElement::new(shaft, ink.stroke_width(width.round() as u32)))?;
            area.draw(&Polygon::new(head, ink))?;
        }
        for &node in &nodes {
            let (x, y) = whole(position(node));
            let (side, gap) = if f64::from(x) > centre.0 { (HPos::Left, 24) } else { (HPos::Right, -24) };
            area.draw(&Circle::new((x, y), NODE_RADIUS, INK.filled()))?;
            area.draw_text(&shortened(&name_of(names, node), 28), &anchored(side), (x + gap, y))?;
        }
        Ok(())
    })
}

/// Depth first along the strongest edges, so that linked nodes sit together and few arrows cross.
fn ring_order(edges: &[(u32, u32, f64)]) -> Vec<u32> {
    let (mut order, mut waiting) = (Vec::new(), edges.iter().rev().map(|edge| edge.0).collect::<Vec<_>>());
    while let Some(node) = waiting.pop() {
        if !order.contains(&node) {
            order.push(node);
            let both_ways = edges.iter().rev().flat_map(|&(source, target, _)| [(source, target), (target, source)]);
            waiting.extend(both_ways.filter(|edge| edge.0 == node).map(|edge| edge.1));
        }
    }
    order
}

/// A shaft and a head. The shaft bows toward the centre, and to one side so that opposite edges stay apart.
fn arrow(from: Point, to: Point, centre: Point, head: f64) -> [Vec<(i32, i32)>; 2] {
    let middle = between(from, to, 0.5);
    let inward = between(middle, centre, ((distance(from, to) + 170.0) / RING_RADIUS / 2.5).min(0.5));
    let control = aside(inward, from, to, (0.15 * distance(from, to)).min(50.0));
    let curve = (0..=60).map(|step| f64::from(step) / 60.0);
    let curve = curve.map(|along| between(between(from, control, along), between(control, to, along), along));
    let gap = f64::from(NODE_RADIUS) + 3.0;
    let shaft: Vec<Point> = curve.take_while(|&point| distance(point, to) > gap + head).collect();
    let last = shaft.last().copied().unwrap_or(from);
    let [base, tip] = [gap + head, gap].map(|back| between(to, last, back / distance(last, to)));
    let [left, right] = [0.38, -0.38].map(|side| aside(base, base, tip, side * head));
    [shaft.into_iter().chain([base]).map(whole).collect(), [left, tip, right].map(whole).into()]
}

fn between(from: Point, to: Point, share: f64) -> Point {
    (from.0 + share * (to.0 - from.0), from.1 + share * (to.1 - from.1))
}

/// `point`, moved at a right angle to the line through `from` and `to`.
fn aside(point: Point, from: Point, to: Point, length: f64) -> Point {
    let scale = length / distance(from, to);
    (point.0 - scale * (to.1 - from.1), point.1 + scale * (to.0 - from.0))
}

fn distance(from: Point, to: Point) -> f64 {
    (to.0 - from.0).hypot(to.1 - from.1)
}

fn whole(point: Point) -> (i32, i32) {
    (point.0.round() as i32, point.1.round() as i32)
}
