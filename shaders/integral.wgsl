// Sums of softplus(latent . table[k] + bias[k]) over nodes, after tile.wgsl. A point is one time in one interval.
// Logits exist only as a block of 64 points by 64 columns.
//   `sweep`: workgroup (x, block, z) owns 64 of the block's points, sweeps its columns, and writes `total` and 128
//     channels of `d_latent`. From x = `point_tiles` on it owns 64 columns instead, sweeps the points, recomputing
//     their logits, and writes 128 channels of `d_columns`.
//   `mixture`: workgroup (x, y) owns 64 columns of 64 intervals of `out`.
// All outputs are overwritten, except `total` when `add` is set.

struct Args {
    latent: View, table: View, bias: View, columns: View, column_weights: View, dead: View, weights: View,
    total: View, d_latent: View, d_columns: View, out: View, block: u32, skip: u32, count: u32, add: u32,
    point_tiles: u32, intervals: f32, repeat: f32,
}

@group(0) @binding(2) var<storage, read> latent: array<vec4f>;
@group(0) @binding(3) var<storage, read> table: array<vec4f>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;
@group(0) @binding(5) var<storage, read> columns: array<u32>;
@group(0) @binding(6) var<storage, read> column_weights: array<f32>;
@group(0) @binding(7) var<storage, read> dead: array<u32>;
@group(0) @binding(8) var<storage, read> weights: array<f32>;
@group(0) @binding(9) var<storage, read_write> total: array<f32>;
@group(0) @binding(10) var<storage, read_write> d_latent: array<vec4f>;
@group(0) @binding(11) var<storage, read_write> d_columns: array<vec4f>;
@group(0) @binding(12) var<storage, read_write> out: array<f32>;

const QUADS = WIDTH / 4u;
// Of channels, in a gradient.
const BLOCKS = min((WIDTH + 63u) / 64u, 2u);
const OWNED_QUADS = OWNED / 4u;
const IN_QUAD = vec4u(0u, 1u, 2u, 3u);

// Where the rows that an invocation fetches begin in their buffer.
alias Starts = array<u32, FETCHED>;

// A point's interval, and its place among that one's points.
fn split_point(point: u32) -> vec2u {
    let points = args.latent.cols / WIDTH;
    return vec2u(point / points, point % points);
}

fn point_at(view: View, point: u32) -> u32 {
    let split = split_point(point);
    return quad_at(view, split.x) + split.y * QUADS;
}

// Columns past the end repeat the last, and are given no weight.
fn node_of(block: u32, column: u32) -> u32 {
    let last = min(column, args.count - 1u);
    if args.columns.rows == 0u { return last; }
    return columns[at(args.columns, block) + last];
}

fn fetch_channels(own: Invocation, from_table: bool, starts: Starts, first_channel: u32) -> Fetched {
    let quad = (first_channel + fetched_place(own, true, 0u).y) / 4u;
    var quads: Fetched;
    if quad < QUADS {
        for (var n = 0u; n < FETCHED; n++) { // unrolled
            if from_table { quads[n] = table[starts[n] + quad]; } else { quads[n] = latent[starts[n] + quad]; }
        }
    }
    return quads;
}

// The invocation's logits, with their biases. Every invocation must call it.
fn logits(own: Invocation, points: Starts, block: u32, first_column: u32) -> Owned {
    var nodes: Starts;
    for (var n = 0u; n < FETCHED; n++) { // unrolled
        nodes[n] = quad_at(args.table, node_of(block, first_column + fetched_place(own, true, n).x));
    }
    var blocks = Blocks();
    var left = fetch_channels(own, false, points, 0u);
    var right = fetch_channels(own, true, nodes, 0u);
    for (var next = DEPTH; next < WIDTH + DEPTH; next += DEPTH) {
        workgroupBarrier();
        stage(own, 0u, true, left, 1.0);
        stage(own, 1u, true, right, 1.0);
        workgroupBarrier();
        left = fetch_channels(own, false, points, next);
        right = fetch_channels(own, true, nodes, next);
        add_products(own, &blocks, 1u, WIDTH + DEPTH - next, vec2(true, true));
    }
    var biases = ZERO;
    for (var n = 0u; n < 4u; n++) { // unrolled
        biases[n] = bias[at(args.bias, node_of(block, first_column + first_owned(own).y + n))];
    }
    var quads = owned_quads(own, &blocks, false);
    for (var n = 0u; n < OWNED; n++) { // unrolled
        quads[n] += biases;
    }
    return quads;
}

