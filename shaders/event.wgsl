// nll = gain . integrated - log(softplus(latent . table[target] + bias[target]) + gain . at_target), with the gradients
// of weight * nll. A row of `channels` has at_target, then integrated. Sixteen invocations share an interval. All
// outputs are overwritten.

struct Args {
    latent: View, latent_rows: View, table: View, bias: View, targets: View, weights: View, gain: View, channels: View,
    nll: View, d_latent: View, d_target: View, d_gain: View,
}

@group(0) @binding(2) var<storage, read> latent: array<vec4f>;
@group(0) @binding(3) var<storage, read> table: array<vec4f>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;
@group(0) @binding(5) var<storage, read> targets: array<u32>;
@group(0) @binding(6) var<storage, read> weights: array<f32>;
@group(0) @binding(7) var<storage, read> gain: array<f32>;
@group(0) @binding(8) var<storage, read> channels: array<f32>;
@group(0) @binding(9) var<storage, read> latent_rows: array<u32>;
@group(0) @binding(10) var<storage, read_write> nll: array<f32>;
@group(0) @binding(11) var<storage, read_write> d_latent: array<vec4f>;
@group(0) @binding(12) var<storage, read_write> d_target: array<vec4f>;
@group(0) @binding(13) var<storage, read_write> d_gain: array<f32>;

const POOL = THREADS;
const LANES = 16u;

// For a gain of 1: a channel's intensity at the target, and its integral.
fn unit(interval: u32, channel: u32) -> vec2f {
    let first = at(args.channels, interval) + channel;
    return vec2f(channels[first], channels[first + args.gain.cols]);
}

@compute @workgroup_size(THREADS)
fn event(own: Invocation) {
    let wanted = flat_group(own.group) * (THREADS / LANES) + own.thread / LANES;
    let i = min(wanted, args.targets.rows - 1u);
    let lane = own.thread % LANES;
    var vector = quad_at(args.latent, i);
    if args.latent_rows.rows > 0u { vector = quad_at(args.latent, latent_rows[at(args.latent_rows, i)]); }
    let quads = args.latent.cols / 4u;
    let fired = targets[at(args.targets, i)] != NONE;
    let node = select(0u, targets[at(args.targets, i)], fired);

    var product = 0.0;
    for (var quad = lane; quad < quads; quad += LANES) {
        product += dot(latent[vector + quad], table[quad_at(args.table, node) + quad]);
    }
    let gains = select(0u, args.gain.cols, args.gain.rows > 0u);
    var weighed = vec2f(0.0);
    for (var channel = lane; channel < gains; channel += LANES) {
        weighed += gain[at(args.gain, i) + channel] * unit(i, channel);
    }
    // The logit, the channels' intensity and their integral.
    let sums = sum_lanes(own, vec4f(product, weighed, 0.0), LANES);
    if wanted != i { return; }

    let logit = sums.x + bias[at(args.bias, node)];
    let soft = softplus(vec4f(max(logit, -30.0)));
    let log_latent = select(log(soft.value.x), logit, logit < -30.0);
    let log_edges = log(max(sums.y, 1e-30));
    let total = max(log_latent, log_edges) + log1p(decay(vec4f(abs(log_latent - log_edges)))).x;
    let weight = weights[at(args.weights, i)];
    let d_logit = select(0.0, -weight * soft.slope.x / soft.value.x * exp(max(log_latent - total, -80.0)), fired);

    for (var quad = lane; quad < quads; quad += LANES) {
        d_latent[quad_at(args.d_latent, i) + quad] = d_logit * table[quad_at(args.table, node) + quad];
        d_target[quad_at(args.d_target, i) + quad] = d_logit * latent[vector + quad];
    }
    for (var channel = lane; args.d_gain.rows > 0u && channel < gains; channel += LANES) {
        let values = unit(i, channel);
        d_gain[at(args.d_gain, i) + channel] = weight * (values.y - select(0.0, values.x * exp(-total), fired));
    }
    if lane == 0u {
        d_target[quad_at(args.d_target, i) + quads] = vec4f(d_logit, 0.0, 0.0, 0.0);
        nll[at(args.nll, i)] = sums.z - select(0.0, total, fired);
    }
}
