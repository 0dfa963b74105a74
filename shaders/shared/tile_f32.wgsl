// tile.wgsl on plain arithmetic, for 128 invocations. Each sums its own 8 x 4 of a block in registers, as one chain
// of multiply-adds in order of depth.

const DEPTH = 16u;
// A quad of padding after every four rows spreads them over the memory banks.
const PANEL = 16u * DEPTH + 16u;
const POOL = 3u * PANEL;

struct Block { top: mat4x4f, bottom: mat4x4f }
struct Blocks { first: Block, second: Block }

fn put(panel: u32, along: bool, place: vec2u, quad: vec4f) {
    let index = select(16u * place.y, 4u * place.x + place.y / 4u, along) + place.x / 4u;
    pool[panel * PANEL + index] = quad;
}

// Four depths, each with four rows or columns. Both are counted in fours.
fn square(panel: u32, along: bool, outer: u32, depth: u32) -> mat4x4f {
    let first = panel * PANEL + select(outer + 64u * depth, 17u * outer + depth, along);
    let step = select(16u, 4u, along);
    let quads = mat4x4f(pool[first], pool[first + step], pool[first + 2u * step], pool[first + 3u * step]);
    if along { return transpose(quads); }
    return quads;
}

fn add_square(sums: mat4x4f, left: mat4x4f, right: mat4x4f) -> mat4x4f {
    let rows = transpose(left);
    return mat4x4f(
        add_product(sums[0], right, rows[0]),
        add_product(sums[1], right, rows[1]),
        add_product(sums[2], right, rows[2]),
        add_product(sums[3], right, rows[3]),
    );
}

fn add_squares(block: Block, left: Block, right: mat4x4f) -> Block {
    return Block(add_square(block.top, left.top, right), add_square(block.bottom, left.bottom, right));
}

fn add_products(own: Invocation, blocks: ptr<function, Blocks>, count: u32, terms: u32, along: vec2<bool>) {
    let first = first_owned(own) / 4u;
    for (var depth = 0u; 4u * depth < min(terms, DEPTH); depth++) {
        let left = Block(square(0u, along.x, first.x, depth), square(0u, along.x, first.x + 1u, depth));
        (*blocks).first = add_squares((*blocks).first, left, square(1u, along.y, first.y, depth));
        if count > 1u { (*blocks).second = add_squares((*blocks).second, left, square(2u, along.y, first.y, depth)); }
    }
}

fn owned_quads(own: Invocation, blocks: ptr<function, Blocks>, second: bool) -> Owned {
    var block = (*blocks).first;
    if second { block = (*blocks).second; }
    let top = block.top;
    let bottom = block.bottom;
    return Owned(top[0], top[1], top[2], top[3], bottom[0], bottom[1], bottom[2], bottom[3]);
}

fn gradient_scale() -> f32 { return 1.0; }

fn report_overflow() {}