// A block's first point, and the one after its last.
fn points_of(block: u32) -> vec2u {
    let intervals = max(vec2u(block, block + 1u) * args.block, vec2u(args.skip)) - args.skip;
    return min(intervals, vec2u(args.latent.rows)) * (args.latent.cols / WIDTH);
}

// For each of the invocation's points: the sum of its weighted intensities, and their gradients.
struct Tile { totals: array<f32, OWNED>, gradient: Owned }

// `first` is the tile's first point and column, and `end` the point after the block's last.
fn tile_at(own: Invocation, first: vec2u, end: u32) -> Tile {
    var points: Starts;
    for (var n = 0u; n < FETCHED; n++) { // unrolled
        points[n] = point_at(args.latent, min(first.x + fetched_place(own, true, n).x, end - 1u));
    }
    let quads = logits(own, points, own.group.y, first.y);

    let owned = first + first_owned(own);
    var scales = vec4f(owned.y + IN_QUAD < vec4u(args.count));
    if args.column_weights.rows > 0u {
        for (var n = 0u; n < 4u; n++) { // unrolled
            scales[n] *= column_weights[at(args.column_weights, own.group.y) + min(owned.y + n, args.count - 1u)];
        }
    }
    var tile: Tile;
    for (var n = 0u; n < OWNED; n++) { // unrolled
        let point = split_point(min(owned.x + n, end - 1u));
        var live = select(ZERO, scales, owned.x + n < end);
        if args.dead.rows > 0u {
            let bits = dead[at(args.dead, point.x) + min(owned.y / 32u, args.dead.cols - 1u)];
            let fired = (vec4u(bits) >> (owned.y % 32u + IN_QUAD)) & vec4u(1u);
            live *= select(ONE, vec4f(args.repeat), fired != vec4u(0u));
        }
        let soft = softplus(quads[n]);
        tile.totals[n] = dot(soft.value, live);
        if GRADIENT != 0u { tile.gradient[n] = soft.slope * live * weights[at(args.weights, point.x) + point.y]; }
    }
    return tile;
}

// 64 channels of DEPTH swept rows from `first`. Rows past `end` repeat the last, and meet a gradient of zero.
fn fetch_swept(own: Invocation, owns_points: bool, first: u32, end: u32, block: u32) -> Fetched {
    var quads: Fetched;
    for (var n = 0u; n < FETCHED; n++) { // unrolled
        let place = fetched_place(own, false, n);
        let quad = min(32u * own.group.z + 16u * block + place.x / 4u, QUADS - 1u);
        if owns_points {
            quads[n] = table[quad_at(args.table, node_of(own.group.y, first + place.y)) + quad];
        } else {
            quads[n] = latent[point_at(args.latent, min(first + place.y, end - 1u)) + quad];
        }
    }
    return quads;
}

// Adds a tile's gradient times the vectors of its swept rows, which begin at `first`.
fn add_gradient(
    own: Invocation, blocks: ptr<function, Blocks>, owns_points: bool, gradient: Owned, first: u32, end: u32,
) {
    // The invocation's first place in the panel, where the depth runs over the swept rows.
    let corner = select(first_owned(own).yx, first_owned(own), owns_points);
    for (var done = 0u; done < min(64u, end - first); done += DEPTH) {
        let right = fetch_swept(own, owns_points, first + done, end, 0u);
        let further = fetch_swept(own, owns_points, first + done, end, 1u);
        workgroupBarrier();
        if corner.y - done < DEPTH {
            for (var four = 0u; four < OWNED_QUADS; four++) { // unrolled
                let n = 4u * four;
                var square = mat4x4f(gradient[n], gradient[n + 1u], gradient[n + 2u], gradient[n + 3u]);
                if !owns_points { square = transpose(square); }
                let place = corner - vec2u(0u, done) + select(vec2u(0u, n), vec2u(n, 0u), owns_points);
                for (var row = 0u; row < 4u; row++) { // unrolled
                    put(0u, true, place + vec2u(row, 0u), square[row] * gradient_scale());
                }
            }
        }
        stage(own, 1u, false, right, 1.0);
        if BLOCKS > 1u { stage(own, 2u, false, further, 1.0); }
        workgroupBarrier();
        add_products(own, blocks, BLOCKS, end - first - done, vec2(true, false));
    }
}

