// The LSTM's time loop, after recurrence.wgsl. Gates lie in the order i, f, g, o.
// `forward` activates `gates` in place, and overwrites `cell`, `out` and `previous`.
// `backward` turns `gates` into their gradient, and leaves in `d_out` what each cell passes to the one before.

struct Args {
    spans: View, weight: View, gates: View, cell: View, out: View, previous: View, d_out: View, first_step: u32,
    end_step: u32,
}

@group(0) @binding(2) var<storage, read> spans: array<u32>;
@group(0) @binding(3) var<storage, read> weight: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> gates: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> cell: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> previous: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> d_out: array<vec4f>;

fn cell_before(window: Window, row: u32, quad: u32) -> vec4f {
    if row == window.start { return ZERO; }
    return cell[quad_at(args.cell, row - 1u) + quad];
}

@compute @workgroup_size(THREADS)
fn forward(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let slot = thread / LANES;
    let window = window_at(4u * group.x + slot);
    let end = end_step(group.x);
    for (var step = args.first_step; step < end; step++) {
        let row = window.first + step;
        let running = step < window.steps;
        for (var quad = thread % LANES; quad < QUADS; quad += LANES) {
            var before = ZERO;
            if running && row > window.start { before = out[quad_at(args.out, row - 1u) + quad]; }
            if running { previous[quad_at(args.previous, row) + quad] = before; }
            set_input(slot, quad, before);
        }
        multiply(thread);
        for (var quad = thread % LANES; running && quad < QUADS; quad += LANES) {
            let gate = quad_at(args.gates, row) + quad;
            let i = sigmoid(gates[gate] + product(slot, quad));
            let f = sigmoid(gates[gate + QUADS] + product(slot, QUADS + quad));
            let g = safe_tanh(gates[gate + 2u * QUADS] + product(slot, 2u * QUADS + quad));
            let o = sigmoid(gates[gate + 3u * QUADS] + product(slot, 3u * QUADS + quad));
            let memory = f * cell_before(window, row, quad) + i * g;
            gates[gate] = i;
            gates[gate + QUADS] = f;
            gates[gate + 2u * QUADS] = g;
            gates[gate + 3u * QUADS] = o;
            cell[quad_at(args.cell, row) + quad] = memory;
            out[quad_at(args.out, row) + quad] = o * safe_tanh(memory);
        }
        workgroupBarrier();
    }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn backward(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let slot = thread / LANES;
    let window = window_at(4u * group.x + slot);
    for (var next = end_step(group.x); next > args.first_step; next--) {
        let row = window.first + next - 1u;
        let has_next = next < window.steps;
        for (var quad = thread % LANES; quad < QUADS; quad += LANES) {
            for (var gate = quad; gate < 4u * QUADS; gate += QUADS) {
                var later = ZERO;
                if has_next { later = gates[quad_at(args.gates, row + 1u) + gate]; }
                set_input(slot, gate, later);
            }
        }
        multiply(thread);
        for (var quad = thread % LANES; next <= window.steps && quad < QUADS; quad += LANES) {
            let gate = quad_at(args.gates, row) + quad;
            let i = gates[gate];
            let f = gates[gate + QUADS];
            let g = gates[gate + 2u * QUADS];
            let o = gates[gate + 3u * QUADS];
            let shown = safe_tanh(cell[quad_at(args.cell, row) + quad]);
            let d_h = d_out[quad_at(args.d_out, row) + quad] + product(slot, quad);
            var d_c = d_h * o * (1.0 - shown * shown);
            if has_next { d_c += d_out[quad_at(args.d_out, row + 1u) + quad]; }
            gates[gate] = d_c * g * i * (1.0 - i);
            gates[gate + QUADS] = d_c * cell_before(window, row, quad) * f * (1.0 - f);
            gates[gate + 2u * QUADS] = d_c * i * (1.0 - g * g);
            gates[gate + 3u * QUADS] = d_h * shown * o * (1.0 - o);
            d_out[quad_at(args.d_out, row) + quad] = d_c * f;
        }
        workgroupBarrier();
    }
    check_loops();
}
