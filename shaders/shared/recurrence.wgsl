// Shared by the kernels that walk through time, after reduce.wgsl. A workgroup owns SLOTS windows. Each has LANES
// invocations, and each of those owns the same quad of channels at every step: it only ever reads from storage what
// it wrote itself, so no storage barrier is needed.
//
// In a step's product an invocation takes one quad of the outputs, and one in PARTS of the inputs' quads: SHARE squares
// of 4 x 4 weights. It reads the first HELD of them once, and keeps them in registers, as f16 if PACKED.
//
// The including shader supplies `spans`, and `weight` as INPUTS x OUTPUTS, or the other way round if FLIPPED.

const QUADS = WIDTH / 4u;
const INPUT_QUADS = INPUTS / 4u;
const OUTPUT_QUADS = OUTPUTS / 4u;
// Squares that are not held are read two at a time, and none of them is past the end.
const IS_EVEN = INPUT_QUADS % PARTS == 0u && (SHARE - HELD) % 2u == 0u;
// `pool` holds the inputs, and then the partial products.
const POOL = max(SLOTS * max(INPUT_QUADS, PARTS * OUTPUT_QUADS), THREADS);

alias Products = array<vec4f, SLOTS>;

var<private> held: array<mat4x4f, max(HELD, 1u)>;
var<private> packed: array<array<vec4u, 2>, max(HELD, 1u)>;

// An invocation that has no channel has a window of no steps.
struct Window { start: u32, first: u32, steps: u32, slot: u32, quad: u32 }

fn window_of(own: Invocation) -> Window {
    let slot = own.thread / LANES;
    let quad = own.thread % LANES;
    let index = SLOTS * own.group.x + slot;
    if slot >= SLOTS || quad >= QUADS || index >= args.spans.rows { return Window(); }
    let span = at(args.spans, index);
    return Window(spans[span], spans[span + 1u], spans[span + 2u] - spans[span + 1u], slot, quad);
}

// The step after this dispatch's last. Windows come longest first.
fn end_step(own: Invocation) -> u32 {
    let span = at(args.spans, SLOTS * own.group.x);
    return min(args.end_step, spans[span + 2u] - spans[span + 1u]);
}

// The quad of inputs in the invocation's nth square. One that is past the end meets weights of zero.
fn input_quad(own: Invocation, n: u32) -> u32 { return own.thread / OUTPUT_QUADS + n * PARTS; }

// For each of four inputs, its weights in a quad of outputs.
fn square(inputs: u32, outputs: u32) -> mat4x4f {
    let place = select(vec2u(inputs, outputs), vec2u(outputs, inputs), FLIPPED != 0u);
    let step = select(OUTPUT_QUADS, INPUT_QUADS, FLIPPED != 0u);
    let first = args.weight.offset / 4u + 4u * place.x * step + place.y;
    let quads = mat4x4f(weight[first], weight[first + step], weight[first + 2u * step], weight[first + 3u * step]);
    if FLIPPED != 0u { return transpose(quads); }
    return quads;
}

fn pack_quads(a: vec4f, b: vec4f) -> vec4u {
    // The compiler cannot see that this is 0. It would otherwise undo the packing, and give each half a register.
    let zero = args.first_step >> 31u;
    return vec4u(pack2x16float(a.xy), pack2x16float(a.zw), pack2x16float(b.xy), pack2x16float(b.zw)) ^ vec4u(zero);
}

fn unpack_quad(words: vec2u) -> vec4f { return vec4f(unpack2x16float(words.x), unpack2x16float(words.y)); }

fn unpack_square(a: vec4u, b: vec4u) -> mat4x4f {
    return mat4x4f(unpack_quad(a.xy), unpack_quad(a.zw), unpack_quad(b.xy), unpack_quad(b.zw));
}

// Before the first step.
fn hold_weights(own: Invocation) {
    for (var n = 0u; n < HELD; n++) { // unrolled
        let inputs = input_quad(own, n);
        let weights = square(min(inputs, INPUT_QUADS - 1u), own.thread % OUTPUT_QUADS) * f32(inputs < INPUT_QUADS);
        if PACKED != 0u {
            packed[n] = array(pack_quads(weights[0], weights[1]), pack_quads(weights[2], weights[3]));
        } else {
            held[n] = weights;
        }
    }
}

// After a barrier. `part` counts runs of WIDTH inputs.
fn set_input(window: Window, part: u32, value: vec4f) {
    pool[window.slot * INPUT_QUADS + part * QUADS + window.quad] = value;
}

fn accumulate(sums: ptr<function, Products>, weights: mat4x4f, inputs: u32) {
    for (var slot = 0u; slot < SLOTS; slot++) { // unrolled
        (*sums)[slot] = add_product((*sums)[slot], weights, pool[slot * INPUT_QUADS + inputs]);
    }
}

fn set_partial(index: u32, sums: Products) {
    for (var slot = 0u; slot < SLOTS; slot++) { // unrolled
        pool[slot * PARTS * OUTPUT_QUADS + index] = sums[slot];
    }
}

// Multiplies the inputs by the weights. Every invocation must call it.
fn multiply(own: Invocation) {
    let has_first = own.thread < PARTS * OUTPUT_QUADS;
    let has_second = own.thread + THREADS < OUTPUT_QUADS;
    var sums: Products;
    var second: Products;
    workgroupBarrier();
    if has_first {
        for (var n = 0u; n < HELD; n++) { // unrolled
            var weights = held[n];
            if PACKED != 0u { weights = unpack_square(packed[n][0], packed[n][1]); }
            accumulate(&sums, weights, min(input_quad(own, n), INPUT_QUADS - 1u));
        }
        for (var done = HELD; done < SHARE; done += 2u) {
            for (var n = 0u; n < 2u; n++) { // unrolled
                let inputs = input_quad(own, done + n);
                if IS_EVEN || inputs < INPUT_QUADS {
                    accumulate(&sums, square(inputs, own.thread % OUTPUT_QUADS), inputs);
                    if OUTPUT_QUADS > THREADS && has_second {
                        accumulate(&second, square(inputs, own.thread + THREADS), inputs);
                    }
                }
            }
        }
    }
    workgroupBarrier();
    if has_first { set_partial(own.thread, sums); }
    if OUTPUT_QUADS > THREADS && has_second { set_partial(own.thread + THREADS, second); }
    workgroupBarrier();
}

// The invocation's quad of a run of WIDTH outputs.
fn product(window: Window, part: u32) -> vec4f {
    let first = window.slot * PARTS * OUTPUT_QUADS + part * QUADS + window.quad;
    var sum = ZERO;
    for (var n = 0u; n < PARTS; n++) { // unrolled
        sum += pool[first + n * OUTPUT_QUADS];
    }
    return sum;
}
