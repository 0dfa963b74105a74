//! Workbooks. A sheet becomes the text that saving it as a table would give, with its dates and numbers in full.

use std::io::{BufReader, Cursor, Read};

use calamine::{Data, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets};
use jiff::{SignedDuration, civil::Date};
use quick_xml::events::Event;

use super::{
    InputError,
    collector::Collector,
    dates, durations,
    error::{Result, bail, error, listed, quoted},
    limits,
    lines::Lines,
    splits, table,
};

type Workbook<'a> = Sheets<Cursor<&'a [u8]>>;

fn damaged(cause: impl std::fmt::Display) -> InputError {
    error!("the spreadsheet or zip archive is cut off or damaged ({cause})")
}

fn too_large() -> InputError {
    let (ratio, most) = (limits::GZIP_RATIO, limits::DOCUMENT_BYTES >> 20);
    error!("the spreadsheet expands over {ratio} times or past {most} MiB, which is the limit: save it as CSV")
}

pub fn read(bytes: &[u8], collector: &mut Collector) -> Result<()> {
    let mut room = limits::unpacked_bytes(bytes.len() as u64).min(limits::DOCUMENT_BYTES as u64);
    let may_merge = !bytes.starts_with(b"PK") || check_archive(bytes, room)?;
    let sheets = || {
        let other = |_| {
            error!("this is a zip archive, or a spreadsheet that is locked or damaged: unpack it, or save it as CSV")
        };
        let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(other)?;
        let is_wanted = |sheet: &&calamine::Sheet| match &collector.options.key {
            Some(key) => sheet.name == *key,
            None => sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible,
        };
        let names: Vec<_> = workbook.sheets_metadata().iter().filter(is_wanted).map(|it| it.name.clone()).collect();
        if names.is_empty() {
            bail!("choose one of the sheets {} with --key", listed(workbook.sheet_names()));
        }
        names.into_iter().map(|name| Ok((text_of(&mut workbook, &name, may_merge, &mut room)?, name))).collect()
    };
    let sheets: Result<Vec<_>> =
        crate::error::contained(sheets).unwrap_or_else(|| Err(damaged("it cannot be decoded")));
    let mut sheets = sheets?;
    let count = sheets.len();
    let holds_events =
        |text: &String| table::has_events(&mut Lines::new(Box::new(text.as_bytes())), separator(text), collector);
    match sheets.iter().any(|sheet| holds_events(&sheet.0)) {
        true => sheets.retain(|sheet| holds_events(&sheet.0)),
        // The fullest one gives the most useful refusal.
        false => sheets = sheets.into_iter().max_by_key(|sheet| sheet.0.len()).into_iter().collect(),
    }
    let names: Vec<&str> = sheets.iter().map(|sheet| sheet.1.as_str()).collect();
    let (text, name) = &sheets[splits::choose_named(&names, "sheets", collector)?];
    table::read(&mut Lines::new(Box::new(text.as_bytes())), separator(text), collector)?;
    collector.source.format = format!("spreadsheet, sheet {}", quoted(name));
    collector.source.skip("other sheets", count as u64 - 1);
    Ok(())
}

/// A sheet of one column may hold the lines of a CSV file that was opened with the wrong separator.
fn separator(text: &str) -> Option<u8> {
    text.contains('\t').then_some(b'\t')
}

/// Unpacks everything once, since the sizes that an archive states may be false. Returns whether any cells are merged,
/// which saves most workbooks a further pass.
fn check_archive(bytes: &[u8], mut room: u64) -> Result<bool> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let (limit, mut merges, mut block) = (room, false, vec![]);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        while entry.by_ref().take(1 << 16).read_to_end(&mut block).map_err(damaged)? > 0 {
            room = room.checked_sub(block.len() as u64).ok_or_else(too_large)?;
            // The word comes several times over, so the end of a block cannot hide it.
            merges |= memchr::memmem::find(&block, b"mergeCell").is_some();
            block.clear();
        }
    }
    let repeated = archive.by_name("content.xml").map_or(Ok(0.0), repeated_bytes)?;
    if repeated > limit as f64 { Err(too_large()) } else { Ok(merges) }
}

/// OpenDocument says how often a cell and a row repeat, and the library makes every copy that is not blank.
fn repeated_bytes(content: impl Read) -> Result<f64> {
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(content)), vec![]);
    let (mut rows, mut columns, mut total) = (1.0, 1.0, 0.0);
    loop {
        buffer.clear();
        let start = reader.buffer_position();
        let is_content = match reader.read_event_into(&mut buffer)? {
            Event::Eof => return Ok(total),
            Event::Start(tag) | Event::Empty(tag) => {
                let attribute = |name| tag.try_get_attribute(name).ok().flatten();
                let repeats =
                    |name| attribute(name).and_then(|it| it.value.parse::<u64>().ok()).unwrap_or(1).max(1) as f64;
                match tag.local_name().as_ref() {
                    "table-row" => (rows, columns) = (repeats("table:number-rows-repeated"), 1.0),
                    "table-cell" | "covered-table-cell" => columns = repeats("table:number-columns-repeated"),
                    _ => {}
                }
                tag.attributes_raw().contains("value")
            }
            Event::Text(text) => !text.trim().is_empty(),
            _ => false,
        };
        total += f64::from(is_content) * rows * columns * (reader.buffer_position() - start) as f64;
    }
}

