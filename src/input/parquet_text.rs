//! Parquet's values as a CSV export would hold them, so that both are read by the same rules.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    file::metadata::FileMetaData,
    schema::types::ColumnDescriptor,
};
use polars_arrow_format::ipc::{self as arrow, planus::ReadAsRoot};

use super::{
    Time,
    collector::Cells,
    dates::{self, Date},
    durations,
    error::{Result, bail, quoted},
    limits,
};

/// Of 1970-01-01.
const JULIAN_DAY: i128 = 2_440_588;

/// Some rows of one column.
#[derive(Clone, Default)]
pub struct Batch {
    cells: Vec<String>,
    /// If the column holds lists: where each row's starts in `cells`, and then where the last ends.
    starts: Vec<usize>,
}

impl Batch {
    #[inline]
    pub fn cell(&self, row: usize) -> &str {
        self.cells.get(row).map_or("", |cell| cell.trim())
    }

    pub fn cells(&self, row: usize) -> Cells<'_, String> {
        match self.starts.get(row..row + 2) {
            Some(&[start, end]) => Cells::Each(&self.cells[start..end]),
            _ => Cells::One(self.cell(row)),
        }
    }

    pub fn read(
        &mut self,
        reader: &mut ColumnReader,
        column: &ColumnDescriptor,
        meaning: Meaning,
        rows: usize,
    ) -> Result<()> {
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
        let unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
        match reader {
            ColumnReader::BoolColumnReader(reader) => {
                self.fill(reader, column, rows, |text, value| _ = write!(text, "{value}"))
            }
            ColumnReader::Int32ColumnReader(reader) => self.fill(reader, column, rows, |text, &value| {
                meaning.write(text, if unsigned { value.cast_unsigned().into() } else { value.into() });
            }),
            ColumnReader::Int64ColumnReader(reader) => self.fill(reader, column, rows, |text, &value| {
                meaning.write(text, if unsigned { value.cast_unsigned().into() } else { value.into() });
            }),
            ColumnReader::Int96ColumnReader(reader) => self.fill(reader, column, rows, |text, value| {
                // The library's own count of nanoseconds wraps outside the years 1677 to 2262.
                let [low, high, day] = [0, 1, 2].map(|at| value.data()[at]);
                let nanos = i64::from(high.cast_signed()) << 32 | i64::from(low);
                let since_1970 = (i128::from(day.cast_signed()) - JULIAN_DAY) * durations::DAY + i128::from(nanos);
                Meaning::Date { nanos: 1, utc: false }.write(text, since_1970);
            }),
            ColumnReader::FloatColumnReader(reader) => {
                self.fill(reader, column, rows, |text, &value| write_float(text, value.into()))
            }
            ColumnReader::DoubleColumnReader(reader) => {
                self.fill(reader, column, rows, |text, &value| write_float(text, value))
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                self.fill(reader, column, rows, |text, value| write_bytes(text, value.data()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                self.fill(reader, column, rows, |text, value| write_bytes(text, value.data()))
            }
        }
    }

    /// Nulls become empty cells.
    fn fill<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        column: &ColumnDescriptor,
        rows: usize,
        write: impl Fn(&mut String, &T::T),
    ) -> Result<()> {
        let (mut depths, mut repeats, mut values) = (vec![], vec![], vec![]);
        let (found, _, entries) = reader.read_records(rows, Some(&mut depths), Some(&mut repeats), &mut values)?;
        if found < rows {
            bail!("the Parquet data is damaged: a column ends early");
        }
        self.cells.resize(entries, String::new());
        self.starts.clear();
        let (mut values, mut filled) = (values.iter(), 0);
        let (item_depth, value_depth) = (column.repeated_ancestor_def_level(), column.max_def_level());
        for entry in 0..entries {
            if repeats.get(entry) == Some(&0) {
                self.starts.push(filled);
            }
            let depth = depths.get(entry).copied().unwrap_or(0);
            // A list that is empty or null has one entry, which is no cell.
            if depth < item_depth {
                continue;
            }
            let cell = &mut self.cells[filled];
            cell.clear();
            if depth == value_depth {
                values.next().into_iter().for_each(|value| write(cell, value));
            }
            if cell.len() > limits::NAME_BYTES {
                bail!("the value {} is longer than the limit of {} bytes", quoted(cell), limits::NAME_BYTES);
            }
            filled += 1;
        }
        self.starts.extend((!repeats.is_empty()).then_some(filled));
        Ok(())
    }
}

