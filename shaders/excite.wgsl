// Pairwise excitation and decay: out_i = sum over j <= i of beta_ij h_j gate_ij exp(-rate (t_i - t_j)).
// Workgroup (x, y) owns ROWS events of window y, and an invocation one quad of one event; all outputs are overwritten.
// `pairs` holds exponentials, so tanh(q + k) = 1 - 2 r with r = 1 / (1 + e^2q e^2k); the 1 drops out of the softmax.
// Lags are running sums of gaps, never differences of times. A pair keeps scalars only:
//   `forward` saves its score, under a running softmax.
//   `backward_shares` saves (beta, its gradient) in `terms`, after each row's mean of that gradient.
//   `backward_sweeps` sums along the event's row for the query, and down its column for the rest.

struct Args {
    spans: View, pairs: View, state: View, v_score: View, rate: View, gaps: View, scores: View, out: View,
    d_out: View, terms: View, d_pairs: View, d_state: View, d_v_score: View, strict: u32,
}

@group(0) @binding(2) var<storage, read> spans: array<u32>;
@group(0) @binding(3) var<storage, read> pairs: array<vec4f>;
@group(0) @binding(4) var<storage, read> state: array<vec4f>;
@group(0) @binding(5) var<storage, read> v_score: array<vec4f>;
@group(0) @binding(6) var<storage, read> rate: array<vec4f>;
@group(0) @binding(7) var<storage, read> gaps: array<f32>;
@group(0) @binding(8) var<storage, read_write> scores: array<f32>;
@group(0) @binding(9) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(10) var<storage, read> d_out: array<vec4f>;
@group(0) @binding(11) var<storage, read_write> terms: array<vec2f>;
@group(0) @binding(12) var<storage, read_write> d_pairs: array<vec4f>;
@group(0) @binding(13) var<storage, read_write> d_state: array<vec4f>;
@group(0) @binding(14) var<storage, read_write> d_v_score: array<vec4f>;

const QUADS = WIDTH / 4u;
const ROWS = THREADS / QUADS;
// Parts of a row of `pairs`.
const QUERY = 0u;
const GATE_I = QUADS;
const KEY = 2u * QUADS;
const GATE_J = 3u * QUADS;

// Each invocation's part of eight sums over channels; rows are padded to spread them over the memory banks.
const HALF = (ROWS + 1u) * (QUADS + 1u);
var<workgroup> partial: array<vec4f, 2u * HALF>;

struct Place {
    event: u32,
    quad: u32,
    valid: bool,
    end: u32,
    // Pairs in this event's row, and in the workgroup's longest.
    count: u32,
    most: u32,
}

fn place_of(group: vec3u, thread: u32) -> Place {
    let span = at(args.spans, group.y);
    let start = spans[span] + args.strict;
    let first = spans[span + 1u] + group.x * ROWS;
    let end = spans[span + 2u];
    let event = first + thread / QUADS;
    let valid = thread < ROWS * QUADS && event < end;
    let most = select(0u, min(end, first + ROWS) - start, first < end);
    return Place(event, thread % QUADS, valid, end, select(0u, event + 1u - start, valid), most);
}

fn part_of(event: u32, part: u32, quad: u32) -> vec4f { return pairs[quad_at(args.pairs, event) + part + quad]; }

fn state_of(event: u32, quad: u32) -> vec4f { return state[quad_at(args.state, event) + quad]; }

fn gap_before(event: u32) -> f32 { return gaps[at(args.gaps, event)]; }

fn pair(a: vec4f, b: vec4f) -> vec4f { return 1.0 / fma(a, b, ONE); }

// Sums eight values over the invocations of each event. Every invocation must call it.
fn sum_over_channels(thread: u32, values: mat2x4f) -> mat2x4f {
    let first = thread / QUADS * (QUADS + 1u);
    let lane = thread % QUADS;
    partial[first + lane] = values[0];
    partial[HALF + first + lane] = values[1];
    workgroupBarrier();
    if thread < 2u * ROWS {
        let row = thread / ROWS * HALF + thread % ROWS * (QUADS + 1u);
        var sum = ZERO;
        for (var other = 0u; other < QUADS; other++) { sum += partial[row + other]; }
        partial[row + QUADS] = sum;
    }
    workgroupBarrier();
    return mat2x4f(partial[first + QUADS], partial[HALF + first + QUADS]);
}

