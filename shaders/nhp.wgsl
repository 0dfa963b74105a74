// The continuous-time LSTM's time loop, after recurrence.wgsl.
// `forward` activates `gates` in place, and overwrites `state` and `previous`.
// `backward` turns `gates` into their gradient, and leaves in `d_state` what each event passes to the one before.

struct Args {
    spans: View, weight: View, rate: View, gaps: View, gates: View, state: View, previous: View, d_state: View,
    first_step: u32, end_step: u32,
}

@group(0) @binding(2) var<storage, read> spans: array<u32>;
@group(0) @binding(3) var<storage, read> weight: array<vec4f>;
@group(0) @binding(4) var<storage, read> rate: array<vec4f>;
@group(0) @binding(5) var<storage, read> gaps: array<f32>;
@group(0) @binding(6) var<storage, read_write> gates: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> state: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> previous: array<vec4f>;
@group(0) @binding(9) var<storage, read_write> d_state: array<vec4f>;

// The state that the event before left, as it has decayed by event `row`.
struct Before { cell: vec4f, goal: vec4f, output: vec4f, left: vec4f, exponent: vec4f }

fn before(window: Window, row: u32, quad: u32) -> Before {
    if row == window.start { return Before(); }
    let index = quad_at(args.state, row - 1u) + quad;
    let goal = state[index + QUADS];
    let exponent = min(state[index + 2u * QUADS] * gaps[at(args.gaps, row)], vec4f(44.0));
    let left = decay(exponent);
    return Before(goal + (state[index] - goal) * left, goal, state[index + 3u * QUADS], left, exponent);
}

alias Gates = array<vec4f, 7>;

fn gates_at(row: u32, quad: u32) -> Gates {
    var values: Gates;
    for (var gate = 0u; gate < 7u; gate++) { // unrolled
        values[gate] = gates[quad_at(args.gates, row) + gate * QUADS + quad];
    }
    return values;
}

fn set_gates(row: u32, quad: u32, values: Gates) {
    for (var gate = 0u; gate < 7u; gate++) { // unrolled
        gates[quad_at(args.gates, row) + gate * QUADS + quad] = values[gate];
    }
}

@compute @workgroup_size(THREADS)
fn forward(own: Invocation) {
    let window = window_of(own);
    let quad = window.quad;
    let end = end_step(own);
    hold_weights(own);
    for (var step = args.first_step; step < end; step++) {
        let row = window.first + step;
        let running = step < window.steps;
        var old = Before();
        workgroupBarrier();
        if running {
            old = before(window, row, quad);
            let hidden = old.output * safe_tanh(old.cell);
            previous[quad_at(args.previous, row) + quad] = hidden;
            set_input(window, 0u, hidden);
        }
        multiply(own);
        if running {
            var gate = gates_at(row, quad);
            for (var part = 0u; part < 7u; part++) { // unrolled
                let sum = gate[part] + product(window, part);
                gate[part] = sigmoid(sum);
                if part == 2u { gate[part] = safe_tanh(sum); }
                if part == 5u { gate[part] = rate[quad_at(args.rate, 0u) + quad] * exp(clamp(sum, -20.0 * ONE, 20.0 * ONE)); }
            }
            set_gates(row, quad, gate);
            let index = quad_at(args.state, row) + quad;
            state[index] = gate[1] * old.cell + gate[0] * gate[2];
            state[index + QUADS] = gate[4] * old.goal + gate[3] * gate[2];
            state[index + 2u * QUADS] = gate[5];
            state[index + 3u * QUADS] = gate[6];
        }
    }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn backward(own: Invocation) {
    let window = window_of(own);
    let quad = window.quad;
    hold_weights(own);
    for (var next = end_step(own); next > args.first_step; next--) {
        let row = window.first + next - 1u;
        let has_next = next < window.steps;
        workgroupBarrier();
        if has_next {
            let later = gates_at(row + 1u, quad);
            for (var part = 0u; part < 7u; part++) { // unrolled
                set_input(window, part, later[part]);
            }
        }
        multiply(own);
        if next <= window.steps {
            let index = quad_at(args.d_state, row) + quad;
            var d_cell = d_state[index];
            var d_goal = d_state[index + QUADS];
            var d_delta = d_state[index + 2u * QUADS];
            var d_output = d_state[index + 3u * QUADS];
            if has_next {
                let then = before(window, row + 1u, quad);
                let passed = quad_at(args.d_state, row + 1u) + quad;
                let shown = safe_tanh(then.cell);
                let d_hidden = product(window, 0u);
                let d_decayed = d_state[passed] + d_hidden * then.output * (1.0 - shown * shown);
                d_output += d_hidden * shown;
                d_cell += d_decayed * then.left;
                d_goal += d_decayed * (1.0 - then.left) + d_state[passed + QUADS];
                d_delta -= d_decayed * (state[quad_at(args.state, row) + quad] - then.goal) * then.left * then.exponent;
            }
            let gate = gates_at(row, quad);
            let old = before(window, row, quad);
            let d_gates = Gates(
                d_cell * gate[2] * gate[0] * (1.0 - gate[0]),
                d_cell * old.cell * gate[1] * (1.0 - gate[1]),
                (d_cell * gate[0] + d_goal * gate[3]) * (1.0 - gate[2] * gate[2]),
                d_goal * gate[2] * gate[3] * (1.0 - gate[3]),
                d_goal * old.goal * gate[4] * (1.0 - gate[4]),
                d_delta,
                d_output * gate[6] * (1.0 - gate[6]),
            );
            set_gates(row, quad, d_gates);
            d_state[index] = d_cell * gate[1];
            d_state[index + QUADS] = d_goal * gate[4];
        }
    }
    check_loops();
}
