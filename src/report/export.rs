//! Graphs and training histories as files.

use super::text::{escaped, name_of, printable, text_cell, with_digits};
use crate::train::Epoch;
use clap::ValueEnum;
use rayon::prelude::*;
use std::io::{self, BufWriter, Write};
use std::path::Path;

const GRAPHML_START: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="weight" for="edge" attr.name="weight" attr.type="double"/>
<graph edgedefault="directed">
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum GraphFormat {
    Csv,
    Graphml,
    Dot,
}

impl GraphFormat {
    pub fn from_path(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?;
        Self::from_str(extension, true).ok().or(extension.eq_ignore_ascii_case("gv").then_some(Self::Dot))
    }

    /// A name as edges refer to it, and the line that declares its node.
    fn node(self, name: &str) -> (String, String) {
        match self {
            Self::Csv if name.contains([',', '"', '\n', '\r']) => {
                (format!("\"{}\"", text_cell(name).replace('"', "\"\"")), String::new())
            }
            Self::Csv => (text_cell(name).into(), String::new()),
            Self::Graphml => {
                let id = escaped(name);
                let line = format!("<node id=\"{id}\"/>\n");
                (id, line)
            }
            Self::Dot => {
                let id: String = name.replace('\\', r"\\").replace('"', "\\\"").chars().map(printable).collect();
                // Graphviz reads HTML entities in labels.
                let line = format!("  \"{id}\" [label=\"{}\"];\n", id.replace('&', "&amp;"));
                (id, line)
            }
        }
    }

    /// The file's start, the text around an edge's three fields, and the file's end.
    fn frame(self) -> (&'static str, [&'static str; 4], &'static str) {
        match self {
            Self::Csv => ("source,target,weight\n", ["", ",", ",", "\n"], ""),
            Self::Graphml => {
                let edge = ["<edge source=\"", "\" target=\"", "\"><data key=\"weight\">", "</data></edge>\n"];
                (GRAPHML_START, edge, "</graph>\n</graphml>\n")
            }
            Self::Dot => ("digraph influence {\n", ["  \"", "\" -> \"", "\" [weight=\"", "\"];\n"], "}\n"),
        }
    }
}

/// Writes the edges in the order given, and only the nodes that they touch.
pub fn write_graph(
    out: impl Write,
    format: GraphFormat,
    names: &[String],
    edges: &[(u32, u32, f64)],
) -> io::Result<()> {
    let (mut out, (start, around, end)) = (BufWriter::with_capacity(1 << 16, out), format.frame());
    let ends = || edges.iter().flat_map(|&(source, target, _)| [source as usize, target as usize]);
    let mut touched = vec![false; ends().max().map_or(0, |last| last + 1)];
    ends().for_each(|node| touched[node] = true);
    out.write_all(start.as_bytes())?;
    // Each name is escaped once, and all lie in one string, because edges visit them in no order.
    let (mut ids, mut bounds) = (String::new(), vec![0]);
    for (node, touched) in (0..).zip(touched) {
        let (id, line) = if touched { format.node(&name_of(names, node)) } else { Default::default() };
        out.write_all(line.as_bytes())?;
        ids += &id;
        bounds.push(ids.len());
    }
    let id = |node: u32| &ids.as_bytes()[bounds[node as usize]..bounds[node as usize + 1]];
    let lines = |edges: &[(u32, u32, f64)]| {
        let (mut text, mut buffer, around) = (Vec::new(), zmij::Buffer::new(), around.map(str::as_bytes));
        // Looking up all names first lets their cache misses overlap.
        let ends: Vec<_> = edges.iter().map(|edge| (id(edge.0), id(edge.1))).collect();
        for ((source, target), edge) in ends.into_iter().zip(edges) {
            let weight = with_digits(edge.2, 6, &mut buffer).as_bytes();
            for part in [around[0], source, around[1], target, around[2], weight, around[3]] {
                text.extend_from_slice(part);
            }
        }
        text
    };
    for block in edges.chunks(1 << 16) {
        let texts: Vec<_> = block.par_chunks(1 << 11).map(lines).collect();
        texts.iter().try_for_each(|text| out.write_all(text))?;
    }
    out.write_all(end.as_bytes())?;
    out.flush()
}

pub fn write_history(out: impl Write, history: &[Epoch]) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    writeln!(out, "epoch,train_log_likelihood,valid_log_likelihood,seconds")?;
    for Epoch { epoch, train_log_likelihood, valid_log_likelihood, seconds } in history {
        let valid = valid_log_likelihood.map(|valid| format!("{valid:.5}")).unwrap_or_default();
        writeln!(out, "{epoch},{train_log_likelihood:.5},{valid},{seconds:.5}")?;
    }
    out.flush()
}
