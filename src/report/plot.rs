//! Charts as inline SVG. Plotters rounds to whole units, so a unit here is half a pixel of the page.

use super::html;
use super::statistics::Estimate;
use super::text::{rounded, shortened};
use crate::train::Epoch;
use plotters::coord::{Shift, types::RangedCoordf64};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::ops::Range;

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
pub type Point = (f64, f64);
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub const HALF_PAGE: u32 = 1048;
pub const INK: RGBColor = RGBColor(62, 76, 89);
pub const RULE: RGBColor = RGBColor(154, 165, 177);
/// Okabe and Ito's colours, which colour-blind readers can tell apart, and one more.
const PALETTE: [u32; 8] = [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x000000, 0x7a5195];
/// The title of the one axis that has whole numbers only.
const EPOCH: &str = "epoch";
const MOST_POINTS: usize = 1000;

pub fn colour(index: usize) -> RGBColor {
    let [_, red, green, blue] = PALETTE[index % PALETTE.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

pub fn font() -> TextStyle<'static> {
    ("sans-serif", 30).into_font().color(&INK)
}

/// For text whose left end, middle or right end is at a point.
pub fn anchored(side: HPos) -> TextStyle<'static> {
    font().pos(Pos::new(side, VPos::Center))
}

pub fn svg(size: (u32, u32), draw: impl FnOnce(&Area) -> Drawn) -> String {
    let mut markup = String::new();
    let drawn = draw(&SVGBackend::with_string(&mut markup, size).into_drawing_area());
    drawn.map_or_else(|error| html::paragraph(&format!("This chart could not be drawn: {error}")), |()| markup)
}

/// Plotters' search for ticks needs a range that is finite and not empty.
fn drawable(value: f64) -> bool {
    value.abs() < 1e100
}

fn range_around(values: impl Iterator<Item = f64>) -> Range<f64> {
    let bounds = values.filter(|&value| drawable(value)).map(|value| (value, value));
    let (low, high) = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
    let margin = (0.04 * (high - low)).max(1e-4 * high.abs()).max(1e-9);
    low - margin..high + margin
}

/// With no title for y, that axis is left bare for the caller's labels.
fn axes<'a, 'b>(area: &'a Area<'b>, x: (&str, Range<f64>), y: (&str, Range<f64>)) -> Drawn<Chart<'a, 'b>> {
    let (left, ticks) = if y.0.is_empty() { (240, 0) } else { (130, 7) };
    let mut frame = ChartBuilder::on(area);
    frame.margin_top(16).margin_right(40).x_label_area_size(if x.0.is_empty() { 50 } else { 84 });
    let mut chart = frame.y_label_area_size(left).build_cartesian_2d(x.1, y.1)?;
    // Ticks are found by adding steps, which can just miss zero.
    let tick = |value: &f64| rounded(if value.abs() < 1e-13 { 0.0 } else { *value }, 6);
    let epoch = |value: &f64| if value.fract() == 0.0 { tick(value) } else { String::new() };
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(x.0).x_labels(7).x_label_formatter(if x.0 == EPOCH { &epoch } else { &tick });
    mesh.y_desc(y.0).y_labels(ticks).y_label_formatter(&tick).label_style(font()).max_light_lines(0);
    mesh.axis_style(RULE.stroke_width(2)).bold_line_style(RULE.mix(0.2).stroke_width(2)).draw()?;
    Ok(chart)
}

pub struct Curve<'a> {
    pub name: &'a str,
    pub colour: RGBColor,
    pub points: Vec<Point>,
}

/// Lines under their key. A curve of one point is a dot.
pub fn curves(x_title: &str, y_title: &str, mut curves: Vec<Curve>) -> String {
    curves.iter_mut().for_each(|curve| curve.points.retain(|&(x, y)| drawable(x) && drawable(y)));
    curves.retain(|curve| !curve.points.is_empty());
    let key = curves.iter().map(|Curve { name, colour: RGBColor(red, green, blue), .. }| {
        let swatch = format!("<span style=\"color: rgb({red} {green} {blue})\">●</span>");
        format!("<span class=\"key\">{swatch} {}</span> ", html::name(name))
    });
    let all = || curves.iter().flat_map(|curve| &curve.points);
    let chart = svg((HALF_PAGE, 620), |area| {
        let (x, y) = (range_around(all().map(|point| point.0)), range_around(all().map(|point| point.1)));
        let mut chart = axes(area, (x_title, x), (y_title, y))?;
        for Curve { colour, points, .. } in &curves {
            let thinned = points.iter().step_by(points.len().div_ceil(MOST_POINTS)).chain(points.last()).copied();
            let dots = if points.len() == 1 { 9 } else { 0 };
            chart.draw_series(LineSeries::new(thinned, colour.filled().stroke_width(4)).point_size(dots))?;
        }
        Ok(())
    });
    key.chain([chart]).collect()
}

/// A named line with a value at some epochs.
pub type Learning<'a> = (&'a str, RGBColor, Vec<(&'a Epoch, f64)>);

/// The same lines against the epoch and against the clock.
pub fn learning_curves(y_title: &str, lines: &[Learning]) -> String {
    let chart = |title, x_title, x: fn(&Epoch) -> f64| {
        let lines = lines.iter().map(|&(name, colour, ref values)| Curve {
            name,
            colour,
            points: values.iter().map(|&(epoch, y)| (x(epoch), y)).collect(),
        });
        html::figure(title, &curves(x_title, y_title, lines.collect()))
    };
    html::columns(&[chart("By epoch", EPOCH, |at| at.epoch as f64), chart("By time", "seconds", |at| at.seconds)])
}

/// A row for each name: a dot at its mean, and a bar of one standard error each way.
pub fn error_bars(rows: &[(&str, Estimate)]) -> String {
    let ends = |Estimate { mean, error }| if drawable(error) { [mean - error, mean + error] } else { [mean; 2] };
    svg((HALF_PAGE, 70 + 48 * rows.len() as u32), |area| {
        let x = range_around(rows.iter().flat_map(|row| ends(row.1)));
        let mut chart = axes(area, ("", x.clone()), ("", -(rows.len() as f64)..0.0))?;
        for (row, &(name, estimate)) in rows.iter().enumerate() {
            let (y, [low, high], colour) = (-0.5 - row as f64, ends(estimate), colour(row));
            let (left, level) = chart.backend_coord(&(x.start, y));
            area.draw_text(&shortened(name, 16), &anchored(HPos::Right), (left - 14, level))?;
            if drawable(estimate.mean) {
                chart.draw_series([PathElement::new([(low, y), (high, y)], colour.stroke_width(4))])?;
                chart.draw_series([Circle::new((estimate.mean, y), 8, colour.filled())])?;
            }
        }
        Ok(())
    })
}
