//! The one place that binds, submits, times and reads back.

use super::pipelines::{Pipeline, Pipelines};
use super::{Adapter, Dispatch, Options, Shader};
use crate::kernels::{Argument, Arguments, Counters, Stack, View};
use crate::{Error, Result};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use wgpu::{Buffer, BufferUsages as Usage};

pub const OUT_OF_MEMORY: &str = "the GPU is out of memory; lower --batch-events or --dim";
/// Each dispatch's `Args` starts on a multiple of this many 4-byte words, which suits every adapter.
const ARGS_ALIGNMENT: usize = 64;
/// For the dispatches of one submission.
const ARGS_WORDS: usize = 1 << 15;
/// As `fault` in `shaders/shared/prelude.wgsl`.
const FAULT_WORDS: usize = 4;
/// Uploads travel together in one staging buffer of this many words.
const STAGING_WORDS: usize = 1 << 22;
const SUBMISSIONS_IN_FLIGHT: usize = 3;

/// A recorded dispatch.
#[derive(Clone)]
struct Launch {
    pipeline: usize,
    bind_group: wgpu::BindGroup,
    args: usize,
    groups: [u32; 3],
}

enum Command {
    Upload { from: usize, into: Buffer, at: usize, words: usize },
    Dispatch(Launch),
}