/// As `Display` would, but quicker for the usual sizes. NaN is a missing value.
fn write_float(text: &mut String, value: f64) {
    match zmij::Buffer::new().format(value) {
        _ if value.is_nan() => {}
        short if short.contains('e') => _ = write!(text, "{value}"),
        short => text.push_str(short.strip_suffix(".0").unwrap_or(short)),
    }
}

/// The nanoseconds in a tick of each column that holds durations. Parquet has no such type, so Arrow, pandas and
/// Polars write integers, and keep their own schema in the file's metadata.
pub fn duration_units(metadata: &FileMetaData, columns: usize) -> Vec<Option<i128>> {
    let from_schema = || {
        let entry = metadata.key_value_metadata()?.iter().find(|entry| entry.key == "ARROW:schema")?;
        let bytes = BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?;
        // A marker, which early versions lack, and a length come first.
        let message = bytes.strip_prefix(&[0xff; 4]).unwrap_or(&bytes).get(4..)?;
        let arrow::MessageHeaderRef::Schema(schema) =
            arrow::MessageRef::read_as_root(message).ok()?.header().ok()??
        else {
            return None;
        };
        // Parquet's columns are the leaves of Arrow's fields, in the same order.
        let (mut units, mut open) = (vec![], vec![schema.fields().ok()??.into_iter()]);
        for _ in 0..2 * limits::NESTING * columns {
            let Some(fields) = open.last_mut() else { break };
            let Some(field) = fields.next().transpose().ok()? else {
                open.pop();
                continue;
            };
            match (field.children().ok()?.filter(|children| !children.is_empty()), field.type_().ok()?) {
                (Some(children), _) => open.push(children.into_iter()),
                (_, Some(arrow::TypeRef::Duration(duration))) => units.push(Some(match duration.unit().ok()? {
                    arrow::TimeUnit::Second => 1_000_000_000,
                    arrow::TimeUnit::Millisecond => 1_000_000,
                    arrow::TimeUnit::Microsecond => 1000,
                    arrow::TimeUnit::Nanosecond => 1,
                })),
                _ => units.push(None),
            }
        }
        Some(units).filter(|units| units.len() == columns)
    };
    from_schema().unwrap_or_else(|| vec![None; columns])
}

/// What a column's integers stand for.
#[derive(Clone, Copy)]
pub enum Meaning {
    Integer,
    Decimal(i32),
    /// A count of `nanos` since 1970.
    Date {
        nanos: i128,
        utc: bool,
    },
    /// A count of this many nanoseconds.
    Duration(i128),
    TimeOfDay(i128),
}

impl Meaning {
    /// A time of day with no date to join is the time since midnight.
    pub fn of(column: &ColumnDescriptor, duration_unit: Option<i128>, joins_time: bool) -> Self {
        let nanos = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1000,
            TimeUnit::NANOS => 1,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(timestamp)), _) => {
                Self::Date { nanos: nanos(&timestamp.unit), utc: timestamp.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Time(time)), _) if joins_time => Self::TimeOfDay(nanos(&time.unit)),
            (Some(LogicalType::Time(time)), _) => Self::Duration(nanos(&time.unit)),
            (_, ConvertedType::TIMESTAMP_MILLIS) => Self::Date { nanos: 1_000_000, utc: true },
            (_, ConvertedType::TIMESTAMP_MICROS) => Self::Date { nanos: 1000, utc: true },
            (_, ConvertedType::DATE) => Self::Date { nanos: durations::DAY, utc: false },
            (_, ConvertedType::DECIMAL) => Self::Decimal(column.type_scale()),
            _ => duration_unit.map_or(Self::Integer, Self::Duration),
        }
    }

    fn write(self, text: &mut String, value: i128) {
        match self {
            Self::Integer => _ = write!(text, "{value}"),
            Self::Duration(nanos) => *text = durations::format(value.saturating_mul(nanos)),
            Self::TimeOfDay(nanos) => *text = durations::time_of_day(value.saturating_mul(nanos)),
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
