//! The container of models and checkpoints: safetensors with a format version, a JSON header and a checksum.

use crate::output::write_file;
use crate::{Error, Result};
use bytemuck::Pod;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Every later release must open every version that has been released.
pub const FORMAT_VERSION: u32 = 3;

pub trait Element: Pod {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($element:ty = $dtype:ident)*) => {$(impl Element for $element { const DTYPE: Dtype = Dtype::$dtype; })*};
}
elements!(u8 = U8 u32 = U32 f32 = F32 f64 = F64);

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_file(path, |out| writeln!(out, "{}", serde_json::to_string_pretty(value)?))
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = || serde_json::from_slice(&std::fs::read(path)?).map_err(std::io::Error::other);
    path.exists().then(parse).transpose().map_err(Error::io(path))
}

struct Tensor<'a> {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Cow<'a, [u8]>,
}

/// Over names and contents, in order of name.
fn checksum<'a>(tensors: impl Iterator<Item = (&'a String, &'a [u8])>) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    for (name, bytes) in tensors.filter(|tensor| tensor.0 != "checksum") {
        crc.update(name.as_bytes());
        crc.update(bytes);
    }
    crc.sum().to_le_bytes()
}

pub struct Writer<'a>(BTreeMap<String, Tensor<'a>>);

impl<'a> Writer<'a> {
    /// `kind` names the tensor that holds the header.
    pub fn new(kind: &str, header: &impl Serialize) -> Self {
        let mut writer = Self(BTreeMap::new());
        writer.json(kind, header);
        writer
    }

    pub fn json(&mut self, name: &str, value: &impl Serialize) {
        let bytes = serde_json::to_vec(value).expect("plain data");
        self.0.insert(name.to_owned(), Tensor { dtype: Dtype::U8, shape: vec![bytes.len()], bytes: bytes.into() });
    }

    pub fn list<T: Element>(&mut self, name: &str, values: &'a [T]) {
        self.tensor(name, vec![values.len()], values);
    }

    pub fn tensor<T: Element>(&mut self, name: &str, shape: Vec<usize>, values: &'a [T]) {
        self.0.insert(name.to_owned(), Tensor { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice(values).into() });
    }

    pub fn save(mut self, path: &Path) -> Result<()> {
        let bytes = checksum(self.0.iter().map(|(name, tensor)| (name, &*tensor.bytes))).to_vec().into();
        self.0.insert("checksum".to_owned(), Tensor { dtype: Dtype::U8, shape: vec![4], bytes });
        // One entry only: with more, their order would differ from run to run, and so would equal models' bytes.
        let metadata = [("format_version".to_owned(), FORMAT_VERSION.to_string())].into();
        // The widest elements go first, so that each tensor is aligned.
        let (mut tensors, mut end): (Vec<_>, _) = (self.0.into_iter().collect(), 0);
        tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype.bitsize()));
        let info = |(name, Tensor { dtype, shape, bytes }): &(String, Tensor)| {
            end += bytes.len();
            (name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (end - bytes.len(), end) })
        };
        let metadata =
            Metadata::new(Some(metadata), tensors.iter().map(info).collect()).expect("tensors lie end to end");
        write_file(path, |out| {
            let mut header = serde_json::to_vec(&metadata)?;
            header.resize(header.len().next_multiple_of(8), b' ');
            out.write_all(&(header.len() as u64).to_le_bytes())?;
            out.write_all(&header)?;
            tensors.iter().try_for_each(|(_, tensor)| out.write_all(&tensor.bytes))
        })
    }
}

pub struct Reader {
    path: PathBuf,
    kind: &'static str,
    bytes: Vec<u8>,
    start: usize,
    metadata: Metadata,
}

impl Reader {
    pub fn open(path: &Path, kind: &'static str) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(Error::io(path))?;
        let (length, metadata) = SafeTensors::read_metadata(&bytes).map_err(|error| damaged(path, kind, error))?;
        let reader = Self { path: path.to_owned(), kind, bytes, start: 8 + length, metadata };
        let version =
            reader.metadata.metadata().as_ref().and_then(|entries| entries.get("format_version")?.parse::<u32>().ok());
        match version {
            None | Some(0) => return Err(reader.damaged("it has no format version")),
            Some(version) if version > FORMAT_VERSION => {
                return Err(Error::Run(format!(
                    "{} has format version {version}, and this grpp-gpu reads up to {FORMAT_VERSION}; install a newer one",
                    path.display()
                )));
            }
            Some(_) => {}
        }
        let mut names = reader.metadata.offset_keys();
        names.sort();
        if reader.raw("checksum")
            != Some(&checksum(names.iter().filter_map(|name| Some((name, reader.raw(name)?))))[..])
        {
            return Err(reader.damaged("its checksum is wrong"));
        }
        Ok(reader)
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damaged(&self.path, self.kind, cause)
    }

    fn raw(&self, name: &str) -> Option<&[u8]> {
        let (from, to) = self.metadata.info(name)?.data_offsets;
        self.bytes.get(self.start + from..self.start + to)
    }

    pub fn has(&self, name: &str) -> bool {
        self.metadata.info(name).is_some()
    }

    pub fn list<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        let bytes = self.raw(name).filter(|_| self.metadata.info(name).is_some_and(|info| info.dtype == T::DTYPE));
        bytes.map(bytemuck::pod_collect_to_vec).ok_or_else(|| self.damaged(format!("it has no {name}")))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.list::<u8>(name)?).map_err(|error| self.damaged(error))
    }

    pub fn header<T: DeserializeOwned>(&self) -> Result<T> {
        self.json(self.kind)
    }
}

fn damaged(path: &Path, kind: &str, cause: impl std::fmt::Display) -> Error {
    Error::Run(format!("{} is damaged, or is not a grpp-gpu {kind}: {cause}", path.display()))
}
