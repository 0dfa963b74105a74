// How invocations pass values without a barrier, where they can. `no_subgroups.wgsl` is the other side.
// Neighbouring invocations are taken to share a subgroup, which the check of each adapter confirms.

// naga's HLSL cannot take the width from a struct, so the engine gives an entry point these as separate built-ins.
struct Invocation { group: vec3u, thread: u32, width: u32 }

fn subgroup_width(own: Invocation) -> u32 { return own.width; }

// The value of the invocation whose index differs in the bit `reach`.
fn partner_value(value: vec4f, reach: u32) -> vec4f { return subgroupShuffleXor(value, reach); }
