//! From a path to bytes or text: standard input, gzip, encodings, and files of the wrong kind.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{
    Format,
    error::{Result, bail, error, quoted},
    limits,
};

const GZIP: &[u8] = b"\x1f\x8b";
const WRONG_KINDS: &[(&[u8], &str)] = &[
    (b"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it, or pipe it in"),
    (b"\xfd7zXZ", "compressed with xz: unpack it, or pipe it in"),
    (b"BZh91AY", "compressed with bzip2: unpack it, or pipe it in"),
    (GZIP, "gzipped twice: unpack it"),
    (b"ARROW1", "an Arrow or Feather file: save it as Parquet"),
    (b"\x93NUMPY", "a NumPy array: save it as CSV"),
    (b"%PDF-", "a PDF, not a file of events"),
    (b"version https://git-lfs", "a Git LFS pointer: fetch the data with git lfs pull"),
];

pub fn display_name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// A reader, and a copy of its first bytes.
pub struct Peeked<'a> {
    pub head: Vec<u8>,
    pub reader: Box<dyn BufRead + 'a>,
}

impl<'a> Peeked<'a> {
    fn new(mut reader: impl Read + 'a) -> Result<Self> {
        let mut head = vec![];
        reader.by_ref().take(512).read_to_end(&mut head)?;
        let reader = BufReader::with_capacity(1 << 16, Cursor::new(head.clone()).chain(reader));
        Ok(Self { head, reader: Box::new(reader) })
    }
}

pub struct Stream<'a> {
    bytes: Peeked<'a>,
    pub gzip: bool,
}

impl<'a> Stream<'a> {
    pub fn open(path: &Path) -> Result<Self> {
        match path {
            _ if path == Path::new("-") => Self::new(Box::new(io::stdin())),
            _ if path.is_dir() => bail!("this is a folder, and a file is needed"),
            _ => Self::new(Box::new(File::open(path)?)),
        }
    }

    pub fn new(reader: Box<dyn Read + 'a>) -> Result<Self> {
        let mut bytes = Peeked::new(reader)?;
        let gzip = bytes.head.starts_with(GZIP);
        if gzip {
            bytes = Peeked::new(Gunzip { decoder: MultiGzDecoder::new(bytes.reader.take(u64::MAX)), unpacked: 0 })?;
        }
        if bytes.head.is_empty() {
            bail!("the file is empty");
        }
        Ok(Self { bytes, gzip })
    }

    /// `None` for what should be text.
    pub fn binary_format(&self) -> Result<Option<Format>> {
        let head = &self.bytes.head[..];
        if let Some((_, kind)) = WRONG_KINDS.iter().find(|(magic, _)| head.starts_with(magic)) {
            bail!("this is {kind}");
        }
        Ok(match head {
            [b'P', b'A', b'R', b'1', next, ..] if next.is_ascii_control() => Some(Format::Parquet),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => Some(Format::Spreadsheet),
            [0x80, 2..=5, ..] | [b'(', b'd' | b'l', b'p', b'0'..=b'9', b'\n', ..] | [b'}' | b']', b'q', 0 | 1, ..] => {
                Some(Format::Pickle)
            }
            _ => None,
        })
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let mut bytes = vec![];
        self.bytes.reader.take(limits::DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limits::DOCUMENT_BYTES {
            let limit = limits::DOCUMENT_BYTES >> 20;
            bail!("this must be held whole and is over the limit of {limit} MiB: use CSV or an unzipped Parquet file");
        }
        Ok(bytes)
    }

    /// Bytes that the encoding does not allow become U+FFFD, which is refused in names and harmless elsewhere.
    pub fn into_text(self, encoding: Option<&str>) -> Result<Peeked<'a>> {
        let named = |label: &str| {
            Encoding::for_label(label.as_bytes()).ok_or_else(|| error!("the encoding {} is unknown", quoted(label)))
        };
        let encoding = encoding.map_or_else(|| Ok(declared_encoding(&self.bytes.head).unwrap_or(UTF_8)), named)?;
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text =
            Peeked::new(decoder.encoding(Some(encoding)).bom_override(true).strip_bom(true).build(self.bytes.reader))?;
        if text.head.iter().filter(|&&byte| byte < 9).count() * 8 > text.head.len() {
            bail!("this is binary data of an unknown kind; if it is UTF-16 text, pass --encoding utf-16le");
        }
        Ok(text)
    }
}

/// The one that an XML file names. If the name can be read as it stands, the file is not UTF-16, whatever it says.
fn declared_encoding(head: &[u8]) -> Option<&'static Encoding> {
    let Ok(quick_xml::events::Event::Decl(declaration)) = quick_xml::Reader::from_reader(head).read_event() else {
        return None;
    };
    Some(Encoding::for_label(declaration.encoding()?.ok()?.as_bytes())?.output_encoding())
}

struct Gunzip<R> {
    /// `Take` is there to count the packed bytes.
    decoder: MultiGzDecoder<io::Take<R>>,
    unpacked: u64,
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged =
            |error: io::Error| io::Error::new(error.kind(), format!("the gzip data is cut off or damaged ({error})"));
        let count = self.decoder.read(buffer).map_err(damaged)?;
        self.unpacked += count as u64;
        let (packed, ratio) = (u64::MAX - self.decoder.get_ref().limit(), limits::GZIP_RATIO);
        if self.unpacked > limits::unpacked_bytes(packed) {
            let cause =
                format!("the gzip data expands over {ratio} times, which is the limit: unpack it if you trust it");
            return Err(io::Error::other(cause));
        }
        Ok(count)
    }
}
