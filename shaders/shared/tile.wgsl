// Products of tiles, after reduce.wgsl. A workgroup sums one or two blocks of 64 x 64, DEPTH terms at a time, from
// panels in workgroup memory: panel 0 has the blocks' rows, and panels 1 and 2 each block's columns.
//
// An operand lies `along` the depth if that is how its numbers follow each other in memory. A place in a panel is
// (row or column of the block, depth), and holds a quad that runs as the operand lies.
//
// `tile_f32.wgsl` or `tile_f16.wgsl` supplies DEPTH, `Blocks`, and:
//   put(panel, along, place, quad)
//   add_products(own, &blocks, count, terms, along): adds the panels' products to `count` blocks. It may stop after
//     `terms` of the depth, since one of the operands must be zero from there on.
//   owned_quads(own, &blocks, second): the invocation's part of one block. Every invocation must call it.
//   gradient_scale(): what a gradient is multiplied by on its way into a panel
//   report_overflow(): after the last `put`

// An invocation owns one quad of columns in each of OWNED rows of a block, and fetches FETCHED quads of a panel.
const OWNED = 1024u / THREADS;
const FETCHED = 16u * DEPTH / THREADS;

alias Owned = array<vec4f, OWNED>;
alias Fetched = array<vec4f, FETCHED>;

// The row and column where the invocation's part of a block begins.
fn first_owned(own: Invocation) -> vec2u { return vec2u(own.thread / 16u * OWNED, own.thread % 16u * 4u); }

// Neighbouring invocations fetch neighbouring memory.
fn fetched_place(own: Invocation, along: bool, n: u32) -> vec2u {
    let index = own.thread + n * THREADS;
    if along { return vec2u(index / (DEPTH / 4u), index % (DEPTH / 4u) * 4u); }
    return vec2u(index % 16u * 4u, index / 16u);
}

fn stage(own: Invocation, panel: u32, along: bool, quads: Fetched, scale: f32) {
    for (var n = 0u; n < FETCHED; n++) { // unrolled
        put(panel, along, fetched_place(own, along, n), quads[n] * scale);
    }
}
