//! Reads event sequences and edge lists from the files people have. `docs/input.md` is the manual.
//!
//! Every reader turns its format into rows of text for one `Collector`, which reads the times and feeds the
//! [`EventsBuilder`]. Nothing here prints, and bad input is always an [`InputError`].

mod cascades;
mod clock;
mod collector;
mod columns;
mod dates;
mod delimited;
mod edges;
mod error;
mod events;
mod json;
pub mod limits;
mod lines;
mod notation;
mod options;
mod parquet;
mod pickle;
mod records;
mod source;
mod splits;
mod stream;
mod table;
mod time;
mod unpickle;

use std::{fs::File, io::Read, path::Path};

pub use clock::{Clock, Unit};
pub use columns::Columns;
pub use edges::{Edge, read_edges, read_edges_from};
pub use error::InputError;
pub use events::{Events, EventsBuilder};
pub use options::{DateOrder, Decimal, Format, ReadOptions};
pub use source::{ColumnNames, Source};
pub use splits::{Splits, files_of, find_splits};
pub use time::Time;

pub(crate) use collector::Collector;
use error::Result;
use lines::Lines;
use stream::Stream;

/// Reads the events in a file, or in standard input if `path` is `-`.
pub fn read_events(path: &Path, options: &ReadOptions) -> Result<Events> {
    let name = stream::display_name(path);
    let read = || read_stream(Stream::open(path)?, &name, options, path.is_file().then_some(path));
    read().map_err(|error| error.in_file(&name))
}

/// Reads events from bytes in any of the formats. `name` stands for the file in messages.
pub fn read_events_from(bytes: impl Read, name: &str, options: &ReadOptions) -> Result<Events> {
    let read = || read_stream(Stream::new(Box::new(bytes))?, name, options, None);
    read().map_err(|error| error.in_file(name))
}

fn read_stream(stream: Stream, name: &str, options: &ReadOptions, on_disk: Option<&Path>) -> Result<Events> {
    let mut collector = Collector::new(name, options);
    collector.source.gzip = stream.gzip;
    match options.format.or(stream.binary_format()?) {
        Some(Format::Parquet) => match on_disk {
            Some(path) if !stream.gzip => parquet::read(File::open(path)?, &mut collector)?,
            _ => parquet::read(bytes::Bytes::from(stream.into_bytes()?), &mut collector)?,
        },
        Some(Format::Pickle) => pickle::read(&stream.into_bytes()?, &mut collector)?,
        format => {
            let text = stream.into_text(options.encoding.as_deref())?;
            if format.map_or(json::is_start(&text.head), |format| format == Format::Json) {
                json::read(text.reader, &mut collector)?;
            } else {
                let mut lines = Lines::new(text.reader);
                match cascades::Layout::detect(&mut lines, options)? {
                    Some(layout) => cascades::read(&mut lines, &layout, &mut collector)?,
                    None => table::read(&mut lines, &mut collector)?,
                }
            }
        }
    }
    collector.finish()
}
