//! Shader sources, their variants, and what each entry point needs, read from the WGSL itself.

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, StorageAccess, TypeInner};

/// One entry point of one file, with its constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub file: &'static str,
    pub entry: &'static str,
    pub constants: Vec<(&'static str, usize)>,
}

/// A storage buffer that an entry point uses.
pub struct Binding {
    pub name: String,
    pub index: u32,
    pub writable: bool,
    /// Scalars in one element: matrices must start and step on a multiple of it.
    pub alignment: usize,
}

/// A member of the shader's `Args`.
pub struct Member {
    pub name: String,
    pub word: usize,
    pub is_view: bool,
}

pub struct Interface {
    pub bindings: Vec<Binding>,
    pub members: Vec<Member>,
    pub words: usize,
}

macro_rules! sources {
    ($($name:literal $(after $shared:literal)?,)*) => {
        const SOURCES: &[(&str, &str)] = &[$((
            $name,
            concat!(
                include_str!("../../shaders/prelude.wgsl"),
                $(include_str!(concat!("../../shaders/", $shared, ".wgsl")),)?
                include_str!(concat!("../../shaders/", $name, ".wgsl"))
            ),
        ),)*];
    };
}

sources! {
    "adam", "event", "excite", "gather", "integral", "latent", "lstm" after "recurrence", "map", "matmul", "nhp" after "recurrence", "nhp_hidden", "softmax", "probe",
    "propagate" after "recurrence", "scatter", "sum_rows", "transpose",
}

impl Variant {
    pub fn new(file: &'static str, entry: &'static str) -> Self {
        Self { file, entry, constants: Vec::new() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<usize>) -> Self {
        self.constants.push((name, value.into()));
        self
    }

    pub fn source(&self) -> String {
        let body = SOURCES.iter().find(|source| source.0 == self.file).expect("a listed shader").1;
        self.constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect::<String>() + body
    }

    /// Panics on a faulty shader: they ship inside the binary, and the tests parse every variant.
    pub fn parse(&self) -> (Module, ModuleInfo) {
        let source = self.source();
        let module = naga::front::wgsl::parse_str(&source).unwrap_or_else(|e| panic!("{}", e.emit_to_string(&source)));
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
        (module, info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source))))
    }

    pub fn interface(&self) -> Interface {
        let (module, info) = self.parse();
        let entry = module.entry_points.iter().position(|entry| entry.name == self.entry).expect("an entry point");
        let mut interface = Interface { bindings: Vec::new(), members: Vec::new(), words: 0 };
        for (handle, global) in module.global_variables.iter() {
            match (global.space, &module.types[global.ty].inner, &global.binding) {
                (AddressSpace::Uniform, TypeInner::Struct { members, span }, _) => {
                    interface.words = *span as usize / 4;
                    interface.members.extend(members.iter().map(|member| Member {
                        name: member.name.clone().unwrap_or_default(),
                        word: member.offset as usize / 4,
                        is_view: matches!(module.types[member.ty].inner, TypeInner::Struct { .. }),
                    }));
                }
                (AddressSpace::Storage { access }, TypeInner::Array { stride, .. }, Some(binding))
                    if !info.get_entry_point(entry)[handle].is_empty() =>
                {
                    interface.bindings.push(Binding {
                        name: global.name.clone().unwrap_or_default(),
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
