// out (+)= a * b + bias, either side transposed. A workgroup owns a SIDE x SIDE tile, and an invocation 4 x 4 of it,
// or 8 x 8 when SIDE is 128. Each output is one chain of multiply-adds in order of depth, so SIDE cannot change it.
//
// With TRANSPOSE_A this is a weight gradient. Workgroup layer z takes `slice` of the depth, and writes its own
// (height + extra) rows of `out`: the product, then the sums of a's columns. `finish` adds the layers up.

struct Args {
    a: View, b: View, bias: View, out: View, d_weight: View, d_bias: View, height: u32, depth: u32, slice: u32,
    layer_rows: u32, add: u32,
}

@group(0) @binding(2) var<storage, read> a: array<vec4f>;
@group(0) @binding(3) var<storage, read> b: array<vec4f>;
@group(0) @binding(4) var<storage, read> bias: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> d_weight: array<vec4f>;

const SIDE_QUADS = SIDE / 4u;
// Each invocation fetches one 4 x 4 block, of a or of b, for every DEPTH of the product.
const DEPTH = 2048u / SIDE;
const DEPTH_QUADS = DEPTH / 4u;

var<workgroup> tiles: array<vec4f, 1024>;

// The exclusive-or spreads a block's writes over the memory banks.
fn slot(side: u32, k: u32, quad: u32) -> u32 { return side * 512u + k * SIDE_QUADS + (quad ^ (k / 4u)); }

fn fetch_quad(side: u32, row: u32, column: u32, rows: u32, cols: u32) -> vec4f {
    if row >= rows || column >= cols { return ZERO; }
    if side == 0u { return a[(at(args.a, row) + column) / 4u]; }
    return b[(at(args.b, row) + column) / 4u];
}

// Four depths from `k`, each with four rows of a or four columns of b from `first`.
fn fetch(side: u32, depth_is_contiguous: bool, first: u32, k: u32, end: u32) -> mat4x4f {
    let count = select(args.height, args.out.cols, side == 1u);
    let place = select(vec4u(k, first, end, count), vec4u(first, k, count, end), depth_is_contiguous);
    let block = mat4x4f(
        fetch_quad(side, place.x, place.y, place.z, place.w),
        fetch_quad(side, place.x + 1u, place.y, place.z, place.w),
        fetch_quad(side, place.x + 2u, place.y, place.z, place.w),
        fetch_quad(side, place.x + 3u, place.y, place.z, place.w),
    );
    if depth_is_contiguous { return transpose(block); }
    return block;
}

fn store_quad(layer: u32, row: u32, column: u32, product: vec4f) {
    if row >= args.height || column >= args.out.cols { return; }
    let index = (at(args.out, layer * args.layer_rows + row) + column) / 4u;
    var value = product;
    if column < args.bias.cols { value += bias[(args.bias.offset + column) / 4u]; }
    if args.add != 0u { value += out[index]; }
    out[index] = value;
}

fn store(layer: u32, row: u32, column: u32, block: mat4x4f) {
    store_quad(layer, row, column, block[0]);
    store_quad(layer, row + 1u, column, block[1]);
    store_quad(layer, row + 2u, column, block[2]);
    store_quad(layer, row + 3u, column, block[3]);
}

@compute @workgroup_size(THREADS)
fn multiply(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let side = thread / 128u;
    let depth_is_contiguous = select(TRANSPOSE_A == 0u, TRANSPOSE_B != 0u, side == 1u);
    // Neighbouring invocations fetch neighbouring memory.
    let index = thread % 128u;
    let quad = select(index % SIDE_QUADS, index / DEPTH_QUADS, depth_is_contiguous);
    let offset = 4u * select(index / SIDE_QUADS, index % DEPTH_QUADS, depth_is_contiguous);
    let first = select(group.x, group.y, side == 1u) * SIDE + 4u * quad;
    let x = thread % 16u;
    let y = thread / 16u;
    let end = min(args.depth, (group.z + 1u) * args.slice);
    let sums_columns = TRANSPOSE_A != 0u && group.y == 0u && thread < SIDE_QUADS;

    var top_left = mat4x4f();
    var top_right = mat4x4f();
    var bottom_left = mat4x4f();
    var bottom_right = mat4x4f();
    var column_sums = ZERO;
    var block = fetch(side, depth_is_contiguous, first, group.z * args.slice + offset, end);
    for (var start = group.z * args.slice; start < end; start += DEPTH) {
        tiles[slot(side, offset, quad)] = block[0];
        tiles[slot(side, offset + 1u, quad)] = block[1];
        tiles[slot(side, offset + 2u, quad)] = block[2];
        tiles[slot(side, offset + 3u, quad)] = block[3];
        workgroupBarrier();
        // The next block is on its way while this one is multiplied.
        block = fetch(side, depth_is_contiguous, first, start + DEPTH + offset, end);
        for (var k = 0u; k < DEPTH; k++) {
            let top = tiles[slot(0u, k, y)];
            let left = tiles[slot(1u, k, x)];
            top_left = add_outer(top_left, top, left);
            if SIDE == 128u {
                let bottom = tiles[slot(0u, k, y + 16u)];
                let right = tiles[slot(1u, k, x + 16u)];
                top_right = add_outer(top_right, top, right);
                bottom_left = add_outer(bottom_left, bottom, left);
                bottom_right = add_outer(bottom_right, bottom, right);
            }
        }
        if sums_columns {
            for (var k = 0u; k < DEPTH; k++) { column_sums += tiles[slot(0u, k, thread)]; }
        }
        workgroupBarrier();
    }

    let row = group.x * SIDE + 4u * y;
    let column = group.y * SIDE + 4u * x;
    store(group.z, row, column, top_left);
    if SIDE == 128u {
        store(group.z, row, column + 64u, top_right);
        store(group.z, row + 64u, column, bottom_left);
        store(group.z, row + 64u, column + 64u, bottom_right);
    }
    if sums_columns && group.x * SIDE + 4u * thread < args.height {
        out[quad_at(args.out, group.z * args.layer_rows + args.height) + group.x * SIDE_QUADS + thread] = column_sums;
    }
    check_loops();
}

// One invocation overwrites one quad of `d_weight` or `d_bias`, which share a buffer.
@compute @workgroup_size(THREADS)
fn finish(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.out.cols);
    let bias_quad = (own.x - args.height) * (args.out.cols / 4u) + own.y;
    if own.x >= args.height && bias_quad >= args.d_bias.cols / 4u { return; }
    var sum = ZERO;
    for (var row = own.x; row < args.out.rows; row += args.layer_rows) { sum += out[quad_at(args.out, row) + own.y]; }
    if own.x < args.height {
        d_weight[quad_at(args.d_weight, own.x) + own.y] = sum;
    } else {
        d_weight[quad_at(args.d_bias, 0u) + bias_quad] = sum;
    }
}
