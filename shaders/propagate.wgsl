// Neighbourhood attention and the state update, after recurrence.wgsl:
//   h_i = tanh(weight * [sum_z softmax(h_(i-1) . state(z) / sqrt(d)) state(z), state(v_i)] + drive_i)
// `forward` turns `state` from the drive into h, and overwrites `mixed` and the even columns of `attention`.
// `backward` adds to the `d_state` of earlier events as it walks back, and overwrites `d_mixed` and the odd columns.

struct Args {
    spans: View, weight: View, table: View, sources: View, state: View, mixed: View, attention: View, d_state: View,
    d_mixed: View, first_step: u32, end_step: u32,
}

@group(0) @binding(2) var<storage, read> spans: array<u32>;
@group(0) @binding(3) var<storage, read> weight: array<vec4f>;
@group(0) @binding(4) var<storage, read> table: array<vec4f>;
@group(0) @binding(5) var<storage, read> sources: array<u32>;
@group(0) @binding(6) var<storage, read_write> state: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> mixed: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> attention: array<f32>;
@group(0) @binding(9) var<storage, read_write> d_state: array<vec4f>;
@group(0) @binding(10) var<storage, read_write> d_mixed: array<vec4f>;

const EVENT = 0x80000000u;
const SCALE = 1.0 / sqrt(f32(WIDTH));

fn sources_of(row: u32) -> u32 {
    return at(args.sources, row / (args.state.rows / args.sources.rows));
}

fn state_of(source: u32, quad: u32) -> vec4f {
    if source == NONE { return ZERO; }
    if (source & EVENT) == 0u { return table[quad_at(args.table, source) + quad]; }
    return state[quad_at(args.state, source ^ EVENT) + quad];
}

// Neighbours are taken four at a time, and a number for each of them is a column of a matrix.
alias Sources = array<vec4u, 4>;
alias States = array<mat4x4f, 4>;

fn neighbours_of(row: u32, running: bool) -> Sources {
    var neighbours = Sources(vec4u(NONE), vec4u(NONE), vec4u(NONE), vec4u(NONE));
    if running {
        for (var z = 0u; z < NEIGHBOURS; z++) { // unrolled
            neighbours[z / 4u][z % 4u] = sources[sources_of(row) + 1u + z];
        }
    }
    return neighbours;
}

fn states_of(neighbours: Sources, quad: u32) -> States {
    var states: States;
    for (var z = 0u; z < NEIGHBOURS; z++) { // unrolled
        states[z / 4u][z % 4u] = state_of(neighbours[z / 4u][z % 4u], quad);
    }
    return states;
}

// The dot product of each state with a vector. Every invocation must call it.
fn dots(own: Invocation, states: States, vector: vec4f) -> mat4x4f {
    var sums = mat4x4f();
    for (var four = 0u; four < 4u; four++) { // unrolled
        sums[four] = sum_lanes(own, vector * states[four], LANES);
    }
    return sums;
}

fn softmax(neighbours: Sources, scores: mat4x4f) -> mat4x4f {
    var shares = scores * SCALE;
    var top = -1e30;
    for (var four = 0u; four < 4u; four++) { // unrolled
        top = max(top, max4(select(shares[four], vec4f(-1e30), neighbours[four] == vec4u(NONE))));
    }
    var sum = 1e-30;
    for (var four = 0u; four < 4u; four++) { // unrolled
        shares[four] = select(decay(max(top - shares[four], ZERO)), ZERO, neighbours[four] == vec4u(NONE));
        sum += sum4(shares[four]);
    }
    return shares * (1.0 / sum);
}

fn weighted(states: States, weights: mat4x4f) -> vec4f {
    return states[0] * weights[0] + states[1] * weights[1] + states[2] * weights[2] + states[3] * weights[3];
}

fn set_attention(row: u32, column: u32, values: mat4x4f) {
    for (var z = 0u; z < NEIGHBOURS; z++) { // unrolled
        attention[at(args.attention, row) + 2u * z + column] = values[z / 4u][z % 4u];
    }
}

fn state_before(window: Window, row: u32) -> vec4f {
    if row == window.start { return ZERO; }
    return state[quad_at(args.state, row - 1u) + window.quad];
}

