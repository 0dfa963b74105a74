// The LSTM's time loop, after recurrence.wgsl. Gates lie in the order i, f, g, o.
// `forward` activates `gates` in place, and overwrites `cell`, `out`, `previous` and `dropped`.
// `backward` turns `gates` into their gradient, and leaves in `d_out` what each cell passes to the one before.

struct Args {
    spans: View, weight: View, gates: View, cell: View, out: View, previous: View, keys: View, dropped: View,
    d_out: View, dropout: f32, first_step: u32, end_step: u32,
}

@group(0) @binding(2) var<storage, read> spans: array<u32>;
@group(0) @binding(3) var<storage, read> weight: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> gates: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> cell: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> previous: array<vec4f>;
@group(0) @binding(8) var<storage, read> keys: array<u32>;
@group(0) @binding(9) var<storage, read_write> dropped: array<vec4f>;
@group(0) @binding(10) var<storage, read_write> d_out: array<vec4f>;

const DROP_ENCODED = 2u;

fn mask(row: u32, quad: u32) -> vec4f {
    if args.keys.rows == 0u { return ONE; }
    return dropout_scales(keys[at(args.keys, row)], DROP_ENCODED, quad, args.dropout);
}

fn gates_at(row: u32, quad: u32) -> mat4x4f {
    let first = quad_at(args.gates, row) + quad;
    return mat4x4f(gates[first], gates[first + QUADS], gates[first + 2u * QUADS], gates[first + 3u * QUADS]);
}

fn set_gates(row: u32, quad: u32, values: mat4x4f) {
    for (var gate = 0u; gate < 4u; gate++) { // unrolled
        gates[quad_at(args.gates, row) + gate * QUADS + quad] = values[gate];
    }
}

@compute @workgroup_size(THREADS)
fn forward(own: Invocation) {
    let window = window_of(own);
    let quad = window.quad;
    let end = end_step(own);
    hold_weights(own);
    var hidden = ZERO;
    var memory = ZERO;
    if args.first_step < window.steps && window.first + args.first_step > window.start {
        hidden = out[quad_at(args.out, window.first + args.first_step - 1u) + quad];
        memory = cell[quad_at(args.cell, window.first + args.first_step - 1u) + quad];
    }
    for (var step = args.first_step; step < end; step++) {
        let row = window.first + step;
        let running = step < window.steps;
        // These are on their way during the product.
        var sums = mat4x4f();
        var scales = ONE;
        if running {
            sums = gates_at(row, quad);
            scales = mask(row, quad);
            previous[quad_at(args.previous, row) + quad] = hidden;
        }
        workgroupBarrier();
        if running { set_input(window, 0u, hidden); }
        multiply(own);
        if running {
            let i = sigmoid(sums[0] + product(window, 0u));
            let f = sigmoid(sums[1] + product(window, 1u));
            let g = safe_tanh(sums[2] + product(window, 2u));
            let o = sigmoid(sums[3] + product(window, 3u));
            memory = f * memory + i * g;
            hidden = o * safe_tanh(memory);
            set_gates(row, quad, mat4x4f(i, f, g, o));
            cell[quad_at(args.cell, row) + quad] = memory;
            out[quad_at(args.out, row) + quad] = hidden;
            if args.keys.rows > 0u { dropped[quad_at(args.dropped, row) + quad] = hidden * scales; }
        }
    }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn backward(own: Invocation) {
    let window = window_of(own);
    let quad = window.quad;
    let end = end_step(own);
    hold_weights(own);
    // What the event after passes back.
    var d_gates = mat4x4f();
    var d_memory = ZERO;
    if end < window.steps {
        d_gates = gates_at(window.first + end, quad);
        d_memory = d_out[quad_at(args.d_out, window.first + end) + quad];
    }
    for (var next = end; next > args.first_step; next--) {
        let row = window.first + next - 1u;
        let running = next <= window.steps;
        workgroupBarrier();
        if running {
            for (var gate = 0u; gate < 4u; gate++) { // unrolled
                set_input(window, gate, d_gates[gate]);
            }
        }
        var activated = mat4x4f();
        var memory = ZERO;
        var before = ZERO;
        var incoming = ZERO;
        if running {
            activated = gates_at(row, quad);
            memory = cell[quad_at(args.cell, row) + quad];
            if row > window.start { before = cell[quad_at(args.cell, row - 1u) + quad]; }
            incoming = d_out[quad_at(args.d_out, row) + quad] * mask(row, quad);
        }
        multiply(own);
        if running {
            let i = activated[0];
            let f = activated[1];
            let g = activated[2];
            let o = activated[3];
            let shown = safe_tanh(memory);
            let d_h = incoming + product(window, 0u);
            let d_c = d_h * o * (1.0 - shown * shown) + d_memory;
            d_gates = mat4x4f(
                d_c * g * i * (1.0 - i),
                d_c * before * f * (1.0 - f),
                d_c * i * (1.0 - g * g),
                d_h * shown * o * (1.0 - o),
            );
            d_memory = d_c * f;
            set_gates(row, quad, d_gates);
            d_out[quad_at(args.d_out, row) + quad] = d_memory;
        }
    }
    check_loops();
}
