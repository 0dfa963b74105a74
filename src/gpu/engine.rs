//! The one place that binds, submits, times and reads back.

use super::adapter::Adapter;
use super::plan::Dispatch;
use super::shader::{Interface, Variant};
use crate::kernels::{Argument, Counters, Stack, View};
use crate::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use wgpu::{Buffer, BufferUsages as Usage};

/// Room for one dispatch's `Args`, in 4-byte words; a multiple of every adapter's offset alignment.
const ARGS_WORDS: usize = 64;
const MAX_DISPATCHES: usize = 512;
/// Uploads travel together in one staging buffer of this many words.
const STAGING_WORDS: usize = 1 << 22;
const SUBMISSIONS_IN_FLIGHT: usize = 3;

struct Pipeline {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    interface: Interface,
    /// By the stack slots that they bind.
    bind_groups: FxHashMap<Vec<Option<usize>>, wgpu::BindGroup>,
}

enum Command {
    Upload { from: usize, into: Buffer, at: usize, words: usize },
    Dispatch { pipeline: wgpu::ComputePipeline, bind_group: wgpu::BindGroup, args: usize, groups: [u32; 3] },
}

pub struct Engine {
    device: wgpu::Device,
    queue: wgpu::Queue,
    checked: bool,
    max_words: usize,
    pub stack: Stack<Buffer>,
    pub counters: Counters,
    pipelines: FxHashMap<Variant, Pipeline>,
    commands: VecDeque<Command>,
    /// The stack slots that `commands` use.
    busy: FxHashSet<usize>,
    args: (Vec<u32>, Buffer),
    staging: (Vec<u32>, Buffer),
    /// Stand in for absent matrices: one buffer cannot be bound both read-only and writable.
    absent: [Buffer; 2],
    fault: Buffer,
    read_back: Buffer,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    failure: Arc<OnceLock<String>>,
}

