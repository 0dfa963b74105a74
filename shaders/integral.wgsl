// Sums of softplus(latent . table[k] + bias[k]) over nodes. Logits exist only as a 64 x 64 tile in registers: an
// invocation (x, y) holds points y + 16 a against columns x + 16 b. A point is one time in one interval.
//   `sweep_points`: workgroup (tile, block, z) owns 64 points. It writes `total`, and 128 channels of `d_latent`.
//   `sweep_columns`: it owns 64 of the block's columns, recomputes their logits, and writes 128 channels of `d_columns`.
//   `mixture`: workgroup (x, y) owns 64 columns of 64 intervals of `out`.
// All outputs are overwritten, except `total` when `add` is set.

struct Args {
    latent: View, table: View, bias: View, columns: View, column_weights: View, dead: View, weights: View,
    total: View, d_latent: View, d_columns: View, out: View, block: u32, skip: u32, count: u32, add: u32,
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
const STEPS = vec4u(0u, 16u, 32u, 48u);

// Eight quads of 64 points and 64 columns; then the tile's gradient; then the sums.
var<workgroup> pool: array<vec4f, 1024>;

fn points_per_interval() -> u32 { return args.latent.cols / WIDTH; }

fn point_at(view: View, point: u32) -> u32 {
    return quad_at(view, point / points_per_interval()) + point % points_per_interval() * QUADS;
}

// Columns past the end repeat the last, and are given no weight.
fn node_of(block: u32, column: u32) -> u32 {
    let last = min(column, args.count - 1u);
    if args.columns.rows == 0u { return last; }
    return columns[at(args.columns, block) + last];
}

// The exclusive-or spreads writes over the memory banks.
fn slot(side: u32, quad: u32, row: u32) -> u32 { return side * 512u + quad * 64u + (row ^ quad); }

fn four_rows(side: u32, quad: u32, first: u32) -> mat4x4f {
    let index = slot(side, quad, first);
    return mat4x4f(pool[index], pool[index + 16u], pool[index + 32u], pool[index + 48u]);
}

// The tile, with biases. The invocation fetches rows thread / 8 and 32 after it, which start at `points` in `latent`.
// Every invocation must call it.
fn logits(thread: u32, points: vec2u, block: u32, first_column: u32) -> mat4x4f {
    let row = thread / 8u;
    let lane = thread % 8u;
    let nodes = vec2u(
        quad_at(args.table, node_of(block, first_column + row)),
        quad_at(args.table, node_of(block, first_column + row + 32u)),
    );
    var biases = ZERO;
    for (var b = 0u; b < 4u; b++) { biases[b] = bias[at(args.bias, node_of(block, first_column + thread % 16u + 16u * b))]; }
    var tile = mat4x4f();
    for (var start = 0u; start < QUADS; start += 8u) {
        let quad = min(start + lane, QUADS - 1u);
        let present = f32(start + lane < QUADS);
        pool[slot(0u, lane, row)] = latent[points.x + quad];
        pool[slot(0u, lane, row + 32u)] = latent[points.y + quad];
        pool[slot(1u, lane, row)] = table[nodes.x + quad] * present;
        pool[slot(1u, lane, row + 32u)] = table[nodes.y + quad] * present;
        workgroupBarrier();
        for (var k = 0u; k < min(QUADS, 8u); k++) {
            let left = four_rows(0u, k, thread / 16u);
            let right = transpose(four_rows(1u, k, thread % 16u));
            tile = mat4x4f(
                add_product(tile[0], right, left[0]),
                add_product(tile[1], right, left[1]),
                add_product(tile[2], right, left[2]),
                add_product(tile[3], right, left[3]),
            );
        }
        workgroupBarrier();
    }
    return tile + mat4x4f(biases, biases, biases, biases);
}

// A block's first point, and the one after its last.
fn points_of(block: u32) -> vec2u {
    let intervals = max(vec2u(block, block + 1u) * args.block, vec2u(args.skip)) - args.skip;
    return min(intervals, vec2u(args.latent.rows)) * points_per_interval();
}

// For each of the invocation's points: the weighted intensities' sum, and their gradients.
struct Tile { totals: vec4f, gradient: mat4x4f }

fn tile_at(thread: u32, block: u32, first_point: u32, first_column: u32) -> Tile {
    let last = points_of(block).y - 1u;
    let fetched = min(first_point + thread / 8u + vec2u(0u, 32u), vec2u(last));
    var tile = logits(thread, vec2u(point_at(args.latent, fetched.x), point_at(args.latent, fetched.y)), block, first_column);

    let x = thread % 16u;
    var scales = vec4f(first_column + x + STEPS < vec4u(args.count));
    if args.column_weights.rows > 0u {
        for (var b = 0u; b < 4u; b++) {
            scales[b] *= column_weights[at(args.column_weights, block) + min(first_column + x + 16u * b, args.count - 1u)];
        }
    }
    var totals = ZERO;
    for (var a = 0u; a < 4u; a++) {
        let wanted = first_point + thread / 16u + 16u * a;
        let interval = min(wanted, last) / points_per_interval();
        var live = select(ZERO, scales, wanted <= last);
        if args.dead.rows > 0u {
            let row = at(args.dead, interval);
            let low = dead[row + first_column / 32u];
            let high = dead[row + min(first_column / 32u + 1u, args.dead.cols - 1u)];
            live *= vec4f((~vec4u(low, low, high, high) >> (x + STEPS % 32u)) & vec4u(1u));
        }
        let soft = softplus(tile[a]);
        totals[a] = dot(soft.value, live);
        if GRADIENT != 0u {
            tile[a] = soft.slope * live * weights[at(args.weights, interval) + min(wanted, last) % points_per_interval()];
        }
    }
    return Tile(totals, tile);
}

// The tile's gradient is kept as 64 rows of the swept side, each with 16 quads of the owned side.
fn gradient_slot(swept: u32, owned: u32) -> u32 { return swept * 16u + (owned ^ (swept % 16u)); }

fn share_gradient(swept: u32, owned: u32, gradient: mat4x4f) {
    let index = gradient_slot(swept, owned);
    pool[index] = gradient[0];
    pool[index + 256u] = gradient[1];
    pool[index + 512u] = gradient[2];
    pool[index + 768u] = gradient[3];
    workgroupBarrier();
}

// The sum over `swept` for the owned quad `thread / 16`. Every invocation must call it.
fn sum_over_swept(thread: u32, swept: u32, owned: u32, value: vec4f) -> vec4f {
    pool[gradient_slot(swept, owned)] = value;
    workgroupBarrier();
    var sum = ZERO;
    for (var other = 0u; other < 16u; other++) { sum += pool[gradient_slot(other, thread / 16u)]; }
    return sum;
}

@compute @workgroup_size(THREADS)
fn sweep_points(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let x = thread % 16u;
    let y = thread / 16u;
    let range = points_of(group.y);
    let first_point = range.x + 64u * group.x;
    let quads = 32u * group.z + vec2u(x, x + 16u);
    let fetched = min(quads, vec2u(QUADS - 1u));
    let count = select(0u, args.count, first_point < range.y);
    var totals = ZERO;
    var low = mat4x4f();
    var high = mat4x4f();
    for (var first_column = 0u; first_column < count; first_column += 64u) {
        let tile = tile_at(thread, group.y, first_point, first_column);
        totals += tile.totals;
        if GRADIENT != 0u {
            share_gradient(x, y, transpose(tile.gradient));
            for (var column = 0u; column < min(64u, count - first_column); column++) {
                let gradient = pool[gradient_slot(column, y)];
                let row = quad_at(args.table, node_of(group.y, first_column + column));
                low = add_outer(low, gradient, table[row + fetched.x]);
                if QUADS > 16u { high = add_outer(high, gradient, table[row + fetched.y]); }
            }
            workgroupBarrier();
        }
    }
    totals = sum_over_swept(thread, x, y, totals);
    for (var a = 0u; a < 4u; a++) {
        let point = first_point + y + 16u * a;
        if point >= range.y { continue; }
        if x == 0u && group.z == 0u {
            let index = at(args.total, point / points_per_interval()) + point % points_per_interval();
            total[index] = totals[a] + select(0.0, total[index], args.add != 0u);
        }
        if GRADIENT != 0u && quads.x < QUADS { d_latent[point_at(args.d_latent, point) + quads.x] = low[a]; }
        if GRADIENT != 0u && quads.y < QUADS { d_latent[point_at(args.d_latent, point) + quads.y] = high[a]; }
    }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn sweep_columns(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let x = thread % 16u;
    let y = thread / 16u;
    let range = points_of(group.y);
    let quads = 32u * group.z + vec2u(x, x + 16u);
    let fetched = min(quads, vec2u(QUADS - 1u));
    var d_bias = ZERO;
    var low = mat4x4f();
    var high = mat4x4f();
    for (var first_point = range.x; first_point < range.y; first_point += 64u) {
        let tile = tile_at(thread, group.y, first_point, 64u * group.x).gradient;
        d_bias += (tile[0] + tile[1]) + (tile[2] + tile[3]);
        share_gradient(y, x, tile);
        // Steps through the points without a division for each.
        var row = point_at(args.latent, first_point);
        var left = points_per_interval() - first_point % points_per_interval();
        for (var point = 0u; point < min(64u, range.y - first_point); point++) {
            let gradient = pool[gradient_slot(point, y)];
            low = add_outer(low, gradient, latent[row + fetched.x]);
            if QUADS > 16u { high = add_outer(high, gradient, latent[row + fetched.y]); }
            row += QUADS + select(0u, (args.latent.stride - args.latent.cols) / 4u, left == 1u);
            left = select(left - 1u, points_per_interval(), left == 1u);
        }
        workgroupBarrier();
    }
    d_bias = sum_over_swept(thread, y, x, d_bias);
    for (var b = 0u; b < 4u; b++) {
        let column = 64u * group.x + y + 16u * b;
        if column >= args.count { continue; }
        let row = quad_at(args.d_columns, group.y * args.count + column);
        if quads.x < QUADS { d_columns[row + quads.x] = low[b]; }
        if quads.y < QUADS { d_columns[row + quads.y] = high[b]; }
        if x == 0u && group.z == 0u { d_columns[row + QUADS] = vec4f(d_bias[b], 0.0, 0.0, 0.0); }
    }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn mixture(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let last = args.latent.rows - 1u;
    let fetched = min(64u * group.y + thread / 8u + vec2u(0u, 32u), vec2u(last));
    let rows = vec2u(quad_at(args.latent, fetched.x), quad_at(args.latent, fetched.y));
    let intervals = 64u * group.y + thread / 16u + STEPS;
    var sums = mat4x4f();
    for (var point = 0u; point < args.weights.cols; point++) {
        var tile = logits(thread, rows + point * QUADS, 0u, 64u * group.x);
        for (var a = 0u; a < 4u; a++) {
            sums[a] += softplus(tile[a]).value * weights[at(args.weights, min(intervals[a], last)) + point];
        }
    }
    for (var a = 0u; a < 4u; a++) {
        for (var b = 0u; b < 4u; b++) {
            let column = 64u * group.x + thread % 16u + 16u * b;
            if intervals[a] <= last && column < args.count { out[at(args.out, intervals[a]) + column] = sums[a][b]; }
        }
    }
    check_loops();
}
