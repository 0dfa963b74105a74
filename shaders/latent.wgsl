// z[i, p] = dropout(sigmoid(base)) + dropout(own + excitation) * exp(-rate * tau[i, p]), and gain = softplus(edge).
// An invocation owns one quad of an interval in `forward`, and of an event in `backward`. It overwrites.

struct Args {
    events: View, intervals: View, keys: View, heads: View, edge: View, excitation: View, rate: View, tau: View,
    z: View, gain: View, d_z: View, d_gain: View, d_heads: View, d_excitation: View, dropout: f32,
}

@group(0) @binding(2) var<storage, read> events: array<u32>;
@group(0) @binding(3) var<storage, read> intervals: array<u32>;
@group(0) @binding(4) var<storage, read> keys: array<u32>;
@group(0) @binding(5) var<storage, read> heads: array<vec4f>;
@group(0) @binding(6) var<storage, read> edge: array<vec4f>;
@group(0) @binding(7) var<storage, read> excitation: array<vec4f>;
@group(0) @binding(8) var<storage, read> rate: array<vec4f>;
@group(0) @binding(9) var<storage, read> tau: array<f32>;
@group(0) @binding(10) var<storage, read_write> z: array<vec4f>;
@group(0) @binding(11) var<storage, read_write> gain: array<vec4f>;
@group(0) @binding(12) var<storage, read> d_z: array<vec4f>;
@group(0) @binding(13) var<storage, read> d_gain: array<vec4f>;
@group(0) @binding(14) var<storage, read_write> d_heads: array<vec4f>;
@group(0) @binding(15) var<storage, read_write> d_excitation: array<vec4f>;

const DROP_BASE = 3u;
const DROP_EXCITATION = 4u;

fn mask(event: u32, purpose: u32, quad: u32) -> vec4f {
    if args.keys.rows == 0u { return ONE; }
    return dropout_scales(keys[at(args.keys, event)], purpose, quad, args.dropout);
}

fn decay_at(interval: u32, point: u32, quad: u32) -> vec4f {
    return decay(rate[quad_at(args.rate, 0u) + quad] * tau[at(args.tau, interval) + point]);
}

@compute @workgroup_size(THREADS)
fn forward(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quads = args.rate.cols / 4u;
    let own = owned_quad(group, thread, args.rate.cols);
    if own.x >= args.events.rows { return; }
    let event = events[at(args.events, own.x)];
    let head = quad_at(args.heads, event) + own.y;
    let mu = sigmoid(heads[head]) * mask(event, DROP_BASE, own.y);
    var sum = ZERO;
    if args.heads.cols > args.rate.cols { sum = heads[head + quads]; }
    if args.excitation.rows > 0u { sum += excitation[quad_at(args.excitation, event) + own.y]; }
    sum *= mask(event, DROP_EXCITATION, own.y);
    for (var point = 0u; point < args.tau.cols; point++) {
        z[quad_at(args.z, own.x) + point * quads + own.y] = mu + sum * decay_at(own.x, point, own.y);
    }
    for (var quad = own.y; quad < args.edge.cols / 4u; quad += quads) {
        gain[quad_at(args.gain, own.x) + quad] = softplus(edge[quad_at(args.edge, event) + quad]).value;
    }
}

@compute @workgroup_size(THREADS)
fn backward(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quads = args.rate.cols / 4u;
    let own = owned_quad(group, thread, args.rate.cols);
    if own.x >= args.intervals.rows { return; }
    let interval = intervals[at(args.intervals, own.x)];
    var d_mu = ZERO;
    var d_sum = ZERO;
    for (var point = 0u; interval != NONE && point < args.tau.cols; point++) {
        let incoming = d_z[quad_at(args.d_z, interval) + point * quads + own.y];
        d_mu += incoming;
        d_sum += incoming * decay_at(interval, point, own.y);
    }
    let mu = sigmoid(heads[quad_at(args.heads, own.x) + own.y]);
    let row = quad_at(args.d_heads, own.x);
    let head = row + args.edge.cols / 4u + own.y;
    d_sum *= mask(own.x, DROP_EXCITATION, own.y);
    d_heads[head] = d_mu * mask(own.x, DROP_BASE, own.y) * mu * (1.0 - mu);
    if args.heads.cols > args.rate.cols { d_heads[head + quads] = d_sum; }
    if args.d_excitation.rows > 0u { d_excitation[quad_at(args.d_excitation, own.x) + own.y] = d_sum; }
    for (var quad = own.y; quad < args.edge.cols / 4u; quad += quads) {
        var gradient = ZERO;
        if interval != NONE {
            gradient = d_gain[quad_at(args.d_gain, interval) + quad] * sigmoid(edge[quad_at(args.edge, own.x) + quad]);
        }
        d_heads[row + quad] = gradient;
    }
}
