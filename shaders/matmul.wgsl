// out = activation(a * b + bias (+ out)), after tile.wgsl. Workgroup (x, y) owns 64 rows of 64 BLOCKS columns.
// A_ALONG and B_ALONG say how each operand lies. `gradient` is 1 if a is one, and 2 if b is.
//
// Without A_ALONG this is a weight gradient. Workgroup layer z takes `slice` of the depth, and writes its own
// `layer_rows` rows of `out`: the product, then the sums of a's columns. `sums.wgsl` adds the layers up.

struct Args {
    a: View, b: View, bias: View, out: View, activated: View, height: u32, depth: u32, slice: u32, layer_rows: u32,
    add: u32, activation: u32, gradient: u32, intervals: f32,
}

@group(0) @binding(2) var<storage, read> a: array<vec4f>;
@group(0) @binding(3) var<storage, read> b: array<vec4f>;
@group(0) @binding(4) var<storage, read> bias: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> activated: array<vec4f>;

const TANH = 1u;
const SILU_RESIDUAL = 2u;
const PAIR_EXP = 3u;

// Where in its buffer the invocation's part of a panel lies at depth 0, and at the last depth.
struct Track { first: array<u32, FETCHED>, last: array<u32, FETCHED> }

// For the rows of a, or the columns of b, from `outer`. Those past the end repeat the last.
fn track_of(own: Invocation, of_b: bool, outer: u32, end: u32) -> Track {
    let along = select(A_ALONG, B_ALONG, of_b) != 0u;
    var view = args.a;
    if of_b { view = args.b; }
    let count = select(args.height, args.out.cols, of_b);
    var track: Track;
    for (var n = 0u; n < FETCHED; n++) { // unrolled
        let place = fetched_place(own, along, n);
        if along {
            let row = quad_at(view, min(outer + place.x, count - 1u));
            track.first[n] = row + place.y / 4u;
            track.last[n] = row + end / 4u - 1u;
        } else {
            let quad = min(outer + place.x, count - 4u) / 4u;
            track.first[n] = quad_at(view, place.y) + quad;
            track.last[n] = quad_at(view, end - 1u) + quad;
        }
    }
    return track;
}

// Depths past the end repeat the last too, and the caller gives them no weight.
fn fetch(from_b: bool, track: Track, depth: u32) -> Fetched {
    let along = select(A_ALONG, B_ALONG, from_b) != 0u;
    let offset = depth / 4u * select(select(args.a.stride, args.b.stride, from_b), 1u, along);
    var quads: Fetched;
    for (var n = 0u; n < FETCHED; n++) { // unrolled
        let index = min(track.first[n] + offset, track.last[n]);
        if from_b { quads[n] = b[index]; } else { quads[n] = a[index]; }
    }
    return quads;
}

fn store(layer: u32, row: u32, column: u32, product: vec4f) {
    if row >= args.height || column >= args.out.cols { return; }
    let index = (at(args.out, layer * args.layer_rows + row) + column) / 4u;
    var value = product;
    if A_ALONG != 0u && args.add != 0u { value += out[index]; }
    // Only a layer's forward product has these, and leaving them out of the others saves time in compiling.
    if B_ALONG != 0u {
        if column < args.bias.cols { value += bias[(args.bias.offset + column) / 4u]; }
        let from_last = (args.out.cols - 1u - column) / args.depth;
        if args.activation == TANH {
            value = safe_tanh(value);
        } else if args.activation == SILU_RESIDUAL {
            let input = a[(at(args.a, row) + column) / 4u];
            activated[(at(args.activated, row) + column) / 4u] = input + value * sigmoid(value);
        } else if args.activation == PAIR_EXP && from_last < 4u {
            value = exp(clamp(select(-1.0, 2.0, from_last % 2u == 1u) * value, vec4f(-43.0), vec4f(43.0)));
        }
    }
    out[index] = value;
}

@compute @workgroup_size(THREADS)
fn multiply(own: Invocation) {
    let row = 64u * own.group.x;
    let column = 64u * BLOCKS * own.group.y;
    let start = own.group.z * args.slice;
    let end = min(args.depth, start + args.slice);
    let scales = select(vec2f(1.0), vec2f(gradient_scale()), vec2u(args.gradient) == vec2u(1u, 2u));
    let tracks = array(
        track_of(own, false, row, end), track_of(own, true, column, end), track_of(own, true, column + 64u, end),
    );

    var blocks = Blocks();
    var column_sums = ZERO;
    var left = fetch(false, tracks[0], start);
    var right = fetch(true, tracks[1], start);
    var further: Fetched;
    if BLOCKS > 1u { further = fetch(true, tracks[2], start); }
    for (var depth = start; depth < end; depth += DEPTH) {
        for (var n = 0u; n < FETCHED; n++) { // unrolled
            left[n] *= f32(fetched_place(own, A_ALONG != 0u, n).y < end - depth);
        }
        workgroupBarrier();
        stage(own, 0u, A_ALONG != 0u, left, scales.x);
        stage(own, 1u, B_ALONG != 0u, right, scales.y);
        if BLOCKS > 1u { stage(own, 2u, B_ALONG != 0u, further, scales.y); }
        for (var n = 0u; n < FETCHED; n++) { // unrolled
            column_sums += left[n];
        }
        workgroupBarrier();
        // The next panels are on their way while these are multiplied.
        left = fetch(false, tracks[0], depth + DEPTH);
        right = fetch(true, tracks[1], depth + DEPTH);
        if BLOCKS > 1u { further = fetch(true, tracks[2], depth + DEPTH); }
        add_products(own, &blocks, BLOCKS, end - depth, vec2(A_ALONG != 0u, B_ALONG != 0u));
    }

    let first = vec2u(row, column) + first_owned(own);
    let unscale = 1.0 / (scales.x * scales.y);
    for (var block = 0u; block < BLOCKS; block++) {
        let quads = owned_quads(own, &blocks, block == 1u);
        for (var n = 0u; n < OWNED; n++) { // unrolled
            store(own.group.z, first.x + n, first.y + 64u * block, quads[n] * unscale);
        }
    }
    if A_ALONG == 0u {
        column_sums = sum_runs(own, column_sums, 16u);
        if own.group.y == 0u && own.thread < 16u && row + 4u * own.thread < args.height {
            out[quad_at(args.out, own.group.z * args.layer_rows + args.height) + row / 4u + own.thread] = column_sums;
        }
    }
    report_overflow();
    check_loops();
}