fn buffer(device: &wgpu::Device, words: usize, usage: Usage) -> Buffer {
    let size = 4 * words.max(1).next_multiple_of(4) as u64;
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

fn storage(device: &wgpu::Device, words: usize) -> Buffer {
    buffer(device, words, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)
}

impl Engine {
    pub fn new(adapter: &Adapter, checked: bool, max_words: usize) -> Result<Self> {
        let (device, queue) = pollster::block_on(adapter.0.request_device(&wgpu::DeviceDescriptor {
            required_features: adapter.0.features() & wgpu::Features::TIMESTAMP_QUERY,
            required_limits: adapter.0.limits(),
            ..Default::default()
        }))
        .map_err(|error| Error::Device(format!("cannot open {}: {error}", adapter.info().name)))?;
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| match error {
                wgpu::Error::OutOfMemory { .. } => "the GPU is out of memory; lower --batch-events or --dim".to_owned(),
                other => format!("the GPU reported an error: {other}"),
            });
        }));
        device.set_device_lost_callback(move |_, message| {
            on_loss.get_or_init(|| format!("the GPU was lost: {message}"));
        });
        let engine = Self {
            args: (Vec::new(), buffer(&device, MAX_DISPATCHES * ARGS_WORDS, Usage::UNIFORM | Usage::COPY_DST)),
            staging: (Vec::new(), buffer(&device, STAGING_WORDS, Usage::COPY_SRC | Usage::COPY_DST)),
            absent: [storage(&device, 4), storage(&device, 4)],
            fault: storage(&device, 4),
            read_back: buffer(&device, 4, Usage::MAP_READ | Usage::COPY_DST),
            stack: Stack::default(),
            counters: Counters::default(),
            pipelines: FxHashMap::default(),
            commands: VecDeque::new(),
            busy: FxHashSet::default(),
            in_flight: VecDeque::new(),
            device,
            queue,
            checked,
            max_words,
            failure,
        };
        engine.clear_fault();
        Ok(engine)
    }

    pub fn clear_fault(&self) {
        self.queue.write_buffer(&self.fault, 0, bytemuck::cast_slice(&[0u32, 2]));
    }

    pub fn fail(&self, message: String) {
        self.failure.get_or_init(|| message);
    }

    pub fn health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |message| Err(Error::Device(message.clone())))
    }

    /// As when a driver resets the card.
    pub fn lose_device(&self) {
        self.device.destroy();
    }

    /// wgpu does not report a card's memory, so this tries.
    pub fn can_allocate(&self, words: usize) -> bool {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let piece = self.max_words.min(1 << 26);
        let held: Vec<Buffer> = (0..words.div_ceil(piece)).map(|_| storage(&self.device, piece.min(words))).collect();
        held.iter().for_each(Buffer::destroy);
        pollster::block_on(scope.pop()).is_none()
    }

    pub fn alloc<E: Copy>(&mut self, rows: usize, cols: usize) -> View<E> {
        let (words, limit) = (rows * cols, self.max_words);
        if words > limit {
            self.fail(format!("a {rows} x {cols} matrix is past this GPU's limit of {limit} numbers in a buffer"));
        }
        let slot = self.stack.push(4 * words.min(limit), 4 * limit, |bytes| {
            self.pipelines.values_mut().for_each(|pipeline| pipeline.bind_groups.clear());
            storage(&self.device, bytes / 4)
        });
        View::whole(slot, rows, cols)
    }

    pub fn write<E: Copy>(&mut self, into: View<E>, mut words: impl ExactSizeIterator<Item = u32>) {
        assert!(into.extent() == into.size() && into.size() == words.len());
        let mut at = into.offset;
        while words.len() > 0 && self.health().is_ok() {
            let count = words.len().min(STAGING_WORDS);
            if self.staging.0.len() + count > STAGING_WORDS {
                self.flush();
            }
            let upload = Command::Upload {
                from: self.staging.0.len(),
                into: self.stack.get(into.buffer).clone(),
                at,
                words: count,
            };
            // Uploads go first where they can, so that the step's dispatches stay in one pass.
            if self.busy.insert(into.buffer) {
                self.commands.push_front(upload)
            } else {
                self.commands.push_back(upload)
            }
            self.staging.0.extend(words.by_ref().take(count));
            at += count;
        }
    }

    fn compile(&self, variant: &Variant) -> Pipeline {
        let (interface, label) = (variant.interface(), Some(variant.file));
        assert!(interface.words <= ARGS_WORDS);
        let source = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(variant.source().into()) };
        // SAFETY: the shaders are ours, their loops end, and the tests run them with every check on.
        let module =
            unsafe { self.device.create_shader_module_trusted(source, wgpu::ShaderRuntimeChecks::all(self.checked)) };
        let entry = |binding, ty| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None },
            count: None,
        };
        let mut entries = vec![entry(0, wgpu::BufferBindingType::Uniform)];
        entries.extend(
            interface
                .bindings
                .iter()
                .map(|binding| entry(binding.index, wgpu::BufferBindingType::Storage { read_only: !binding.writable })),
        );
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: Some(variant.entry),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { pipeline, layout, interface, bind_groups: FxHashMap::default() }
    }

    /// Records a dispatch. Whatever the shader names that neither list has is absent, or zero.
    pub fn record(&mut self, dispatch: &Dispatch, arguments: &[(&str, Argument)]) {
        if dispatch.groups.iter().any(|&count| count > 65_535) {
            self.fail(format!("the batch is too large for the {} kernel; lower --batch-events", dispatch.variant.file));
        }
        if dispatch.groups.contains(&0) || self.health().is_err() {
            return;
        }
        if self.args.0.len() == MAX_DISPATCHES * ARGS_WORDS {
            self.flush();
        }
        if !self.pipelines.contains_key(&dispatch.variant) {
            self.pipelines.insert(dispatch.variant.clone(), self.compile(&dispatch.variant));
        }
        let Pipeline { pipeline, layout, interface, bind_groups } =
            self.pipelines.get_mut(&dispatch.variant).expect("compiled");
        let find =
            |name: &str| dispatch.arguments.iter().chain(arguments).find(|found| found.0 == name).map(|found| found.1);

        let args = self.args.0.len();
        self.args.0.resize(args + ARGS_WORDS, 0);
        for member in &interface.members {
            let words = &mut self.args.0[args + member.word..];
            match (find(&member.name), member.is_view) {
                (Some(Argument::Matrix(Some(view))), true) => {
                    words[..4].copy_from_slice(&[view.offset, view.stride, view.rows, view.cols].map(|n| n as u32));
                }
                (Some(Argument::Word(word)), false) => words[0] = word,
                (None, _) | (Some(Argument::Matrix(None)), true) => {}
                _ => panic!("{} has another type in {}.wgsl", member.name, dispatch.variant.file),
            }
        }

        let slots = interface.bindings.iter().map(|binding| match find(&binding.name) {
            Some(Argument::Matrix(Some(view))) => {
                assert!(
                    (view.offset | view.stride).is_multiple_of(binding.alignment),
                    "{} is misaligned",
                    binding.name
                );
                Some(view.buffer)
            }
            _ => None,
        });
        let slots: Vec<Option<usize>> = slots.collect();
        self.busy.extend(slots.iter().flatten());
        let bind_group = bind_groups.entry(slots).or_insert_with_key(|slots| {
            let size = wgpu::BufferSize::new(4 * ARGS_WORDS as u64);
            let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.args.1, offset: 0, size });
            let mut entries = vec![wgpu::BindGroupEntry { binding: 0, resource }];
            entries.extend(interface.bindings.iter().zip(slots).map(|(binding, slot)| {
                let buffer = match slot {
                    Some(slot) => self.stack.get(*slot),
                    None if binding.name == "fault" => &self.fault,
                    None => &self.absent[usize::from(binding.writable)],
                };
                wgpu::BindGroupEntry { binding: binding.index, resource: buffer.as_entire_binding() }
            }));
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        let (pipeline, bind_group, groups) = (pipeline.clone(), bind_group.clone(), dispatch.groups.map(|n| n as u32));
        self.commands.push_back(Command::Dispatch { pipeline, bind_group, args, groups });
        self.counters.dispatches += 1;
    }

    /// Encodes what has been recorded. `timestamps` go around the last run of dispatches.
    fn encode(&mut self, timestamps: Option<wgpu::ComputePassTimestampWrites>) -> wgpu::CommandEncoder {
        for (words, buffer) in [&mut self.args, &mut self.staging] {
            if !words.is_empty() {
                self.queue.write_buffer(buffer, 0, bytemuck::cast_slice(words));
                words.clear();
            }
        }
        let (mut encoder, mut pass) = (self.device.create_command_encoder(&Default::default()), None);
        self.busy.clear();
        for command in self.commands.drain(..) {
            match command {
                Command::Upload { from, into, at, words } => {
                    pass = None;
                    encoder.copy_buffer_to_buffer(
                        &self.staging.1,
                        4 * from as u64,
                        &into,
                        4 * at as u64,
                        4 * words as u64,
                    );
                }
                Command::Dispatch { pipeline, bind_group, args, groups: [x, y, z] } => {
                    let pass = pass.get_or_insert_with(|| {
                        let descriptor =
                            wgpu::ComputePassDescriptor { label: None, timestamp_writes: timestamps.clone() };
                        encoder.begin_compute_pass(&descriptor).forget_lifetime()
                    });
                    pass.set_pipeline(&pipeline);
                    pass.set_bind_group(0, &bind_group, &[4 * args as u32]);
                    pass.dispatch_workgroups(x, y, z);
                }
            }
        }
        encoder
    }

    /// wgpu panics on some calls to a lost device.
    fn guarded(&mut self, work: impl FnOnce(&mut Self)) {
        if self.health().is_ok() && catch_unwind(AssertUnwindSafe(|| work(self))).is_err() {
            self.fail("the GPU was lost".to_owned());
        }
    }

    fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) {
        if let Err(error) = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None }) {
            self.fail(format!("the GPU stopped answering: {error}"));
        }
    }

    pub fn flush(&mut self) {
        if self.commands.is_empty() {
            return;
        }
        self.guarded(|engine| {
            let commands = engine.encode(None).finish();
            engine.in_flight.extend(engine.queue.submit([commands]));
            if engine.in_flight.len() > SUBMISSIONS_IN_FLIGHT {
                let oldest = engine.in_flight.pop_front();
                engine.wait(oldest);
            }
        });
    }

    /// Submits `encoder`, and gives `take` the words from `from` and whether a loop was cut short.
    fn fetch(
        &mut self,
        mut encoder: wgpu::CommandEncoder,
        from: &Buffer,
        at: usize,
        words: usize,
        take: impl FnOnce(&[u32], bool),
    ) {
        let bytes = 4 * words as u64;
        if self.read_back.size() < bytes + 8 {
            self.read_back = buffer(&self.device, words + words / 8 + 2, Usage::MAP_READ | Usage::COPY_DST);
        }
        encoder.copy_buffer_to_buffer(&self.fault, 0, &self.read_back, 0, 8);
        encoder.copy_buffer_to_buffer(from, 4 * at as u64, &self.read_back, 8, bytes);
        self.queue.submit([encoder.finish()]);
        self.read_back.map_async(wgpu::MapMode::Read, ..bytes + 8, |_| {});
        self.wait(None);
        self.in_flight.clear();
        match self.read_back.get_mapped_range(..bytes + 8) {
            Ok(mapped) => take(bytemuck::cast_slice(&mapped[8..]), mapped[0] != 0),
            Err(error) => self.fail(format!("the GPU was lost: {error}")),
        }
        self.read_back.unmap();
    }

    /// Waits for all work. Also says whether a loop was cut short.
    pub fn read(&mut self, from: View<f64>) -> Result<(Vec<f64>, bool)> {
        let mut found = (Vec::with_capacity(from.size()), false);
        self.counters.read_backs += 1;
        self.guarded(|engine| {
            let (encoder, buffer) = (engine.encode(None), engine.stack.get(from.buffer).clone());
            engine.fetch(encoder, &buffer, from.offset, from.extent(), |words, cut_short| {
                for row in 0..from.rows {
                    found.0.extend(
                        words[row * from.stride..][..from.cols].iter().map(|&bits| f64::from(f32::from_bits(bits))),
                    );
                }
                found.1 = cut_short;
            });
        });
        self.health().map(|()| found)
    }

    /// Runs the dispatches recorded since the last flush and waits. Returns their seconds, from timestamp queries
    /// where the adapter has them, and otherwise from the host's clock.
    pub fn time(&mut self) -> f64 {
        let mut seconds = 0.0;
        if self.commands.is_empty() {
            return seconds;
        }
        self.guarded(|engine| {
            engine.wait(None);
            let start = std::time::Instant::now();
            if !engine.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
                engine.flush();
                engine.wait(None);
                seconds = start.elapsed().as_secs_f64();
                return;
            }
            let query_set = &engine.device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count: 2,
            });
            let ticks = buffer(&engine.device, 4, Usage::QUERY_RESOLVE | Usage::COPY_SRC);
            let (beginning_of_pass_write_index, end_of_pass_write_index) = (Some(0), Some(1));
            let mut encoder = engine.encode(Some(wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index,
                end_of_pass_write_index,
            }));
            encoder.resolve_query_set(query_set, 0..2, &ticks, 0);
            let period = f64::from(engine.queue.get_timestamp_period());
            engine.fetch(encoder, &ticks, 0, 4, |words, _| {
                let [begin, end]: [u64; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(words));
                seconds = end.saturating_sub(begin) as f64 * period * 1e-9;
            });
        });
        seconds
    }
}
