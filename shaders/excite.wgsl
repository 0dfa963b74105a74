// Pairwise excitation and decay: out_i = sum over j <= i of beta_ij h_j gate_ij exp(-rate (t_i - t_j)).
// Workgroup (x, y) owns ROWS events of window y, each with LANES invocations, of which the first own a quad of
// channels each. All outputs are overwritten.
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
const ROWS = THREADS / LANES;
const POOL = THREADS;
// Parts of a row of `pairs`.
const QUERY = 0u;
const GATE_I = QUADS;
const KEY = 2u * QUADS;
const GATE_J = 3u * QUADS;

// An invocation that is not `valid` repeats another's event or quad, and writes nothing.
struct Place {
    event: u32,
    quad: u32,
    valid: bool,
    end: u32,
    // Pairs in this event's row, and in the workgroup's longest.
    count: u32,
    most: u32,
}

fn place_of(own: Invocation) -> Place {
    let span = at(args.spans, own.group.y);
    let start = spans[span] + args.strict;
    let first = spans[span + 1u] + own.group.x * ROWS;
    let end = spans[span + 2u];
    let event = first + own.thread / LANES;
    let quad = own.thread % LANES;
    let valid = quad < QUADS && event < end;
    let most = select(0u, min(end, first + ROWS) - start, first < end);
    return Place(min(event, end - 1u), min(quad, QUADS - 1u), valid, end, select(0u, event + 1u - start, valid), most);
}

// The earlier events of four pairs, from the row's pair `done` on, and which of those pairs exist.
struct Four { events: vec4u, exist: vec4<bool> }

fn four_pairs(place: Place, done: u32) -> Four {
    let distances = done + vec4u(0u, 1u, 2u, 3u);
    let exist = distances < vec4u(place.count);
    return Four(select(vec4u(place.event), place.event - args.strict - distances, exist), exist);
}

fn part_of(event: u32, part: u32, quad: u32) -> vec4f { return pairs[quad_at(args.pairs, event) + part + quad]; }

fn state_of(event: u32, quad: u32) -> vec4f { return state[quad_at(args.state, event) + quad]; }

fn gap_before(event: u32) -> f32 { return gaps[at(args.gaps, event)]; }

fn pair(a: vec4f, b: vec4f) -> vec4f { return 1.0 / fma(a, b, ONE); }

@compute @workgroup_size(THREADS)
fn forward(own: Invocation) {
    let place = place_of(own);
    let event = place.event;
    let quad = place.quad;
    let query = part_of(event, QUERY, quad);
    let gate_i = part_of(event, GATE_I, quad);
    let v = select(ZERO, -2.0 * v_score[quad_at(args.v_score, 0u) + quad], place.valid);
    let rates = rate[quad_at(args.rate, 0u) + quad];
    let saves = place.valid && quad == 0u && args.scores.rows > 0u;
    var lag = select(0.0, gap_before(event), args.strict != 0u);
    var top = -1e30;
    var total = 0.0;
    var sum = ZERO;
    for (var done = 0u; done < place.most; done += 4u) {
        let four = four_pairs(place, done);
        var four_scores = ZERO;
        var passed = mat4x4f();
        for (var n = 0u; n < 4u; n++) { // unrolled
            let j = four.events[n];
            four_scores[n] = dot(v, pair(query, part_of(j, KEY, quad)));
            passed[n] = state_of(j, quad) * pair(gate_i, part_of(j, GATE_J, quad)) * decay(rates * lag);
            lag += gap_before(j);
        }
        four_scores = select(vec4f(-1e30), sum_lanes(own, four_scores, LANES), four.exist);
        let new_top = max(top, max4(four_scores));
        let rescale = exp(max(top - new_top, -60.0));
        let shares = select(ZERO, exp(max(four_scores - new_top, vec4f(-60.0))), four.exist);
        top = new_top;
        total = total * rescale + sum4(shares);
        sum = add_product(sum * rescale, passed, shares);
        for (var n = 0u; n < 4u; n++) { // unrolled
            if saves && four.exist[n] { scores[at(args.scores, event) + 1u + done + n] = four_scores[n]; }
        }
    }
    if place.valid { out[quad_at(args.out, event) + quad] = sum / max(total, 1e-30); }
    if saves { scores[at(args.scores, event)] = top + log(max(total, 1e-30)); }
    check_loops();
}

