//! Parquet with an event or a sequence a row. Only the columns in use are decoded, a batch at a time.

use parquet::{
    column::reader::ColumnReader,
    errors::ParquetError,
    file::reader::{ChunkReader, FileReader, SerializedFileReader},
    schema::types::ColumnDescriptor,
};

use super::{
    InputError,
    collector::Collector,
    error::{Result, bail, error, quoted},
    header::Header,
    limits,
    parquet_text::{Batch, Meaning, duration_units},
    rows::Within,
};

const BATCH: usize = 8192;

impl From<ParquetError> for InputError {
    fn from(error: ParquetError) -> Self {
        error!("the Parquet data is cut off, damaged or of an unsupported kind ({error})")
    }
}

pub fn read(file: impl ChunkReader + 'static, collector: &mut Collector) -> Result<()> {
    // The decoder panics on some damaged files.
    crate::error::contained(|| read_rows(file, collector)).unwrap_or_else(|| bail!("the Parquet data is damaged"))
}

/// Dotted, without the two levels that a list adds to the path.
fn name_of(column: &ColumnDescriptor) -> String {
    let mut parts = column.path().parts().to_vec();
    while column.max_rep_level() > 0
        && let Some(list) = (1..parts.len()).find(|&at| ["list", "bag", "array"].contains(&&*parts[at]))
    {
        let has_element =
            parts.get(list + 1).is_some_and(|name| ["element", "item", "array_element"].contains(&&**name));
        parts.drain(list..=list + usize::from(has_element));
    }
    parts.join(".")
}

fn read_rows(file: impl ChunkReader + 'static, collector: &mut Collector) -> Result<()> {
    let most_rows =
        (file.len() * limits::PARQUET_ROWS_PER_BYTE).clamp(limits::PARQUET_FREE_ROWS, limits::EVENTS as u64);
    let file = SerializedFileReader::new(file)?;
    let metadata = file.metadata().file_metadata();
    let schema = metadata.schema_descr().columns();
    let names: Vec<String> = schema.iter().map(|column| name_of(column)).collect();
    collector.source.format = "Parquet".into();
    collector.begin(collector.plan(Header::new(&names))?)?;

    let wanted = collector.wanted.clone();
    if let Some(&column) = wanted.required.iter().find(|&&column| schema[column].max_rep_level() > 1) {
        bail!("column {} holds lists of lists: save an event or a sequence a row", quoted(&names[column]));
    }
    let rows = file.metadata().row_groups().iter().fold(0u64, |rows, group| {
        let most = wanted.all().map(|column| group.column(column).num_values()).fold(group.num_rows(), i64::max);
        rows.saturating_add(most.cast_unsigned())
    });
    if rows > most_rows {
        bail!("there are {rows} rows, and the limit for a file of this size is {most_rows}");
    }
    let units = duration_units(metadata, schema.len());
    let meaning = |column: usize| Meaning::of(&schema[column], units[column], wanted.joins_time);

    let (mut batches, mut done) = (vec![Batch::default(); names.len()], 0);
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        let columns = collector.wanted.all().filter(|&column| schema[column].max_rep_level() < 2);
        let reader = |column| Ok((column, group.get_column_reader(column)?));
        let mut readers: Vec<(usize, ColumnReader)> = columns.map(reader).collect::<Result<_>>()?;
        let rows = usize::try_from(group.metadata().num_rows()).unwrap_or(0);
        for start in (0..rows).step_by(BATCH) {
            let count = BATCH.min(rows - start);
            readers.retain(|reader| collector.wanted.all().any(|column| column == reader.0));
            for (column, reader) in &mut readers {
                batches[*column].read(reader, &schema[*column], meaning(*column), count)?;
            }
            let has_lists = readers.iter().any(|reader| schema[reader.0].max_rep_level() > 0);
            (0..count).try_for_each(|row| {
                done += 1;
                let pushed = match has_lists {
                    true => collector.push_record(|column| batches[column].cells(row), Within::Table),
                    false => collector.push_row(|column| batches[column].cell(row), Within::Table),
                };
                pushed.map_err(|error| error.within("row", done - 1))
            })?;
        }
    }
    Ok(())
}
