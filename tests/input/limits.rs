use std::io::{self, Read};

use grpp_gpu::input::limits;

use crate::*;

#[test]
fn files_of_the_wrong_kind_are_named() {
    assert_refused("", "", None, "empty");
    assert_refused(gzip(""), "", None, "empty");
    assert_refused("\n  \n", "", None, "blank");
    assert_refused("time,node\n", "", None, "no events");
    assert_refused("id,time,node\n", "", None, "no events");
    assert_refused("PK\x03\x04rest", "", None, "spreadsheet");
    assert_refused("<!DOCTYPE html>", "", None, "web page");
    assert_refused("<?xml version=\"1.0\"?><rows/>", "", None, "not an XES log");
    assert_refused(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "", None, "binary");
    assert_refused("hello\n", "", 1, "not a row of a table");
}

#[test]
fn cut_off_gzip_is_refused() {
    let packed = gzip((0..5000).fold("time,node\n".to_owned(), |text, time| text + &format!("{time},a\n")));
    for end in [packed.len() / 2, packed.len() - 3] {
        assert!(try_read(&packed[..end], "").unwrap_err().cause.contains("gzip data is cut off"));
    }
}

#[test]
fn an_endless_line_is_refused() {
    let error = read_events_from(b"time,node\n1,".chain(io::repeat(b'a')), "sample", &options("")).unwrap_err();
    assert_eq!(error.to_string(), "sample, line 2: the line is over the limit of 64 MiB");
}

#[test]
fn a_gzip_bomb_is_refused() {
    let bomb = [gzip("[{"), gzip(vec![b' '; 1 << 20]).repeat(2000)].concat();
    assert_refused(bomb, "", None, "expands over 250 times");
}

fn zip(name: &str, content: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(io::Cursor::new(vec![]));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(content).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn spreadsheets_that_expand_without_bound_are_refused() {
    let repeated = br#"<table:table-row table:number-rows-repeated="1000000">
        <table:table-cell table:number-columns-repeated="90"><text:p>a</text:p></table:table-cell></table:table-row>"#;
    let far_corner = binary::sample("far-corner.xlsx");
    for bomb in [zip("xl/sharedStrings.xml", &vec![b' '; 40 << 20]), zip("content.xml", repeated), far_corner] {
        assert_refused(bomb, "", None, "expands over 250 times");
    }
    assert_refused(zip("events.csv", b"time,node\n1,a\n"), "", None, "zip archive");
}

#[test]
fn xml_is_bounded() {
    assert_refused("<log>".to_owned() + &"<list>".repeat(100_000), "", None, "nested deeper");
    let endless = read_events_from(b"<log><trace key=\"".chain(io::repeat(b'a')), "sample", &options(""));
    assert!(endless.unwrap_err().cause.contains("over the limit of 64 MiB"));
    let entity = r#"<!DOCTYPE log [<!ENTITY a "aaaa">]><log><trace><string key="concept:name" value="&a;"/>"#;
    assert_refused(entity, "", None, "damaged");
}

#[test]
fn nesting_width_and_names_are_bounded() {
    assert_refused("[".repeat(100_000) + &"]".repeat(100_000), "", 1, "nested deeper");
    for start in ["1,a", "1,\"a\""] {
        assert_refused(format!("time,node\n{start}{}\n", ",".repeat(limits::COLUMNS)), "", 2, "limit");
    }
    assert_refused(format!("time,node\n1,{}\n", "a".repeat(limits::NAME_BYTES + 1)), "", 2, "limit");
}
