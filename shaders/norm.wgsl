// The squared norm of a step's gradient. Each workgroup of `sum_squares` overwrites one number of `partial`, of which
// there are at most THREADS. The one workgroup of `finish` overwrites `squared_norm`, adds to `total`, and moves
// `scaling` on as `Scaling::next` does.

struct Args {
    dense: View, rows: View, partial: View, scaling: View, squared_norm: View, total: View,
}

@group(0) @binding(2) var<storage, read> dense: array<vec4f>;
@group(0) @binding(3) var<storage, read> rows: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> partial: array<f32>;
@group(0) @binding(5) var<storage, read_write> scaling: array<vec4f>;
// Drivers may assume that floats are finite, so these two are written as bits.
@group(0) @binding(6) var<storage, read_write> squared_norm: array<u32>;
@group(0) @binding(7) var<storage, read_write> total: array<u32>;

const POOL = THREADS;
const INFINITY = 0x7f800000u;
const MOST_SCALE = 256.0;
const LEAST_SCALE = 1.0 / 16777216.0;
const STEADY_STEPS = 200.0;

@compute @workgroup_size(THREADS)
fn sum_squares(own: Invocation) {
    let first = own.group.x * THREADS + own.thread;
    let step = args.partial.cols * THREADS;
    var sums = ZERO;
    for (var quad = first; quad < args.dense.rows * args.dense.cols / 4u; quad += step) {
        let value = dense[args.dense.offset / 4u + quad];
        sums += value * value;
    }
    for (var quad = first; quad < args.rows.rows * args.rows.cols / 4u; quad += step) {
        let value = rows[args.rows.offset / 4u + quad];
        sums += value * value;
    }
    let sum = sum4(sum_lanes(own, sums, THREADS));
    if own.thread == 0u { partial[args.partial.offset + own.group.x] = sum; }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn finish(own: Invocation) {
    var part = 0.0;
    if own.thread < args.partial.cols { part = partial[args.partial.offset + own.thread]; }
    let squares = sum_lanes(own, vec4f(part), THREADS).x;
    if own.thread > 0u { return; }

    let before = scaling[args.scaling.offset / 4u];
    var after = before + vec4f(0.0, 0.0, 1.0, 0.0);
    if before.y != 0.0 {
        after = vec4f(max(before.x / 4.0, LEAST_SCALE), 0.0, 0.0, before.w + 1.0);
        squared_norm[args.squared_norm.offset] = INFINITY;
        if before.x <= LEAST_SCALE { total[args.total.offset] = INFINITY; }
    } else {
        if after.z == STEADY_STEPS { after = vec4f(min(2.0 * before.x, MOST_SCALE), 0.0, 0.0, before.w); }
        squared_norm[args.squared_norm.offset] = bitcast<u32>(squares);
        total[args.total.offset] = bitcast<u32>(bitcast<f32>(total[args.total.offset]) + squares);
    }
    scaling[args.scaling.offset / 4u] = after;
}