pub struct Engine {
    device: wgpu::Device,
    queue: wgpu::Queue,
    max_words: usize,
    pub stack: Stack<Buffer>,
    pub counters: Counters,
    /// Each submission is waited for, and its seconds are counted.
    pub timed: bool,
    pipelines: Pipelines,
    /// Passes that have been submitted, which the device counts too. A trusted one is not asked.
    passes: Option<u32>,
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
    pub fn new(adapter: &Adapter, options: &Options, max_words: usize) -> Result<Self> {
        let (device, queue) = pollster::block_on(adapter.inner.request_device(&adapter.descriptor(options)))
            .map_err(|error| Error::Device(format!("it does not open: {error}")))?;
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| match error {
                wgpu::Error::OutOfMemory { .. } => OUT_OF_MEMORY.to_owned(),
                other => format!("the GPU reported an error: {other}"),
            });
        }));
        device.set_device_lost_callback(move |_, message| {
            on_loss.get_or_init(|| format!("the GPU was lost: {message}"));
        });
        let engine = Self {
            args: (Vec::new(), buffer(&device, ARGS_WORDS, Usage::UNIFORM | Usage::COPY_DST)),
            staging: (Vec::new(), buffer(&device, STAGING_WORDS, Usage::COPY_SRC | Usage::COPY_DST)),
            absent: [storage(&device, 4), storage(&device, 4)],
            fault: storage(&device, FAULT_WORDS),
            read_back: buffer(&device, 4, Usage::MAP_READ | Usage::COPY_DST),
            stack: Stack::default(),
            counters: Counters::default(),
            timed: false,
            pipelines: Pipelines::new(&device, options, adapter.cache_file(options, "pipelines")),
            passes: (!options.trusted).then_some(0),
            commands: VecDeque::new(),
            busy: FxHashSet::default(),
            in_flight: VecDeque::new(),
            device,
            queue,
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
    pub fn can_allocate(&mut self, words: usize) -> bool {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let piece = self.max_words.min(1 << 26);
        let held: Vec<Buffer> =
            (0..words).step_by(piece).map(|done| storage(&self.device, piece.min(words - done))).collect();
        let fits = pollster::block_on(scope.pop()).is_none();
        held.iter().for_each(Buffer::destroy);
        // Memory comes back only when the device is polled.
        self.guarded(|engine| {
            engine.wait(None);
            Ok(())
        });
        fits
    }

    /// Frees the buffers that are not in use.
    pub fn trim(&mut self) {
        self.flush();
        self.stack.trim();
        self.pipelines.forget_buffers();
    }

    pub fn alloc<E: Copy>(&mut self, rows: usize, cols: usize) -> View<E> {
        let (words, limit) = (rows * cols, self.max_words);
        if words > limit {
            self.fail(format!("a {rows} x {cols} matrix is past this GPU's limit of {limit} numbers in a buffer"));
        }
        let slot = self.stack.push(4 * words.min(limit), 4 * limit, |bytes| {
            self.pipelines.forget_buffers();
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

    /// Records a dispatch. Whatever the shader names that neither list has is absent, or zero.
    pub fn record(&mut self, dispatch: &Dispatch, arguments: &Arguments) {
        if dispatch.groups.iter().any(|&count| count > 65_535) {
            self.fail(format!("the batch is too large for the {} kernel; lower --batch-events", dispatch.shader.file));
        }
        if dispatch.groups.contains(&0) || self.health().is_err() {
            return;
        }
        // The largest `Args`, and those of the count, take less than this.
        if self.args.0.len() + 1024 > ARGS_WORDS {
            self.flush();
        }
        let launch = self.bind(dispatch, arguments);
        self.commands.push_back(Command::Dispatch(launch));
        self.counters.dispatches += 1;
    }

    fn bind(&mut self, dispatch: &Dispatch, arguments: &Arguments) -> Launch {
        let pipeline = self.pipelines.index(&dispatch.shader);
        let Pipeline { layout, interface, bind_groups, .. } = &mut self.pipelines.all[pipeline];
        let find = |(name, index): &(String, usize)| {
            dispatch.arguments.find(name, *index).or_else(|| arguments.find(name, *index))
        };

        let (args, args_words) = (self.args.0.len(), interface.words.next_multiple_of(ARGS_ALIGNMENT));
        self.args.0.resize(args + args_words, 0);
        for member in &interface.members {
            let words = &mut self.args.0[args + member.word..];
            match (find(&member.name), member.is_view) {
                (Some(Argument::Matrix(Some(view))), true) => {
                    words[..4].copy_from_slice(&[view.offset, view.stride, view.rows, view.cols].map(|n| n as u32));
                }
                (Some(Argument::Word(word)), false) => words[0] = word,
                (None, _) | (Some(Argument::Matrix(None)), true) => {}
                _ => panic!("{} has another type in {}.wgsl", member.name.0, dispatch.shader.file),
            }
        }

        let slots = interface.bindings.iter().map(|binding| match find(&binding.name) {
            Some(Argument::Matrix(Some(view))) => {
                assert!(
                    (view.offset | view.stride).is_multiple_of(binding.alignment),
                    "{} is misaligned",
                    binding.name.0
                );
                Some(view.buffer)
            }
            _ => None,
        });
        let slots: Vec<Option<usize>> = slots.collect();
        self.busy.extend(slots.iter().flatten());
        let bind_group = bind_groups.entry(slots).or_insert_with_key(|slots| {
            let size = wgpu::BufferSize::new(4 * args_words as u64);
            let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.args.1, offset: 0, size });
            let mut entries = vec![wgpu::BindGroupEntry { binding: 0, resource }];
            entries.extend(interface.bindings.iter().zip(slots).map(|(binding, slot)| {
                let buffer = match slot {
                    Some(slot) => self.stack.get(*slot),
                    None if binding.name.0 == "fault" => &self.fault,
                    None => &self.absent[usize::from(binding.writable)],
                };
                wgpu::BindGroupEntry { binding: binding.index, resource: buffer.as_entire_binding() }
            }));
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        Launch { pipeline, bind_group: bind_group.clone(), args, groups: dispatch.groups.map(|n| n as u32) }
    }

    /// Encodes what has been recorded, with the first two of `timestamps` around its dispatches.
    ///
    /// Metal reports work that it has killed as finished, so each pass ends by counting itself, and there is always one.
    fn encode(&mut self, timestamps: Option<&wgpu::QuerySet>) -> Result<wgpu::CommandEncoder, String> {
        let count = self.bind(&Dispatch::new(Shader::new("probe", "count"), [1, 1, 1]), &Arguments::default());
        self.pipelines.compile()?;
        for (words, buffer) in [&mut self.args, &mut self.staging] {
            if !words.is_empty() {
                self.queue.write_buffer(buffer, 0, bytemuck::cast_slice(words));
                words.clear();
            }
        }
        self.busy.clear();
        self.counters.submissions += 1;
        let (mut encoder, mut begin) = (self.device.create_command_encoder(&Default::default()), Some(0));
        loop {
            while let Some(Command::Upload { from, into, at, words }) = self.commands.front() {
                encoder.copy_buffer_to_buffer(
                    &self.staging.1,
                    4 * *from as u64,
                    into,
                    4 * *at as u64,
                    4 * *words as u64,
                );
                self.commands.pop_front();
            }
            let length = self.commands.iter().take_while(|command| matches!(command, Command::Dispatch(_))).count();
            let (first, last) = (begin.take(), (length == self.commands.len()).then_some(1));
            let timestamp_writes =
                timestamps.filter(|_| first.or(last).is_some()).map(|query_set| wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: first,
                    end_of_pass_write_index: last,
                });
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for command in self.commands.drain(..length).chain([Command::Dispatch(count.clone())]) {
                if let Command::Dispatch(Launch { pipeline, bind_group, args, groups: [x, y, z] }) = command {
                    pass.set_pipeline(self.pipelines.all[pipeline].compiled.as_ref().expect("just compiled"));
                    pass.set_bind_group(0, &bind_group, &[4 * args as u32]);
                    pass.dispatch_workgroups(x, y, z);
                }
            }
            drop(pass);
            self.counters.dispatches += 1;
            self.passes = self.passes.map(|passes| passes.wrapping_add(1));
            if last.is_some() {
                return Ok(encoder);
            }
        }
    }

    /// wgpu panics on some calls to a lost device.
    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<(), String>) {
        if self.health().is_ok() {
            let result = catch_unwind(AssertUnwindSafe(|| work(self)));
            result.unwrap_or_else(|_| Err("the GPU was lost".to_owned())).unwrap_or_else(|message| self.fail(message));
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
            if engine.timed {
                engine.counters.seconds += engine.run_timed()?;
                return Ok(());
            }
            let commands = engine.encode(None)?.finish();
            engine.in_flight.extend(engine.queue.submit([commands]));
            if engine.in_flight.len() > SUBMISSIONS_IN_FLIGHT {
                let oldest = engine.in_flight.pop_front();
                engine.wait(oldest);
            }
            Ok(())
        });
    }

    /// Submits `encoder`, and gives `take` the words from `from` and whether a loop was cut short.
    fn fetch<T>(
        &mut self,
        mut encoder: wgpu::CommandEncoder,
        from: &Buffer,
        at: usize,
        words: usize,
        take: impl FnOnce(&[u32], bool) -> T,
    ) -> Result<T, String> {
        let (head, bytes) = (4 * FAULT_WORDS as u64, 4 * words as u64);
        if self.read_back.size() < head + bytes {
            self.read_back = buffer(&self.device, FAULT_WORDS + words + words / 8, Usage::MAP_READ | Usage::COPY_DST);
        }
        // The count comes last, so that it vouches for the copy too.
        encoder.copy_buffer_to_buffer(from, 4 * at as u64, &self.read_back, head, bytes);
        encoder.copy_buffer_to_buffer(&self.fault, 0, &self.read_back, 0, head);
        self.queue.submit([encoder.finish()]);
        self.read_back.map_async(wgpu::MapMode::Read, ..head + bytes, |_| {});
        self.wait(None);
        self.in_flight.clear();
        let mapped =
            self.read_back.get_mapped_range(..head + bytes).map_err(|error| format!("the GPU was lost: {error}"))?;
        let (fault, words) = bytemuck::cast_slice::<_, u32>(&mapped).split_at(FAULT_WORDS);
        if self.passes.is_some_and(|passes| passes != fault[2]) {
            return Err("the GPU reported work as finished that it had not done".to_owned());
        }
        let taken = take(words, fault[0] != 0);
        drop(mapped);
        self.read_back.unmap();
        Ok(taken)
    }

    /// Waits for all work. Also says whether a loop was cut short.
    pub fn read(&mut self, from: View<f64>) -> Result<(Vec<f64>, bool)> {
        let mut found = (Vec::with_capacity(from.size()), false);
        self.counters.read_backs += 1;
        self.guarded(|engine| {
            let (encoder, buffer) = (engine.encode(None)?, engine.stack.get(from.buffer).clone());
            engine.fetch(encoder, &buffer, from.offset, from.extent(), |words, cut_short| {
                found.0.extend(from.pick(words).map(|bits| f64::from(f32::from_bits(bits))));
                found.1 = cut_short;
            })
        });
        self.health().map(|()| found)
    }

    /// Runs what has been recorded, and returns its seconds.
    fn run_timed(&mut self) -> Result<f64, String> {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let has_timestamps = self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let timestamps = has_timestamps.then(|| self.device.create_query_set(&descriptor));
        let ticks = buffer(&self.device, 4, Usage::QUERY_RESOLVE | Usage::COPY_SRC);
        let mut encoder = self.encode(timestamps.as_ref())?;
        timestamps.inspect(|timestamps| encoder.resolve_query_set(timestamps, 0..2, &ticks, 0));
        self.wait(None);
        let start = Instant::now();
        let ticks =
            self.fetch(encoder, &ticks, 0, 4, |words, _| bytemuck::pod_read_unaligned(bytemuck::cast_slice(words)))?;
        Ok(between(ticks, self.queue.get_timestamp_period()).unwrap_or(start.elapsed().as_secs_f64()))
    }
}

/// The seconds between two timestamps, unless one was not written. Metal may leave either at 0.
fn between([begin, end]: [u64; 2], nanoseconds_per_tick: f32) -> Option<f64> {
    (0 < begin && begin < end).then(|| (end - begin) as f64 * f64::from(nanoseconds_per_tick) * 1e-9)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_timestamp_of_zero_is_no_time() {
        assert_eq!([[0, 0], [0, 900], [900, 0]].map(|ticks| super::between(ticks, 1.0)), [None; 3]);
        assert_eq!(super::between([1, 1 + 250_000_000], 2.0), Some(0.5));
    }
}
