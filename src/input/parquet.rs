//! Parquet with an event a row. Only the columns in use are decoded, a batch at a time.

use std::fmt::Write;

use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    errors::ParquetError,
    file::reader::{ChunkReader, FileReader, SerializedFileReader},
    schema::types::ColumnDescriptor,
};

use super::{
    Columns, InputError, Time,
    collector::Collector,
    dates::{self, Date},
    error::{Result, bail, error, quoted},
    limits,
};

const BATCH: usize = 8192;

impl From<ParquetError> for InputError {
    fn from(error: ParquetError) -> Self {
        error!("the Parquet data is cut off, damaged or of an unsupported kind ({error})")
    }
}

pub fn read(file: impl ChunkReader + 'static, collector: &mut Collector) -> Result<()> {
    // The decoder panics on some damaged files.
    crate::error::catch_quietly(|| read_rows(file, collector)).unwrap_or_else(|| bail!("the Parquet data is damaged"))
}

fn read_rows(file: impl ChunkReader + 'static, collector: &mut Collector) -> Result<()> {
    let most_rows =
        (file.len() * limits::PARQUET_ROWS_PER_BYTE).clamp(limits::PARQUET_FREE_ROWS, limits::EVENTS as u64);
    let file = SerializedFileReader::new(file)?;
    let groups = file.metadata().row_groups().iter();
    let rows = groups.fold(0u64, |rows, group| rows.saturating_add(group.num_rows().cast_unsigned()));
    if rows > most_rows {
        bail!("there are {rows} rows, and the limit for a file of this size is {most_rows}");
    }
    let schema = file.metadata().file_metadata().schema_descr().columns();
    let names: Vec<String> = (schema.iter())
        .map(
            |column| if column.max_rep_level() > 0 { column.path().parts()[0].clone() } else { column.path().string() },
        )
        .collect();
    let columns = Columns::find(&names, collector.options)?;
    let mut used = columns.used();
    used.sort_unstable();
    used.dedup();
    if let Some(&column) = used.iter().find(|&&column| schema[column].max_rep_level() > 0) {
        bail!(
            "column {} holds lists: save an event a row, or save the sequences as JSON Lines",
            quoted(&names[column])
        );
    }
    collector.source.format = "Parquet".into();
    collector.source.columns = Some(columns.names(&names));

    let mut cells = vec![vec![]; names.len()];
    let mut done = 0;
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        let mut readers = used.iter().map(|&column| group.get_column_reader(column)).collect::<Result<Vec<_>, _>>()?;
        let rows = usize::try_from(group.metadata().num_rows()).unwrap_or(0);
        for start in (0..rows).step_by(BATCH) {
            let count = BATCH.min(rows - start);
            for (reader, &column) in readers.iter_mut().zip(&used) {
                cells[column].resize(count, String::new());
                read_as_text(reader, &schema[column], &mut cells[column])?;
            }
            (0..count).try_for_each(|row| {
                done += 1;
                let pushed = collector.push_row(&columns, |column| cells[column][row].trim(), None);
                pushed.map_err(|error| error.at_item(format!("row {done}")))
            })?;
        }
    }
    Ok(())
}

