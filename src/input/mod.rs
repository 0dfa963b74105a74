//! Reads event sequences and edge lists from the files people have. `docs/input.md` is the manual.
//!
//! Every reader turns its format into rows of text for one `Collector`, which reads the times and feeds the
//! [`EventsBuilder`]. Nothing here prints, and bad input is always an [`InputError`].

mod apostrophes;
mod cascades;
mod clock;
mod collector;
mod columns;
mod dates;
mod delimited;
mod durations;
mod edges;
mod error;
mod events;
mod guess;
mod header;
mod json;
pub mod limits;
mod lines;
mod notation;
mod options;
mod parquet;
mod parquet_text;
mod parts;
mod pickle;
mod reading;
mod records;
mod rounding;
mod rows;
mod source;
mod splits;
mod spreadsheet;
mod stream;
mod surplus;
mod survey;
mod table;
mod time;
mod time_format;
mod time_parser;
mod unpickle;
mod xes;

use std::{fs::File, io::Read, path::Path};

pub use clock::{Clock, Unit};
pub use columns::Columns;
pub use edges::{Edge, read_edges, read_edges_from};
pub use error::InputError;
pub use events::{Events, EventsBuilder};
pub use options::{DateOrder, Decimal, Format, ReadOptions};
pub use reading::Reading;
pub use source::{ColumnNames, Source};
pub use splits::{Splits, files_of, find_splits};
pub use time::Time;

#[doc(hidden)]
pub use apostrophes::text_cell;
#[cfg(feature = "python")]
pub(crate) use {collector::Wanted, header::Header, rows::Within};

pub(crate) use collector::Collector;
use error::{Result, bail};
use lines::Lines;
pub(crate) use splits::is_table_in_parts;
use stream::Stream;

/// Reads the events in a file, in a folder that holds one table in parts, or in standard input if `path` is `-`.
pub fn read_events(path: &Path, options: &ReadOptions) -> Result<Events> {
    collect(&stream::display_name(path), options, |collector| {
        match parts::shards_of(path) {
            Some(shards) => parts::check_shards(&shards)?,
            None if path.is_dir() => {}
            None => return read_file(path, collector),
        }
        let parts = parts::find_parts(path)?;
        if parts.is_empty() {
            bail!("this is a folder, and a file is needed");
        }
        for part in &parts {
            (collector.partition, collector.line) = (part.partition.clone(), None);
            read_file(&part.path, collector).map_err(|error| error.in_file(&stream::display_name(&part.path)))?;
        }
        collector.source.format += &format!(" in {} parts", parts.len());
        Ok(())
    })
}

/// Reads events from bytes in any of the formats. `name` stands for the file in messages.
pub fn read_events_from(bytes: impl Read, name: &str, options: &ReadOptions) -> Result<Events> {
    collect(name, options, |collector| read_stream(Stream::new(Box::new(bytes))?, None, collector))
}

fn collect(name: &str, options: &ReadOptions, read: impl FnOnce(&mut Collector) -> Result<()>) -> Result<Events> {
    let mut collector = Collector::new(name, options);
    read(&mut collector).and_then(|()| collector.finish()).map_err(|error| error.in_file(name))
}

fn read_file(path: &Path, collector: &mut Collector) -> Result<()> {
    read_stream(Stream::open(path)?, path.is_file().then_some(path), collector)
}

fn read_stream(stream: Stream, on_disk: Option<&Path>, collector: &mut Collector) -> Result<()> {
    let options = collector.options;
    collector.source.gzip = stream.gzip;
    match options.format.or(stream.binary_format()?) {
        Some(Format::Parquet) => match on_disk {
            Some(path) if !stream.gzip => parquet::read(File::open(path)?, collector),
            _ => parquet::read(bytes::Bytes::from(stream.into_bytes()?), collector),
        },
        Some(Format::Pickle) => pickle::read(&stream.into_bytes()?, collector),
        Some(Format::Spreadsheet) => spreadsheet::read(&stream.into_bytes()?, collector),
        format => {
            let text = stream.into_text(options.encoding.as_deref())?;
            let is = |own, starts: fn(&[u8]) -> bool| format.map_or(starts(&text.head), |format| format == own);
            if is(Format::Json, json::is_start) || options.has_no_node() && is(Format::Json, json::is_list_of_numbers) {
                return json::read(text.reader, collector);
            } else if is(Format::Xes, xes::is_xml) {
                return xes::read(text.reader, collector);
            }
            let mut lines = Lines::new(text.reader);
            match cascades::Layout::detect(&mut lines, options)? {
                Some(layout) => cascades::read(&mut lines, &layout, collector),
                None => table::read(&mut lines, None, collector),
            }
        }
    }
}
