//! The pieces that pages are made of. Parameters named `markup` and table cells are HTML; all else is escaped here.

use super::statistics::Estimate;
use super::text::{escaped, rounded, shortened};

pub const SCORE_GUIDE: &str = "Log-likelihood is in nats per event. Accuracy is the share of events whose node was the \
    first guess, without or with the event's time known; hits@10 is the share among the first ten guesses, and MAP@10 \
    rewards a higher place there. RMSE is the error of the predicted time. Higher is better, except for RMSE.";

pub fn page(title: &str, markup: &str) -> String {
    let (title, style) = (escaped(&shortened(title, 200)), include_str!("style.css"));
    format!(
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style></head>
<body><h1>{title}</h1>
{markup}</body></html>
"#
    )
}

pub fn section(title: &str, text: &str, markup: &str) -> String {
    format!("<section><h2>{}</h2>\n{}{markup}</section>\n", escaped(title), paragraph(text))
}

pub fn paragraph(text: &str) -> String {
    format!("<p>{}</p>\n", escaped(text))
}

pub fn figure(title: &str, markup: &str) -> String {
    format!("<figure><h3>{}</h3>\n{markup}</figure>\n", escaped(title))
}

pub fn columns(markup: &[String]) -> String {
    format!("<div class=\"columns\">{}</div>\n", markup.concat())
}

pub fn table(header: &[impl AsRef<str>], rows: impl Iterator<Item = Vec<String>>) -> String {
    let header: String = header.iter().map(|title| format!("<th>{}</th>", escaped(title.as_ref()))).collect();
    let rows: String = rows.map(|cells| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"))).collect();
    format!("<figure><table><tr>{header}</tr>\n{rows}</table></figure>\n")
}

/// A user's name, short enough for a table and whole in a tooltip. Right-to-left text cannot reorder its neighbours.
pub fn name(name: &str) -> String {
    format!("<bdi title=\"{}\">{}</bdi>", escaped(&shortened(name, 2000)), escaped(&shortened(name, 26)))
}

/// In the order of `Metrics::NAMES`.
pub fn score_titles(unit: &str) -> [String; 6] {
    let rmse = if unit.is_empty() { "RMSE".into() } else { format!("RMSE ({unit})") };
    ["Log-likelihood", "Accuracy", "Accuracy given time", "Hits@10", "MAP@10", &rmse].map(String::from)
}

pub fn score(Estimate { mean, error }: Estimate) -> String {
    let error = if error.is_nan() { String::new() } else { format!(" <small>± {}</small>", decimal(error, 2)) };
    decimal(mean, 5) + &error
}

/// Four decimals, so that columns line up, or `digits` significant ones where those would be too many or too few.
pub fn decimal(value: f64, digits: u8) -> String {
    if matches!(value.abs(), 0.0 | 1e-4..100.0) { format!("{value:.4}") } else { rounded(value, digits) }
}
