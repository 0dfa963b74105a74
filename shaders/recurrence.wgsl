// Shared by the kernels that walk through time. A workgroup owns four windows, so that one read of the weights
// serves four. Each window has 64 invocations, and each of those owns the same quads at every step: it only ever
// reads from storage what it wrote itself, so no storage barrier is needed.
//
// The including shader supplies `spans`, and `weight` as INPUTS x OUTPUTS.

const QUADS = WIDTH / 4u;
const LANES = 64u;
const INPUT_QUADS = INPUTS / 4u;
const OUTPUT_QUADS = OUTPUTS / 4u;
// Spare invocations each take a share of the inputs.
const PARTS = max(THREADS / OUTPUT_QUADS, 1u);

// Holds the four inputs, then the partial products.
var<workgroup> pool: array<vec4f, max(max(INPUTS, PARTS * OUTPUTS), 1024u)>;

struct Window { start: u32, first: u32, steps: u32 }

fn window_at(index: u32) -> Window {
    if index >= args.spans.rows { return Window(0u, 0u, 0u); }
    let span = at(args.spans, index);
    return Window(spans[span], spans[span + 1u], spans[span + 2u] - spans[span + 1u]);
}

// The step after this dispatch's last. Windows come longest first.
fn end_step(group: u32) -> u32 { return min(args.end_step, window_at(4u * group).steps); }

fn set_input(window: u32, quad: u32, value: vec4f) { pool[window * INPUT_QUADS + quad] = value; }

fn accumulate(sums: mat4x4f, k: u32, quad: u32) -> mat4x4f {
    let first = quad_at(args.weight, 4u * k) + quad;
    let m = mat4x4f(
        weight[first],
        weight[first + OUTPUT_QUADS],
        weight[first + 2u * OUTPUT_QUADS],
        weight[first + 3u * OUTPUT_QUADS],
    );
    return mat4x4f(
        add_product(sums[0], m, pool[k]),
        add_product(sums[1], m, pool[INPUT_QUADS + k]),
        add_product(sums[2], m, pool[2u * INPUT_QUADS + k]),
        add_product(sums[3], m, pool[3u * INPUT_QUADS + k]),
    );
}

fn set_partial(part: u32, quad: u32, sums: mat4x4f) {
    let first = part * OUTPUTS + quad;
    pool[first] = sums[0];
    pool[first + OUTPUT_QUADS] = sums[1];
    pool[first + 2u * OUTPUT_QUADS] = sums[2];
    pool[first + 3u * OUTPUT_QUADS] = sums[3];
}

// Multiplies the four inputs by the weights. Every invocation must call it.
fn multiply(thread: u32) {
    let part = thread / OUTPUT_QUADS;
    let quad = thread % OUTPUT_QUADS;
    let has_second = quad + THREADS < OUTPUT_QUADS;
    var sums = mat4x4f();
    var second = mat4x4f();
    workgroupBarrier();
    if part < PARTS {
        for (var k = part; k < INPUT_QUADS; k += PARTS) {
            sums = accumulate(sums, k, quad);
            if OUTPUT_QUADS > THREADS && has_second { second = accumulate(second, k, quad + THREADS); }
        }
    }
    workgroupBarrier();
    if part < PARTS { set_partial(part, quad, sums); }
    if OUTPUT_QUADS > THREADS && has_second { set_partial(0u, quad + THREADS, second); }
    workgroupBarrier();
}

fn product(window: u32, quad: u32) -> vec4f {
    var sum = ZERO;
    for (var part = 0u; part < min(PARTS, INPUT_QUADS); part++) {
        sum += pool[part * OUTPUTS + window * OUTPUT_QUADS + quad];
    }
    return sum;
}