@compute @workgroup_size(THREADS)
fn backward_shares(own: Invocation) {
    let place = place_of(own);
    let event = place.event;
    let quad = place.quad;
    let gate_i = part_of(event, GATE_I, quad);
    let rates = rate[quad_at(args.rate, 0u) + quad];
    let incoming = select(ZERO, d_out[quad_at(args.d_out, event) + quad], place.valid);
    let saved = at(args.scores, event);
    let log_sum = scores[saved];
    let row = at(args.terms, event) / 2u;
    var lag = select(0.0, gap_before(event), args.strict != 0u);
    var mean = vec2f(0.0);
    var d_gate = ZERO;
    for (var done = 0u; done < place.most; done += 4u) {
        let four = four_pairs(place, done);
        var shares = ZERO;
        var d_shares = ZERO;
        for (var n = 0u; n < 4u; n++) { // unrolled
            let j = four.events[n];
            let score = scores[saved + select(0u, 1u + done + n, four.exist[n])];
            let gate = pair(gate_i, part_of(j, GATE_J, quad));
            let passed = incoming * gate * decay(rates * lag) * state_of(j, quad);
            shares[n] = select(0.0, exp(max(score - log_sum, -60.0)), four.exist[n]);
            d_shares[n] = sum4(passed);
            d_gate += shares[n] * passed * (1.0 - gate);
            lag += gap_before(j);
        }
        d_shares = sum_lanes(own, d_shares, LANES);
        // Dividing by the shares' own sum keeps the rounding of `log_sum` out of a difference of near equals.
        mean += vec2f(dot(shares, d_shares), sum4(shares));
        for (var n = 0u; n < 4u; n++) { // unrolled
            if quad == 0u && four.exist[n] { terms[row + 1u + done + n] = vec2f(shares[n], d_shares[n]); }
        }
    }
    if place.valid { d_pairs[quad_at(args.d_pairs, event) + GATE_I + quad] = d_gate; }
    if place.valid && quad == 0u { terms[row] = vec2f(mean.x / max(mean.y, 1e-30), 0.0); }
    check_loops();
}

// A pair's beta, and the gradient of its sum of v * r.
fn pair_terms(event: u32, distance: u32) -> vec2f {
    let row = at(args.terms, event) / 2u;
    let term = terms[row + 1u + distance];
    return vec2f(term.x, -2.0 * term.x * (term.y - terms[row].x));
}

@compute @workgroup_size(THREADS)
fn backward_sweeps(own: Invocation) {
    let place = place_of(own);
    if !place.valid { return; }
    let query = part_of(place.event, QUERY, place.quad);
    var d_query = ZERO;
    var d_v = ZERO;
    // The row's gradients sum to 0, so any constant may be taken from their factors. Taking a typical one keeps the
    // rounding of that sum out of the result.
    let typical = pair(query, part_of(place.event, KEY, place.quad));
    for (var n = 0u; n < place.count; n++) {
        let r = pair(query, part_of(place.event - args.strict - n, KEY, place.quad));
        let weighted = pair_terms(place.event, n).y * (r - typical);
        d_v += weighted;
        d_query += weighted * (r + typical - 1.0);
    }

    let key = part_of(place.event, KEY, place.quad);
    let gate_j = part_of(place.event, GATE_J, place.quad);
    let rates = rate[quad_at(args.rate, 0u) + place.quad];
    var lag = 0.0;
    var d_key = ZERO;
    var d_gate = ZERO;
    var d_h = ZERO;
    for (var i = place.event + args.strict; i < place.end; i++) {
        if i > place.event { lag += gap_before(i); }
        let term = pair_terms(i, i - place.event - args.strict);
        let r = pair(part_of(i, QUERY, place.quad), key);
        let gate = pair(part_of(i, GATE_I, place.quad), gate_j);
        let passed = term.x * d_out[quad_at(args.d_out, i) + place.quad] * gate * decay(rates * lag);
        d_key += term.y * r * (r - 1.0);
        d_gate += passed * (1.0 - gate);
        d_h += passed;
    }

    let twice_v = 2.0 * v_score[quad_at(args.v_score, 0u) + place.quad];
    let index = quad_at(args.d_pairs, place.event) + place.quad;
    d_pairs[index + QUERY] = d_query * twice_v;
    d_pairs[index + KEY] = d_key * twice_v;
    d_pairs[index + GATE_J] = d_gate * state_of(place.event, place.quad);
    d_state[quad_at(args.d_state, place.event) + place.quad] = d_h;
    d_v_score[quad_at(args.d_v_score, place.event) + place.quad] = d_v;
    check_loops();
}