@compute @workgroup_size(THREADS)
fn forward(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = place_of(group, thread);
    let event = min(own.event, own.end - 1u);
    let query = part_of(event, QUERY, own.quad);
    let gate_i = part_of(event, GATE_I, own.quad);
    let v = -2.0 * v_score[quad_at(args.v_score, 0u) + own.quad];
    let rates = rate[quad_at(args.rate, 0u) + own.quad];
    let saves = own.valid && own.quad == 0u && args.scores.rows > 0u;
    var lag = select(0.0, gap_before(event), args.strict != 0u);
    var top = -1e30;
    var total = 0.0;
    var sum = ZERO;
    for (var done = 0u; done < own.most; done += 8u) {
        var eight = mat2x4f();
        for (var n = 0u; n < 8u; n++) {
            if done + n < own.count {
                eight[n / 4u][n % 4u] = dot(v, pair(query, part_of(event - args.strict - done - n, KEY, own.quad)));
            }
        }
        eight = sum_over_channels(thread, eight);
        var new_top = top;
        for (var n = 0u; n < 8u; n++) {
            if done + n < own.count { new_top = max(new_top, eight[n / 4u][n % 4u]); }
        }
        let rescale = exp(max(top - new_top, -60.0));
        top = new_top;
        total *= rescale;
        sum *= rescale;
        for (var n = 0u; n < 8u; n++) {
            if done + n < own.count {
                let j = event - args.strict - done - n;
                let score = eight[n / 4u][n % 4u];
                let share = exp(max(score - top, -60.0));
                total += share;
                sum += share * state_of(j, own.quad) * pair(gate_i, part_of(j, GATE_J, own.quad)) * decay(rates * lag);
                lag += gap_before(j);
                if saves { scores[at(args.scores, event) + 1u + done + n] = score; }
            }
        }
    }
    if own.valid { out[quad_at(args.out, event) + own.quad] = sum / max(total, 1e-30); }
    if saves { scores[at(args.scores, event)] = top + log(max(total, 1e-30)); }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn backward_shares(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = place_of(group, thread);
    let event = min(own.event, own.end - 1u);
    let gate_i = part_of(event, GATE_I, own.quad);
    let rates = rate[quad_at(args.rate, 0u) + own.quad];
    let incoming = d_out[quad_at(args.d_out, event) + own.quad];
    let saved = at(args.scores, event);
    let log_sum = scores[saved];
    let row = at(args.terms, event) / 2u;
    var lag = select(0.0, gap_before(event), args.strict != 0u);
    var mean = vec2f(0.0);
    var d_gate = ZERO;
    for (var done = 0u; done < own.most; done += 8u) {
        var shares = mat2x4f();
        var d_shares = mat2x4f();
        for (var n = 0u; n < 8u; n++) {
            if done + n < own.count {
                let j = event - args.strict - done - n;
                let share = exp(max(scores[saved + 1u + done + n] - log_sum, -60.0));
                let gate = pair(gate_i, part_of(j, GATE_J, own.quad));
                let passed = incoming * gate * decay(rates * lag) * state_of(j, own.quad);
                d_gate += share * passed * (1.0 - gate);
                shares[n / 4u][n % 4u] = share;
                d_shares[n / 4u][n % 4u] = sum4(passed);
                lag += gap_before(j);
            }
        }
        d_shares = sum_over_channels(thread, d_shares);
        // Dividing by the shares' own sum keeps the rounding of `log_sum` out of a difference of near equals.
        mean += vec2f(dot(shares[0], d_shares[0]) + dot(shares[1], d_shares[1]), sum4(shares[0] + shares[1]));
        for (var n = 0u; n < 8u; n++) {
            if own.quad == 0u && done + n < own.count {
                terms[row + 1u + done + n] = vec2f(shares[n / 4u][n % 4u], d_shares[n / 4u][n % 4u]);
            }
        }
    }
    if own.valid { d_pairs[quad_at(args.d_pairs, event) + GATE_I + own.quad] = d_gate; }
    if own.valid && own.quad == 0u { terms[row] = vec2f(mean.x / max(mean.y, 1e-30), 0.0); }
    check_loops();
}

// A pair's beta, and the gradient of its sum of v * r.
fn pair_terms(event: u32, distance: u32) -> vec2f {
    let row = at(args.terms, event) / 2u;
    let term = terms[row + 1u + distance];
    return vec2f(term.x, -2.0 * term.x * (term.y - terms[row].x));
}

@compute @workgroup_size(THREADS)
fn backward_sweeps(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = place_of(group, thread);
    if !own.valid { return; }
    let query = part_of(own.event, QUERY, own.quad);
    var d_query = ZERO;
    var d_v = ZERO;
    // The row's gradients sum to 0, so any constant may be taken from their factors. Taking a typical one keeps the
    // rounding of that sum out of the result.
    let typical = pair(query, part_of(own.event, KEY, own.quad));
    for (var n = 0u; n < own.count; n++) {
        let r = pair(query, part_of(own.event - args.strict - n, KEY, own.quad));
        let weighted = pair_terms(own.event, n).y * (r - typical);
        d_v += weighted;
        d_query += weighted * (r + typical - 1.0);
    }

    let key = part_of(own.event, KEY, own.quad);
    let gate_j = part_of(own.event, GATE_J, own.quad);
    let rates = rate[quad_at(args.rate, 0u) + own.quad];
    var lag = 0.0;
    var d_key = ZERO;
    var d_gate = ZERO;
    var d_h = ZERO;
    for (var i = own.event + args.strict; i < own.end; i++) {
        if i > own.event { lag += gap_before(i); }
        let term = pair_terms(i, i - own.event - args.strict);
        let r = pair(part_of(i, QUERY, own.quad), key);
        let gate = pair(part_of(i, GATE_I, own.quad), gate_j);
        let passed = term.x * d_out[quad_at(args.d_out, i) + own.quad] * gate * decay(rates * lag);
        d_key += term.y * r * (r - 1.0);
        d_gate += passed * (1.0 - gate);
        d_h += passed;
    }

    let twice_v = 2.0 * v_score[quad_at(args.v_score, 0u) + own.quad];
    let index = quad_at(args.d_pairs, own.event) + own.quad;
    d_pairs[index + QUERY] = d_query * twice_v;
    d_pairs[index + KEY] = d_key * twice_v;
    d_pairs[index + GATE_J] = d_gate * state_of(own.event, own.quad);
    d_state[quad_at(args.d_state, own.event) + own.quad] = d_h;
    d_v_score[quad_at(args.d_v_score, own.event) + own.quad] = d_v;
    check_loops();
}