/// Tab-separated, with a line for each row. `room` is how many bytes it may take.
fn text_of(workbook: &mut Workbook, name: &str, may_merge: bool, room: &mut u64) -> Result<String> {
    let (mut cells, mut size, mut corner) = (vec![], 0, (0, 0));
    let mut add = |place: (u32, u32), value: &Data| {
        let text = cell_text(value);
        if !text.is_empty() {
            (size, corner) = (size + text.len() as u64, (corner.0.max(place.0), corner.1.max(place.1)));
            cells.push((place, text));
        }
        let separators = (u64::from(corner.0) + 1).saturating_mul(u64::from(corner.1) + 1);
        if size.saturating_add(separators) > *room { Err(too_large()) } else { Ok(()) }
    };
    if let Sheets::Xlsx(workbook) = workbook {
        // A range would hold every blank cell too.
        let mut reader = workbook.worksheet_cells_reader(name).map_err(damaged)?;
        while let Some(cell) = reader.next_cell().map_err(damaged)? {
            add(cell.get_position(), &cell.get_value().clone().into())?;
        }
    } else {
        let range = workbook.worksheet_range(name).map_err(damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        range.used_cells().try_for_each(|(row, column, value)| add((top + row as u32, left + column as u32), value))?;
    }
    cells.sort_by_key(|cell| cell.0);
    let merged = match workbook {
        Sheets::Xlsx(workbook) if may_merge => workbook.merge_cells_by_sheet_name(name).map_err(damaged)?,
        Sheets::Xls(workbook) => workbook.merge_cells_by_sheet_name(name).map_err(damaged)?,
        _ => vec![],
    };
    // A cell that is merged downwards holds for each of its rows.
    let own = cells.len();
    for region in merged {
        let Ok(at) = cells[..own].binary_search_by_key(&region.start, |cell| cell.0) else { continue };
        for row in (region.start.0..region.end.0.min(corner.0)).map(|above| above + 1) {
            size += cells[at].1.len() as u64;
            if size > *room {
                return Err(too_large());
            }
            cells.push(((row, region.start.1), cells[at].1.clone()));
        }
    }
    cells.sort_by_key(|cell| cell.0);
    cells.dedup_by_key(|cell| cell.0);
    let left = cells.iter().map(|cell| cell.0.1).min().unwrap_or(0);
    let (mut cells, mut text) = (cells.into_iter().peekable(), String::new());
    for row in 0..=corner.0 {
        for column in left..=corner.1 {
            text.extend(cells.next_if(|cell| cell.0 == (row, column)).map(|cell| cell.1));
            text.push(if column == corner.1 { '\n' } else { '\t' });
        }
    }
    *room = room.saturating_sub(text.len() as u64);
    Ok(text)
}

fn cell_text(value: &Data) -> String {
    let text = match value {
        Data::DateTime(serial) => date_text(serial).unwrap_or_else(|| "a date out of range".into()),
        // OpenDocument has no other form for a time of day.
        Data::DurationIso(text) => durations::parse(text).map_or_else(|| text.clone(), length_text),
        other => other.to_string(),
    };
    if text.contains(['\t', '\n', '\r', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

fn length_text(nanos: i128) -> String {
    if (0..durations::DAY).contains(&nanos) { durations::time_of_day(nanos) } else { durations::format(nanos) }
}

/// To the millisecond, which is all that a spreadsheet keeps.
fn date_text(serial: &ExcelDateTime) -> Option<String> {
    let (days, millis) =
        (serial.as_f64(), |days: f64| SignedDuration::from_millis((days * 86_400_000.0).round() as i64));
    if serial.is_duration() {
        return Some(durations::format(millis(days).as_nanos()));
    } else if days < 1.0 {
        return Some(length_text(millis(days).as_nanos()));
    }
    let (year, month, day, ..) = serial.to_ymd_hms_milli();
    let date = Date::new(year.try_into().ok()?, month as i8, day as i8).ok()?;
    Some(match millis(days.fract()) {
        SignedDuration::ZERO => date.to_string(),
        time => date.at(0, 0, 0, 0).checked_add(time).ok()?.strftime(dates::ISO).to_string(),
    })
}