// `owned` has the first of the workgroup's points or columns, and their end.
fn store_gradient(own: Invocation, blocks: ptr<function, Blocks>, owns_points: bool, owned: vec2u) {
    for (var block = 0u; block < BLOCKS; block++) {
        let quads = owned_quads(own, blocks, block == 1u);
        let quad = 32u * own.group.z + 16u * block + first_owned(own).y / 4u;
        for (var n = 0u; n < OWNED; n++) { // unrolled
            let row = owned.x + first_owned(own).x + n;
            let value = quads[n] / gradient_scale();
            if row < owned.y && quad < QUADS {
                if owns_points {
                    d_latent[point_at(args.d_latent, row) + quad] = value;
                } else {
                    d_columns[quad_at(args.d_columns, own.group.y * args.count + row) + quad] = value;
                }
            }
        }
    }
}

// The first invocations of each run of sixteen write one of its points each.
fn store_totals(own: Invocation, totals: array<vec4f, OWNED_QUADS>, owned: vec2u) {
    let lane = own.thread % 16u;
    var sum = 0.0;
    for (var n = 0u; n < OWNED_QUADS; n++) { // unrolled
        sum += sum4(select(ZERO, sum_lanes(own, totals[n], 16u), 4u * n + IN_QUAD == vec4u(lane)));
    }
    let point = owned.x + first_owned(own).x + lane;
    if own.group.z == 0u && lane < OWNED && point < owned.y {
        let index = at(args.total, split_point(point).x) + split_point(point).y;
        total[index] = sum + select(0.0, total[index], args.add != 0u);
    }
}

// The first four runs of sixteen write one column of each quad.
fn store_bias_gradient(own: Invocation, d_bias: vec4f, owned: vec2u) {
    let run = own.thread / 16u;
    let sum = sum4(select(ZERO, sum_runs(own, d_bias, 16u), IN_QUAD == vec4u(run)));
    let column = owned.x + first_owned(own).y + run;
    if own.group.z == 0u && run < 4u && column < owned.y {
        d_columns[quad_at(args.d_columns, own.group.y * args.count + column) + QUADS] = vec4f(sum, 0.0, 0.0, 0.0);
    }
}

@compute @workgroup_size(THREADS)
fn sweep(own: Invocation) {
    let points = points_of(own.group.y);
    let owns_points = GRADIENT == 0u || own.group.x < args.point_tiles;
    let own_columns = vec2u(64u * (own.group.x - args.point_tiles), args.count);
    let owned = select(own_columns, points + vec2u(64u * own.group.x, 0u), owns_points);
    let swept = select(points, vec2u(0u, args.count), owns_points);
    var totals: array<vec4f, OWNED_QUADS>;
    var d_bias = ZERO;
    var blocks = Blocks();
    for (var first = swept.x; first < select(0u, swept.y, owned.x < owned.y); first += 64u) {
        let tile = tile_at(own, select(vec2u(first, owned.x), vec2u(owned.x, first), owns_points), points.y);
        for (var n = 0u; n < OWNED; n++) { // unrolled
            totals[n / 4u][n % 4u] += tile.totals[n];
            d_bias += tile.gradient[n];
        }
        if GRADIENT != 0u { add_gradient(own, &blocks, owns_points, tile.gradient, first, swept.y); }
    }
    if GRADIENT != 0u { store_gradient(own, &blocks, owns_points, owned); }
    if owns_points { store_totals(own, totals, owned); } else { store_bias_gradient(own, d_bias, owned); }
    report_overflow();
    check_loops();
}

@compute @workgroup_size(THREADS)
fn mixture(own: Invocation) {
    let last = args.latent.rows - 1u;
    let first = 64u * own.group.yx + first_owned(own);
    var sums: Owned;
    for (var point = 0u; point < args.weights.cols; point++) {
        var points: Starts;
        for (var n = 0u; n < FETCHED; n++) { // unrolled
            let interval = min(64u * own.group.y + fetched_place(own, true, n).x, last);
            points[n] = quad_at(args.latent, interval) + point * QUADS;
        }
        let quads = logits(own, points, 0u, 64u * own.group.x);
        for (var n = 0u; n < OWNED; n++) { // unrolled
            sums[n] += softplus(quads[n]).value * weights[at(args.weights, min(first.x + n, last)) + point];
        }
    }
    for (var n = 0u; n < OWNED; n++) { // unrolled
        for (var column = 0u; column < 4u; column++) { // unrolled
            if first.x + n <= last && first.y + column < args.count {
                out[at(args.out, first.x + n) + first.y + column] = sums[n][column];
            }
        }
    }
    check_loops();
}
