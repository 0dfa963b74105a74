// nll = the edges' integral - log(softplus(latent . table[target] + bias[target]) + the edges' intensity), with the
// gradients of weight * nll. Sixteen invocations share an interval, one for each edge rate. All outputs are overwritten.

struct Args {
    latent: View, latent_rows: View, table: View, bias: View, targets: View, weights: View, gain: View, field: View,
    edge_rate: View, nll: View, d_latent: View, d_target: View, d_gain: View,
}

@group(0) @binding(2) var<storage, read> latent: array<vec4f>;
@group(0) @binding(3) var<storage, read> table: array<vec4f>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;
@group(0) @binding(5) var<storage, read> targets: array<u32>;
@group(0) @binding(6) var<storage, read> weights: array<f32>;
@group(0) @binding(7) var<storage, read> gain: array<f32>;
@group(0) @binding(8) var<storage, read> field: array<f32>;
@group(0) @binding(9) var<storage, read> edge_rate: array<f32>;
@group(0) @binding(10) var<storage, read_write> nll: array<f32>;
@group(0) @binding(11) var<storage, read_write> d_latent: array<vec4f>;
@group(0) @binding(12) var<storage, read_write> d_target: array<vec4f>;
@group(0) @binding(13) var<storage, read_write> d_gain: array<f32>;
@group(0) @binding(14) var<storage, read> latent_rows: array<u32>;

const POOL = THREADS;

@compute @workgroup_size(THREADS)
fn event(own: Invocation) {
    let wanted = flat_group(own.group) * (THREADS / EDGE_RATES) + own.thread / EDGE_RATES;
    let i = min(wanted, args.targets.rows - 1u);
    let lane = own.thread % EDGE_RATES;
    var vector = quad_at(args.latent, i);
    if args.latent_rows.rows > 0u { vector = quad_at(args.latent, latent_rows[at(args.latent_rows, i)]); }
    let quads = args.latent.cols / 4u;
    let fired = targets[at(args.targets, i)] != NONE;
    let node = select(0u, targets[at(args.targets, i)], fired);

    var product = 0.0;
    for (var quad = lane; quad < quads; quad += EDGE_RATES) {
        product += dot(latent[vector + quad], table[quad_at(args.table, node) + quad]);
    }
    // For a gain of 1: this rate's intensity at the target, and its integral over live nodes.
    var unit = vec2f(0.0);
    var scale = 0.0;
    if args.gain.rows > 0u {
        let row = at(args.field, i);
        let rate = edge_rate[args.edge_rate.offset + lane];
        let elapsed = rate * field[row + 2u * EDGE_RATES];
        unit = vec2f(field[row + lane] * rate * exp(-min(elapsed, 60.0)), field[row + EDGE_RATES + lane] * spent(elapsed));
        scale = gain[at(args.gain, i) + lane];
    }
    // The logit, the edges' intensity and their integral.
    let sums = sum_lanes(own, vec4f(product, scale * unit, 0.0), EDGE_RATES);
    if wanted != i { return; }

    let logit = sums.x + bias[at(args.bias, node)];
    let soft = softplus(vec4f(max(logit, -30.0)));
    let log_latent = select(log(soft.value.x), logit, logit < -30.0);
    let log_edges = log(max(sums.y, 1e-30));
    let total = max(log_latent, log_edges) + log1p(decay(vec4f(abs(log_latent - log_edges)))).x;
    let weight = weights[at(args.weights, i)];
    let d_logit = select(0.0, -weight * soft.slope.x / soft.value.x * exp(max(log_latent - total, -80.0)), fired);

    for (var quad = lane; quad < quads; quad += EDGE_RATES) {
        d_latent[quad_at(args.d_latent, i) + quad] = d_logit * table[quad_at(args.table, node) + quad];
        d_target[quad_at(args.d_target, i) + quad] = d_logit * latent[vector + quad];
    }
    if args.d_gain.rows > 0u {
        d_gain[at(args.d_gain, i) + lane] = weight * (unit.y - select(0.0, unit.x * exp(-total), fired));
    }
    if lane == 0u {
        d_target[quad_at(args.d_target, i) + quads] = vec4f(d_logit, 0.0, 0.0, 0.0);
        nll[at(args.nll, i)] = sums.z - select(0.0, total, fired);
    }
}
