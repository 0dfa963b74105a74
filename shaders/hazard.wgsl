// The likelihood of a gap under exp(level + growth^2 gap), and its gradients. One invocation overwrites one row.

struct Args {
    level: View, growth: View, gaps: View, targets: View, out: View, weight: f32,
}

@group(0) @binding(2) var<storage, read> level: array<f32>;
@group(0) @binding(3) var<storage, read> growth: array<f32>;
@group(0) @binding(4) var<storage, read> gaps: array<f32>;
@group(0) @binding(5) var<storage, read> targets: array<u32>;
@group(0) @binding(6) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(THREADS)
fn hazard(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let i = flat_group(group) * THREADS + thread;
    if i >= args.out.rows { return; }
    let root = growth[args.growth.offset];
    let gap = gaps[at(args.gaps, i)];
    let fired = f32(targets[at(args.targets, i)] != NONE);
    let start = min(level[at(args.level, i)], 20.0);
    let rise = min(root * root * gap, 20.0);
    // The mean of exp over the rise, and that mean's slope.
    let mean = select(exp(rise) * spent(rise) / rise, 1.0, rise < 1e-8);
    let series = 0.5 + rise * (1.0 / 3.0 + rise * (1.0 / 8.0 + rise * (1.0 / 30.0 + rise / 144.0)));
    let slope = select((exp(rise) - mean) / rise, series, rise < 0.125);
    let flat = exp(start) * gap;
    let gradients = args.weight * vec2f(flat * mean - fired, 2.0 * root * gap * (flat * slope - fired));
    out[quad_at(args.out, i)] = vec4f(gradients.x, 0.0, gradients.y, flat * mean - fired * (start + rise));
}