/// Fills `cells` with what a CSV export would hold, so that both are read by the same rules.
fn read_as_text(reader: &mut ColumnReader, column: &ColumnDescriptor, cells: &mut [String]) -> Result<()> {
    let meaning = Meaning::of(column);
    let write_bytes = |text: &mut String, bytes: &[u8]| match column.logical_type_ref() {
        _ if matches!(meaning, Meaning::Decimal(_)) && bytes.len() <= 16 => {
            let sign = if bytes.first().is_some_and(|&top| top >= 0x80) { -1 } else { 0 };
            meaning.write(text, bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte)));
        }
        Some(LogicalType::Uuid) => bytes.iter().enumerate().for_each(|(at, byte)| {
            _ = write!(text, "{}{byte:02x}", if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" });
        }),
        _ => text.push_str(&String::from_utf8_lossy(bytes)),
    };
    let write_float = |text: &mut String, value: f64| _ = (!value.is_nan()).then(|| write!(text, "{value}"));
    let unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    let depth = column.max_def_level();
    match reader {
        ColumnReader::BoolColumnReader(reader) => fill(reader, depth, cells, |text, value| _ = write!(text, "{value}")),
        ColumnReader::Int32ColumnReader(reader) => fill(reader, depth, cells, |text, &value| {
            meaning.write(text, if unsigned { value.cast_unsigned().into() } else { value.into() });
        }),
        ColumnReader::Int64ColumnReader(reader) => fill(reader, depth, cells, |text, &value| {
            meaning.write(text, if unsigned { value.cast_unsigned().into() } else { value.into() });
        }),
        ColumnReader::Int96ColumnReader(reader) => fill(reader, depth, cells, |text, value| {
            Meaning::Date { nanos: 1, utc: false }.write(text, value.to_nanos().into());
        }),
        ColumnReader::FloatColumnReader(reader) => {
            fill(reader, depth, cells, |text, &value| write_float(text, value.into()))
        }
        ColumnReader::DoubleColumnReader(reader) => fill(reader, depth, cells, |text, &value| write_float(text, value)),
        ColumnReader::ByteArrayColumnReader(reader) => {
            fill(reader, depth, cells, |text, value| write_bytes(text, value.data()))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            fill(reader, depth, cells, |text, value| write_bytes(text, value.data()))
        }
    }
}

/// Nulls, whose level is below `depth`, become empty cells.
fn fill<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    depth: i16,
    cells: &mut [String],
    write: impl Fn(&mut String, &T::T),
) -> Result<()> {
    let (mut levels, mut values) = (vec![], vec![]);
    let (rows, ..) = reader.read_records(cells.len(), Some(&mut levels), None, &mut values)?;
    if rows < cells.len() {
        bail!("the Parquet data is damaged: a column ends early");
    }
    let mut values = values.iter();
    for (row, cell) in cells.iter_mut().enumerate() {
        cell.clear();
        if levels.get(row).is_none_or(|&level| level == depth) {
            values.next().into_iter().for_each(|value| write(cell, value));
        }
        if cell.len() > limits::NAME_BYTES {
            bail!("the value {} is longer than the limit of {} bytes", quoted(cell), limits::NAME_BYTES);
        }
    }
    Ok(())
}

/// What a column's integers stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Integer,
    Decimal(i32),
    /// A count of `nanos` since 1970.
    Date {
        nanos: i128,
        utc: bool,
    },
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Self {
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(timestamp)), _) => {
                let nanos = match timestamp.unit {
                    TimeUnit::MILLIS => 1_000_000,
                    TimeUnit::MICROS => 1000,
                    TimeUnit::NANOS => 1,
                };
                Self::Date { nanos, utc: timestamp.is_adjusted_to_u_t_c }
            }
            (_, ConvertedType::TIMESTAMP_MILLIS) => Self::Date { nanos: 1_000_000, utc: true },
            (_, ConvertedType::TIMESTAMP_MICROS) => Self::Date { nanos: 1000, utc: true },
            (_, ConvertedType::DATE) => Self::Date { nanos: 86_400_000_000_000, utc: false },
            (_, ConvertedType::DECIMAL) => Self::Decimal(column.type_scale()),
            _ => Self::Integer,
        }
    }

    fn write(self, text: &mut String, value: i128) {
        match self {
            Self::Integer => _ = write!(text, "{value}"),
            Self::Decimal(scale) => {
                _ = Time::parse(&format!("{value}e-{scale}")).map(|number| write!(text, "{number}"))
            }
            Self::Date { nanos, utc } => {
                let date = Date { time: Time::from_unix_nanos(value.saturating_mul(nanos)), offset: utc.then_some(0) };
                let pattern = match utc {
                    true => dates::ISO_ZONED,
                    false if nanos > 1_000_000 => "%Y-%m-%d",
                    false => dates::ISO,
                };
                *text = dates::format(pattern, date).unwrap_or_else(|| "a date out of range".into());
            }
        }
    }
}
