//! Compiles shaders, many at a time, and keeps the driver's work between runs.

use super::shader::{Interface, Shader};
use super::{Edit, Options};
use crate::archive::{Reader, Writer};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::path::PathBuf;

const KIND: &str = "pipelines";

pub struct Pipeline {
    pub shader: Shader,
    source: String,
    pub interface: Interface,
    pub layout: wgpu::BindGroupLayout,
    /// By the stack slots that they bind.
    pub bind_groups: FxHashMap<Vec<Option<usize>>, wgpu::BindGroup>,
    pub compiled: Option<wgpu::ComputePipeline>,
}

pub struct Pipelines {
    device: wgpu::Device,
    pub all: Vec<Pipeline>,
    indices: FxHashMap<Shader, usize>,
    checked: bool,
    edit: Option<Edit>,
    cache: Option<DriverCache>,
}

/// It only saves time, so a file that is missing, damaged or cannot be written is passed over.
struct DriverCache {
    cache: wgpu::PipelineCache,
    file: PathBuf,
    saved_bytes: usize,
}

impl DriverCache {
    fn open(device: &wgpu::Device, file: PathBuf) -> Self {
        let saved: Option<Vec<u8>> = Reader::open(&file, KIND).and_then(|file| file.list("data")).ok();
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: saved.as_deref(), fallback: true };
        // SAFETY: the data is what `get_data` gave, as its checksum has shown.
        let cache = unsafe { device.create_pipeline_cache(&descriptor) };
        Self { cache, file, saved_bytes: saved.map_or(0, |saved| saved.len()) }
    }

    fn save(&mut self) {
        if let Some(data) = self.cache.get_data().filter(|data| data.len() != self.saved_bytes) {
            let mut file = Writer::new(KIND, &());
            file.list("data", &data);
            let _ = file.save(&self.file);
            self.saved_bytes = data.len();
        }
    }
}

impl Pipelines {
    pub fn new(device: &wgpu::Device, options: &Options, cache_file: Option<PathBuf>) -> Self {
        let cache_file = cache_file.filter(|_| device.features().contains(wgpu::Features::PIPELINE_CACHE));
        Self {
            device: device.clone(),
            all: Vec::new(),
            indices: FxHashMap::default(),
            checked: options.checked,
            edit: options.edit,
            cache: cache_file.map(|file| DriverCache::open(device, file)),
        }
    }

    /// The shader's place in `all`. It can be bound at once, but runs only after `compile`.
    pub fn index(&mut self, shader: &Shader) -> usize {
        if let Some(&index) = self.indices.get(shader) {
            return index;
        }
        let (mut source, interface) = shader.build();
        if let Some(edit) = self.edit {
            source = edit(shader, source);
        }
        let entry = |binding, ty| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None },
            count: None,
        };
        let storage = interface
            .bindings
            .iter()
            .map(|binding| entry(binding.index, wgpu::BufferBindingType::Storage { read_only: !binding.writable }));
        let entries: Vec<_> = [entry(0, wgpu::BufferBindingType::Uniform)].into_iter().chain(storage).collect();
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let (bind_groups, compiled) = Default::default();
        self.indices.insert(shader.clone(), self.all.len());
        self.all.push(Pipeline { shader: shader.clone(), source, interface, layout, bind_groups, compiled });
        self.all.len() - 1
    }

    /// After a buffer has been replaced or freed.
    pub fn forget_buffers(&mut self) {
        self.all.iter_mut().for_each(|pipeline| pipeline.bind_groups.clear());
    }

    /// Compiles those that are new, across threads. The error names the first that does not compile.
    pub fn compile(&mut self) -> Result<(), String> {
        if self.all.last().is_none_or(|newest| newest.compiled.is_some()) {
            return Ok(());
        }
        let (device, cache) = (&self.device, self.cache.as_ref().map(|cache| &cache.cache));
        let new = self.all.par_iter_mut().with_max_len(1).filter(|pipeline| pipeline.compiled.is_none());
        new.try_for_each(|pipeline| pipeline.compile(device, self.checked, cache))?;
        self.cache.iter_mut().for_each(DriverCache::save);
        Ok(())
    }
}

impl Pipeline {
    fn compile(
        &mut self,
        device: &wgpu::Device,
        checked: bool,
        cache: Option<&wgpu::PipelineCache>,
    ) -> Result<(), String> {
        let Shader { file, entry, .. } = self.shader;
        let scopes =
            [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal].map(|kind| device.push_error_scope(kind));
        let (label, source) = (Some(file), wgpu::ShaderSource::Wgsl(self.source.as_str().into()));
        // SAFETY: the shaders are ours, their loops end, and a test runs them with every check on.
        let module = unsafe {
            device.create_shader_module_trusted(
                wgpu::ShaderModuleDescriptor { label, source },
                wgpu::ShaderRuntimeChecks::all(checked),
            )
        };
        let layouts =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&self.layout)], immediate_size: 0 };
        let compiled = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: Some(entry),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache,
        });
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        if let Some(error) = errors.first() {
            let cause: Vec<String> = error.to_string().split_whitespace().take(60).map(String::from).collect();
            return Err(format!("`{entry}` of {file}.wgsl does not compile: {}", cause.join(" ")));
        }
        self.compiled = Some(compiled);
        Ok(())
    }
}
