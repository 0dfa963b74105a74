// In the place of `subgroups.wgsl`: each invocation is a subgroup of its own.

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
}

fn subgroup_width(own: Invocation) -> u32 { return 1u; }

fn partner_value(value: vec4f, reach: u32) -> vec4f { return value; }
