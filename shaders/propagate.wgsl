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

fn state_of(source: u32, quad: u32) -> vec4f {
    if source == NONE { return ZERO; }
    if (source & EVENT) == 0u { return table[quad_at(args.table, source) + quad]; }
    return state[quad_at(args.state, source ^ EVENT) + quad];
}

// Neighbours are taken four at a time.
fn four_sources(row: u32, four: u32) -> vec4u {
    let first = at(args.sources, row) + 1u + 4u * four;
    return vec4u(sources[first], sources[first + 1u], sources[first + 2u], sources[first + 3u]);
}

fn four_states(four: vec4u, quad: u32) -> mat4x4f {
    return mat4x4f(state_of(four.x, quad), state_of(four.y, quad), state_of(four.z, quad), state_of(four.w, quad));
}

// The dot product of each neighbour's state with a vector, of which this invocation holds up to two quads.
// Every invocation must call it.
fn neighbour_dots(thread: u32, running: bool, row: u32, vector: mat2x4f) -> mat4x4f {
    let lane = thread % LANES;
    for (var four = 0u; four < 4u; four++) {
        var dots = ZERO;
        if running && lane < QUADS {
            let neighbours = four_sources(row, four);
            dots = vector[0] * four_states(neighbours, lane);
            if QUADS > LANES && lane + LANES < QUADS { dots += vector[1] * four_states(neighbours, lane + LANES); }
        }
        pool[four * THREADS + thread] = dots;
    }
    workgroupBarrier();
    let first = thread - lane;
    if lane < 4u {
        var sum = ZERO;
        for (var other = 0u; other < min(QUADS, LANES); other++) { sum += pool[lane * THREADS + first + other]; }
        pool[lane * THREADS + first] = sum;
    }
    workgroupBarrier();
    let dots = mat4x4f(pool[first], pool[THREADS + first], pool[2u * THREADS + first], pool[3u * THREADS + first]);
    workgroupBarrier();
    return dots;
}

fn softmax(row: u32, dots: mat4x4f) -> mat4x4f {
    var shares = dots;
    var top = -1e30;
    for (var four = 0u; four < 4u; four++) {
        shares[four] = select(shares[four] * SCALE, vec4f(-1e30), four_sources(row, four) == vec4u(NONE));
        top = max(top, max4(shares[four]));
    }
    var sum = 1e-30;
    for (var four = 0u; four < 4u; four++) {
        shares[four] = select(decay(top - shares[four]), ZERO, shares[four] < vec4f(-1e29));
        sum += sum4(shares[four]);
    }
    return shares * (1.0 / sum);
}

fn weighted_states(row: u32, weights: mat4x4f, quad: u32) -> vec4f {
    var sum = four_states(four_sources(row, 0u), quad) * weights[0];
    sum += four_states(four_sources(row, 1u), quad) * weights[1];
    sum += four_states(four_sources(row, 2u), quad) * weights[2];
    return sum + four_states(four_sources(row, 3u), quad) * weights[3];
}

fn set_attention(row: u32, column: u32, values: mat4x4f) {
    var all_values = values;
    for (var z = 0u; z < NEIGHBOURS; z++) {
        attention[at(args.attention, row) + 2u * z + column] = all_values[z / 4u][z % 4u];
    }
}

fn state_before(window: Window, row: u32, quad: u32) -> vec4f {
    if row == window.start || quad >= QUADS { return ZERO; }
    return state[quad_at(args.state, row - 1u) + quad];
}

@compute @workgroup_size(THREADS)
fn forward(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let slot = thread / LANES;
    let lane = thread % LANES;
    let window = window_at(4u * group.x + slot);
    let end = end_step(group.x);
    for (var step = args.first_step; step < end; step++) {
        let row = window.first + step;
        let running = step < window.steps;
        var before = mat2x4f();
        if running { before = mat2x4f(state_before(window, row, lane), state_before(window, row, lane + LANES)); }
        var shares = neighbour_dots(thread, running, row, before);
        if running && lane < QUADS {
            shares = softmax(row, shares);
            if lane == 0u { set_attention(row, 0u, shares); }
        }
        for (var quad = lane; running && quad < QUADS; quad += LANES) {
            let local = weighted_states(row, shares, quad);
            let own = state_of(sources[at(args.sources, row)], quad);
            mixed[quad_at(args.mixed, row) + quad] = local;
            mixed[quad_at(args.mixed, row) + QUADS + quad] = own;
            set_input(slot, quad, local);
            set_input(slot, QUADS + quad, own);
        }
        multiply(thread);
        for (var quad = lane; running && quad < QUADS; quad += LANES) {
            let index = quad_at(args.state, row) + quad;
            state[index] = safe_tanh(state[index] + product(slot, quad));
        }
        workgroupBarrier();
    }
    check_loops();
}

// States that come from the table get their gradient from a scatter instead.
fn add_to_source(source: u32, quad: u32, gradient: vec4f) {
    if source != NONE && (source & EVENT) != 0u { d_state[quad_at(args.d_state, source ^ EVENT) + quad] += gradient; }
}

@compute @workgroup_size(THREADS)
fn backward(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let slot = thread / LANES;
    let lane = thread % LANES;
    let window = window_at(4u * group.x + slot);
    for (var next = end_step(group.x); next > args.first_step; next--) {
        let row = window.first + next - 1u;
        let running = next <= window.steps;
        for (var quad = lane; running && quad < QUADS; quad += LANES) {
            let h = state[quad_at(args.state, row) + quad];
            let d_drive = d_state[quad_at(args.d_state, row) + quad] * (1.0 - h * h);
            d_state[quad_at(args.d_state, row) + quad] = d_drive;
            set_input(slot, quad, d_drive);
        }
        multiply(thread);
        var d_local = mat2x4f();
        for (var quad = lane; running && quad < QUADS; quad += LANES) {
            let index = quad_at(args.d_mixed, row) + quad;
            let d_own = product(slot, QUADS + quad);
            let d_mix = product(slot, quad);
            if quad < LANES { d_local[0] = d_mix; } else { d_local[1] = d_mix; }
            d_mixed[index] = d_mix;
            d_mixed[index + QUADS] = state_before(window, row, quad);
            d_mixed[index + 2u * QUADS] = d_own;
            add_to_source(sources[at(args.sources, row)], quad, d_own);
        }
        workgroupBarrier();
        var d_scores = neighbour_dots(thread, running, row, d_local);
        var shares = mat4x4f();
        if running && lane < QUADS {
            var mean = 0.0;
            for (var z = 0u; z < NEIGHBOURS; z++) { shares[z / 4u][z % 4u] = attention[at(args.attention, row) + 2u * z]; }
            for (var four = 0u; four < 4u; four++) { mean += dot(shares[four], d_scores[four]); }
            for (var four = 0u; four < 4u; four++) { d_scores[four] = shares[four] * (d_scores[four] - mean) * SCALE; }
            if lane == 0u { set_attention(row, 1u, d_scores); }
        }
        for (var quad = lane; running && row > window.start && quad < QUADS; quad += LANES) {
            let before = state_before(window, row, quad);
            let d_mix = select(d_local[1], d_local[0], quad < LANES);
            d_state[quad_at(args.d_state, row - 1u) + quad] += weighted_states(row, d_scores, quad);
            for (var z = 0u; z < NEIGHBOURS; z++) {
                let gradient = shares[z / 4u][z % 4u] * d_mix + d_scores[z / 4u][z % 4u] * before;
                add_to_source(sources[at(args.sources, row) + 1u + z], quad, gradient);
            }
        }
    }
    check_loops();
}
