// Clipping and Adam. One invocation updates one quad of `values`, `mean` and `variance`.

struct Args {
    gradient: View, rows: View, squared_norm: View, values: View, mean: View, variance: View, first_row: u32,
    step_size: f32, variance_correction: f32, keep: f32, undecayed_rows: u32, undecayed_cols: u32,
}

@group(0) @binding(2) var<storage, read> gradient: array<vec4f>;
@group(0) @binding(3) var<storage, read> rows: array<u32>;
@group(0) @binding(4) var<storage, read> squared_norm: array<u32>;
@group(0) @binding(5) var<storage, read_write> values: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> mean: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> variance: array<vec4f>;

@compute @workgroup_size(THREADS)
fn adam(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.gradient.cols);
    // Drivers may assume that floats are finite, so look at the bits.
    let norm_bits = squared_norm[args.squared_norm.offset];
    if own.x >= args.gradient.rows || (norm_bits & 0x7f800000u) == 0x7f800000u { return; }
    var row = own.x;
    if args.rows.rows > 0u { row = rows[at(args.rows, own.x)]; }
    row -= args.first_row;
    if row >= args.values.rows { return; }

    let clip = min(1.0 / (sqrt(bitcast<f32>(norm_bits)) + 1e-6), 1.0);
    let g = gradient[quad_at(args.gradient, own.x) + own.y] * clip;
    let m = 0.9 * mean[quad_at(args.mean, row) + own.y] + 0.1 * g;
    let v = 0.999 * variance[quad_at(args.variance, row) + own.y] + 0.001 * g * g;
    let index = quad_at(args.values, row) + own.y;
    let decays = row >= args.undecayed_rows && 4u * own.y + args.undecayed_cols < args.values.cols;
    let keep = select(1.0, args.keep, decays);
    values[index] = values[index] * keep - args.step_size * m / (sqrt(v * args.variance_correction) + 1e-8);
    mean[quad_at(args.mean, row) + own.y] = m;
    variance[quad_at(args.variance, row) + own.y] = v;
}