@compute @workgroup_size(THREADS)
fn forward(own: Invocation) {
    let window = window_of(own);
    let quad = window.quad;
    let end = end_step(own);
    hold_weights(own);
    var h = ZERO;
    if args.first_step < window.steps { h = state_before(window, window.first + args.first_step); }
    for (var step = args.first_step; step < end; step++) {
        let row = window.first + step;
        let running = step < window.steps;
        let neighbours = neighbours_of(row, running);
        let states = states_of(neighbours, quad);
        var own_state = ZERO;
        var drive = ZERO;
        if running {
            own_state = state_of(sources[sources_of(row)], quad);
            drive = state[quad_at(args.state, row) + quad];
        }
        let scores = dots(own, states, h);
        workgroupBarrier();
        if running {
            let shares = softmax(neighbours, scores);
            let local = weighted(states, shares);
            if quad == 0u { set_attention(row, 0u, shares); }
            mixed[quad_at(args.mixed, row) + quad] = local;
            mixed[quad_at(args.mixed, row) + QUADS + quad] = own_state;
            set_input(window, 0u, local);
            set_input(window, 1u, own_state);
        }
        multiply(own);
        if running {
            h = safe_tanh(drive + product(window, 0u));
            state[quad_at(args.state, row) + quad] = h;
        }
    }
    check_loops();
}

// States that come from the table get their gradient from a scatter instead.
fn is_event(source: u32) -> bool { return source != NONE && (source & EVENT) != 0u; }

// No two of the four are one event, so all can be read before any is written.
fn add_to_sources(four: vec4u, quad: u32, gradients: mat4x4f) {
    var before = mat4x4f();
    for (var z = 0u; z < 4u; z++) { // unrolled
        if is_event(four[z]) { before[z] = d_state[quad_at(args.d_state, four[z] ^ EVENT) + quad]; }
    }
    for (var z = 0u; z < 4u; z++) { // unrolled
        if is_event(four[z]) { d_state[quad_at(args.d_state, four[z] ^ EVENT) + quad] = before[z] + gradients[z]; }
    }
}

@compute @workgroup_size(THREADS)
fn backward(own: Invocation) {
    let window = window_of(own);
    let quad = window.quad;
    hold_weights(own);
    for (var next = end_step(own); next > args.first_step; next--) {
        let row = window.first + next - 1u;
        let running = next <= window.steps;
        let neighbours = neighbours_of(row, running);
        var d_drive = ZERO;
        var before = ZERO;
        if running {
            let h = state[quad_at(args.state, row) + quad];
            before = state_before(window, row);
            d_drive = d_state[quad_at(args.d_state, row) + quad] * (1.0 - h * h);
            d_state[quad_at(args.d_state, row) + quad] = d_drive;
        }
        workgroupBarrier();
        if running { set_input(window, 0u, d_drive); }
        multiply(own);
        let states = states_of(neighbours, quad);
        var d_mix = ZERO;
        if running {
            let index = quad_at(args.d_mixed, row) + quad;
            let d_own = product(window, 1u);
            let source = sources[sources_of(row)];
            d_mix = product(window, 0u);
            d_mixed[index] = d_mix;
            d_mixed[index + QUADS] = before;
            d_mixed[index + 2u * QUADS] = d_own;
            if is_event(source) { d_state[quad_at(args.d_state, source ^ EVENT) + quad] += d_own; }
        }
        var d_scores = dots(own, states, d_mix);
        if running {
            var shares = mat4x4f();
            var mean = 0.0;
            for (var z = 0u; z < NEIGHBOURS; z++) { // unrolled
                shares[z / 4u][z % 4u] = attention[at(args.attention, row) + 2u * z];
                mean += shares[z / 4u][z % 4u] * d_scores[z / 4u][z % 4u];
            }
            for (var four = 0u; four < 4u; four++) { // unrolled
                d_scores[four] = shares[four] * (d_scores[four] - mean) * SCALE;
            }
            if quad == 0u { set_attention(row, 1u, d_scores); }
            if row > window.start { d_state[quad_at(args.d_state, row - 1u) + quad] += weighted(states, d_scores); }
            for (var four = 0u; four < 4u; four++) { // unrolled
                add_to_sources(neighbours[four], quad, outer(shares[four], d_mix) + outer(d_scores[four], before));
            }
        }
    }
    check_loops();
}
