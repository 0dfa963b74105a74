// tile.wgsl on matrix units: panels in f16, sums in f32. Each of the first four subgroups sums a 32 x 32 quarter of a
// block, in cooperative matrices of side UNIT. `Left`, `Right` and `Sums` name their types.

// As `Scaling::row`.
@group(0) @binding(30) var<storage, read_write> scaling: array<f32>;

const DEPTH = 32u;
const POOL = THREADS;
const UNITS = 32u / UNIT;
// Strides are multiples of 16 bytes, as the loads require, and padded to spread rows over the memory banks.
const ALONG_STRIDE = DEPTH + 8u;
const ACROSS_STRIDE = 72u;
const SUMS_STRIDE = 68u;
const PANEL = 64u * ALONG_STRIDE;
const LARGEST_F16 = 65504.0;

var<workgroup> panels: array<f16, 3u * PANEL>;
// A cooperative matrix does not say which invocation has what, so sums come out through here, half a block at a time.
var<workgroup> half_block: array<f32, 32u * SUMS_STRIDE>;
var<private> largest_put: f32;

alias Block = array<Sums, UNITS * UNITS>;
struct Blocks { first: Block, second: Block }

fn panel_index(panel: u32, along: bool, place: vec2u) -> u32 {
    return panel * PANEL + select(place.y * ACROSS_STRIDE + place.x, place.x * ALONG_STRIDE + place.y, along);
}

fn put(panel: u32, along: bool, place: vec2u, quad: vec4f) {
    let index = panel_index(panel, along, place);
    largest_put = max(largest_put, max4(abs(quad)));
    for (var n = 0u; n < 4u; n++) { // unrolled
        panels[index + n] = f16(quad[n]);
    }
}

fn left_unit(along: bool, place: vec2u) -> Left {
    let index = panel_index(0u, along, place);
    if along { return coopLoadT<Left>(&panels[index], ALONG_STRIDE); }
    return coopLoad<Left>(&panels[index], ACROSS_STRIDE);
}

fn right_unit(panel: u32, along: bool, place: vec2u) -> Right {
    let index = panel_index(panel, along, place);
    if along { return coopLoad<Right>(&panels[index], ALONG_STRIDE); }
    return coopLoadT<Right>(&panels[index], ACROSS_STRIDE);
}

// The row and column where the subgroup's quarter begins. Any other subgroup's row is past the block.
fn quarter(own: Invocation) -> vec2u {
    let subgroup = own.thread / subgroup_width(own);
    return 32u * vec2u(subgroup / 2u, subgroup % 2u);
}

fn add_products(own: Invocation, blocks: ptr<function, Blocks>, count: u32, terms: u32, along: vec2<bool>) {
    let first = quarter(own);
    if first.x >= 64u { return; }
    for (var depth = 0u; depth < DEPTH; depth += UNIT) {
        var left: array<Left, UNITS>;
        for (var row = 0u; row < UNITS; row++) { // unrolled
            left[row] = left_unit(along.x, vec2u(first.x + row * UNIT, depth));
        }
        for (var column = 0u; column < UNITS; column++) { // unrolled
            let place = vec2u(first.y + column * UNIT, depth);
            let right = right_unit(1u, along.y, place);
            for (var row = 0u; row < UNITS; row++) { // unrolled
                let unit = row * UNITS + column;
                (*blocks).first[unit] = coopMultiplyAdd(left[row], right, (*blocks).first[unit]);
            }
            if count > 1u {
                let further = right_unit(2u, along.y, place);
                for (var row = 0u; row < UNITS; row++) { // unrolled
                    let unit = row * UNITS + column;
                    (*blocks).second[unit] = coopMultiplyAdd(left[row], further, (*blocks).second[unit]);
                }
            }
        }
    }
}

fn owned_quads(own: Invocation, blocks: ptr<function, Blocks>, second: bool) -> Owned {
    let first = first_owned(own);
    var quads: Owned;
    for (var top = 0u; top < 64u; top += 32u) {
        workgroupBarrier();
        if quarter(own).x == top {
            for (var row = 0u; row < UNITS; row++) { // unrolled
                for (var column = 0u; column < UNITS; column++) { // unrolled
                    let index = UNIT * (row * SUMS_STRIDE + column) + quarter(own).y;
                    var sums = (*blocks).first[row * UNITS + column];
                    if second { sums = (*blocks).second[row * UNITS + column]; }
                    coopStoreT(sums, &half_block[index], SUMS_STRIDE);
                }
            }
        }
        workgroupBarrier();
        if first.x / 32u * 32u == top {
            for (var n = 0u; n < OWNED; n++) { // unrolled
                let index = (first.x % 32u + n) * SUMS_STRIDE + first.y;
                for (var column = 0u; column < 4u; column++) { // unrolled
                    quads[n][column] = half_block[index + column];
                }
            }
        }
    }
    return quads;
}

fn gradient_scale() -> f32 { return scaling[0] * args.intervals; }

// Some cards round a number that is too large to the largest f16, so no infinity would show it.
fn report_overflow() {
    if largest_put > LARGEST_F16 { scaling[1] = 1.0; }
}
