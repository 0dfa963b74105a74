//! Shader sources, and what each entry point needs, read from the WGSL itself.

use super::unroll::unroll;
use crate::kernels::random::Key;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, ArraySize, Expression, Literal, Module, StorageAccess, TypeInner};

/// One entry point of one file, with its constants and the routines that it is built on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shader {
    pub file: &'static str,
    pub entry: &'static str,
    /// Invocations in a workgroup.
    pub threads: usize,
    /// Files of `shaders/shared`.
    pub routines: Vec<&'static str>,
    pub constants: Vec<(&'static str, usize)>,
}

/// An argument's name, and its index if it is one of an array.
pub type Name = (String, usize);

/// A storage buffer that an entry point uses.
pub struct Binding {
    pub name: Name,
    pub index: u32,
    pub writable: bool,
    /// Scalars in one element: matrices must start and step on a multiple of it.
    pub alignment: usize,
}

/// A member of the shader's `Args`, or one element of it.
pub struct Member {
    pub name: Name,
    pub word: usize,
    pub is_view: bool,
}

pub struct Interface {
    pub bindings: Vec<Binding>,
    pub members: Vec<Member>,
    pub words: usize,
}

macro_rules! sources {
    ($folder:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../shaders/", $folder, $name, ".wgsl")))),*]
    };
}

const FILES: &[(&str, &str)] = sources!("":
    "adam" "event" "excite" "gather" "integral" "latent" "lstm" "map" "matmul" "nhp" "nhp_hidden" "norm" "probe"
    "propagate" "scatter" "softmax" "sums" "transpose");
const ROUTINES: &[(&str, &str)] = sources!("shared/":
    "no_subgroups" "prelude" "recurrence" "reduce" "subgroups" "tile" "tile_f16" "tile_f32");

/// How an entry point begins after `shaders/shared/subgroups.wgsl`.
const WITH_SUBGROUP_WIDTH: &str = "(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32, \
    @builtin(subgroup_size) width: u32) { let own = Invocation(group, thread, width);";

/// Changes with any shader.
pub fn fingerprint() -> Key {
    FILES.iter().chain(ROUTINES).fold(Key(0), |key, (_, text)| key.with(Key::of_text(text).0 as usize))
}

/// Panics on a faulty shader: they ship inside the binary, and the tests parse every one.
pub fn parse(source: &str) -> (Module, ModuleInfo) {
    let module = naga::front::wgsl::parse_str(source).unwrap_or_else(|e| panic!("{}", e.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    (module, info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(source))))
}

impl Shader {
    pub const THREADS: usize = 256;

    pub fn new(file: &'static str, entry: &'static str) -> Self {
        Self { file, entry, threads: Self::THREADS, routines: vec!["prelude"], constants: Vec::new() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<usize>) -> Self {
        self.constants.push((name, value.into()));
        self
    }

    pub fn after(mut self, routines: &[&'static str]) -> Self {
        self.routines.extend(routines);
        self
    }

    pub fn constant(&self, name: &str) -> Option<usize> {
        self.constants.iter().find(|constant| constant.0 == name).map(|constant| constant.1)
    }

    /// With its loops as they are written.
    fn text(&self) -> String {
        let mut text = String::new();
        if let Some(side) = self.constant("UNIT") {
            // naga wants all of a workgroup to reach a cooperative matrix together, where a subgroup is enough.
            text += "enable f16;\nenable wgpu_cooperative_matrix;\ndiagnostic(off, derivative_uniformity);\n";
            for (name, form) in [("Left", "f16, A"), ("Right", "f16, B"), ("Sums", "f32, C")] {
                text += &format!("alias {name} = coop_mat{side}x{side}<{form}>;\n");
            }
        }
        let constants = self.constants.iter().copied().chain([("THREADS", self.threads)]);
        text.extend(constants.map(|(name, value)| format!("const {name} = {value}u;\n")));
        let find =
            |list: &[(&str, &'static str)], name| list.iter().find(|file| file.0 == name).expect("a listed file").1;
        text.extend(self.routines.iter().map(|&name| find(ROUTINES, name)));
        if !self.routines.contains(&"subgroups") {
            return text + find(FILES, self.file);
        }
        text + &find(FILES, self.file).replace("(own: Invocation) {", WITH_SUBGROUP_WIDTH)
    }

    /// The source to compile, and its interface.
    pub fn build(&self) -> (String, Interface) {
        let text = self.text();
        let (module, info) = parse(&text);
        let constant = |name: &str| {
            let found = module.constants.iter().find(|(_, constant)| constant.name.as_deref() == Some(name));
            match found.map(|(_, constant)| &module.global_expressions[constant.init]) {
                Some(&Expression::Literal(Literal::U32(value))) => value,
                _ => panic!("{name} is not a count in {}.wgsl", self.file),
            }
        };
        (unroll(&text, &constant), self.interface(&module, &info))
    }

    fn interface(&self, module: &Module, info: &ModuleInfo) -> Interface {
        let entry = module.entry_points.iter().position(|entry| entry.name == self.entry).expect("an entry point");
        let mut interface = Interface { bindings: Vec::new(), members: Vec::new(), words: 0 };
        for (handle, global) in module.global_variables.iter() {
            match (global.space, &module.types[global.ty].inner, &global.binding) {
                (AddressSpace::Uniform, TypeInner::Struct { members, span }, _) => {
                    interface.words = *span as usize / 4;
                    for member in members {
                        let (element, count, stride) = match module.types[member.ty].inner {
                            TypeInner::Array { base, size: ArraySize::Constant(count), stride } => {
                                (base, count.get(), stride)
                            }
                            _ => (member.ty, 1, 0),
                        };
                        interface.members.extend((0..count).map(|index| Member {
                            name: (member.name.clone().unwrap_or_default(), index as usize),
                            word: (member.offset + index * stride) as usize / 4,
                            is_view: matches!(module.types[element].inner, TypeInner::Struct { .. }),
                        }));
                    }
                }
                (AddressSpace::Storage { access }, TypeInner::Array { stride, .. }, Some(binding))
                    if !info.get_entry_point(entry)[handle].is_empty() =>
                {
                    let whole = global.name.as_deref().unwrap_or_default();
                    let numbered = whole.rsplit_once('_').and_then(|(name, index)| Some((name, index.parse().ok()?)));
                    let (name, index) = numbered.unwrap_or((whole, 0));
                    interface.bindings.push(Binding {
                        name: (name.to_owned(), index),
                        index: binding.binding,
                        writable: access.contains(StorageAccess::STORE),
                        alignment: *stride as usize / 4,
                    });
                }
                _ => {}
            }
        }
        interface
    }
}
