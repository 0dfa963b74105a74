//! Sizes past which input is refused, all well above what real data needs.

/// Bytes in one line of text, one table row that spans lines, or one XML tag.
pub const LINE_BYTES: usize = 64 << 20;
/// Columns in a table, or keys in a record.
pub const COLUMNS: usize = 20_000;
/// Bytes in the name of a node or a sequence.
pub const NAME_BYTES: usize = 4096;
/// Events in one file.
pub const EVENTS: usize = 1_000_000_000;
/// Bytes that must be held whole: one JSON value, a pickle, an unpacked spreadsheet, or piped or gzipped Parquet.
pub const DOCUMENT_BYTES: usize = 1 << 30;
/// Lists and objects around an event in JSON or a pickle, elements in XES, or folders above a part.
pub const NESTING: usize = 16;
/// Objects, and references to them, in a pickle. An EasyTPP event takes 9.
pub const PICKLE_OBJECTS: usize = 100_000_000;
/// How many times over a pickle may refer to its own objects, beyond a few million references.
pub const PICKLE_REPEATS: usize = 32;
/// Rows for each byte of a Parquet file, beyond [`PARQUET_FREE_ROWS`]. Event data has less than one.
pub const PARQUET_ROWS_PER_BYTE: u64 = 100;
pub const PARQUET_FREE_ROWS: u64 = 10_000_000;
/// Lines in the node list of a NetInf or NetRate file.
pub const LISTED_NODES: usize = 5_000_000;
/// How many times gzip or a spreadsheet may expand, past [`GZIP_FREE_BYTES`]. Event data expands 3 to 50 times.
pub const GZIP_RATIO: u64 = 250;
pub const GZIP_FREE_BYTES: u64 = 32 << 20;

pub(super) fn unpacked_bytes(packed: u64) -> u64 {
    GZIP_FREE_BYTES.max(packed.saturating_mul(GZIP_RATIO))
}
