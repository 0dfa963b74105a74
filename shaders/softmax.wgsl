// One chunk of a streaming softmax over logits + relu(strength) * sigmoid(affinity) and, with targets, the likelihood
// of the intensities that it shares out. Sixty-four invocations share a row, and overwrite it in every output.

struct Args {
    logits: View, column_weights: View, dead: View, affinity: View, heads: View, log_total: View, targets: View,
    gaps: View, growth: View, d_growth: View, d_heads: View, nll: View, count: u32, add: u32, weight: f32,
}

@group(0) @binding(2) var<storage, read_write> logits: array<f32>;
@group(0) @binding(3) var<storage, read> column_weights: array<f32>;
@group(0) @binding(4) var<storage, read> dead: array<u32>;
@group(0) @binding(5) var<storage, read> affinity: array<f32>;
@group(0) @binding(6) var<storage, read> heads: array<f32>;
@group(0) @binding(7) var<storage, read_write> log_total: array<f32>;
@group(0) @binding(8) var<storage, read> targets: array<u32>;
@group(0) @binding(9) var<storage, read> gaps: array<f32>;
@group(0) @binding(10) var<storage, read> growth: array<f32>;
@group(0) @binding(11) var<storage, read_write> d_growth: array<f32>;
@group(0) @binding(12) var<storage, read_write> d_heads: array<vec4f>;
@group(0) @binding(13) var<storage, read_write> nll: array<f32>;

const LANES = 64u;
const MOST_RISE = 8.0;
const POOL = THREADS;

// Joins parts of (the largest logit, the sum of exponentials below it, a plain sum).
fn merge(a: vec3f, b: vec3f) -> vec3f {
    let top = max(a.x, b.x);
    return vec3f(top, a.y * exp(max(a.x - top, -80.0)) + b.y * exp(max(b.x - top, -80.0)), a.z + b.z);
}

// Every invocation must call it.
fn merge_row(own: Invocation, part: vec3f) -> vec3f {
    let top = reduce(own, vec4f(part.x), 1u, LANES, true).x;
    return vec3f(top, sum_lanes(own, vec4f(part.y * exp(max(part.x - top, -80.0)), part.z, 0.0, 0.0), LANES).xy);
}

fn column_weight(row: u32, column: u32) -> f32 {
    if args.dead.rows > 0u && ((dead[at(args.dead, row) + column / 32u] >> (column % 32u)) & 1u) != 0u { return 0.0; }
    if args.column_weights.rows == 0u { return 1.0; }
    return column_weights[args.column_weights.offset + column];
}

fn closeness(row: u32, column: u32) -> f32 {
    if args.affinity.rows == 0u { return 0.0; }
    return sigmoid(vec4f(affinity[at(args.affinity, row) + column])).x;
}

fn chance(row: u32, column: u32, log_sum: f32) -> f32 {
    return column_weight(row, column) * exp(clamp(logits[at(args.logits, row) + column] - log_sum, -60.0, 0.0));
}

fn rise(column: u32, gap: f32) -> f32 { return growth[at(args.growth, column)] * gap; }

// The mean of exp from 0 to x, held level past MOST_RISE, and that mean's slope.
fn mean_exp(x: f32) -> vec2f {
    let end = exp(clamp(x, -60.0, MOST_RISE));
    if abs(x) < 0.25 {
        let slope = 0.5 + x * (1.0 / 3.0 + x * (1.0 / 8.0 + x * (1.0 / 30.0 + x * (1.0 / 144.0 + x / 840.0))));
        return vec2f(end - x * slope, slope);
    }
    let mean = (end - 1.0 + end * max(x - MOST_RISE, 0.0)) / x;
    return vec2f(mean, (end - mean) / x);
}

@compute @workgroup_size(THREADS)
fn softmax(own: Invocation) {
    let lane = own.thread % LANES;
    let wanted = flat_group(own.group) * (THREADS / LANES) + own.thread / LANES;
    let row = min(wanted, args.logits.rows - 1u);
    let first = at(args.logits, row);
    let cols = select(0u, args.logits.cols, wanted == row);
    let leads = wanted == row && lane == 0u;
    let pull = max(heads[at(args.heads, row) + 1u], 0.0);
    var chosen = NONE;
    if args.targets.rows > 0u { chosen = targets[at(args.targets, row)]; }

    var part = vec3f(-1e30, 0.0, 0.0);
    if args.add != 0u && lane == 0u { part = vec3f(log_total[at(args.log_total, row)], 1.0, 0.0); }
    for (var column = lane; column < cols; column += LANES) {
        var logit = 0.0;
        if column < args.count {
            logit = logits[first + column] + pull * closeness(row, column);
            let weight = column_weight(row, column);
            if weight > 0.0 { part = merge(part, vec3f(logit, weight, select(0.0, logit, column == chosen))); }
        }
        logits[first + column] = logit;
    }
    let whole = merge_row(own, part);
    let log_sum = whole.x + log(max(whole.y, 1e-30));
    if leads { log_total[at(args.log_total, row)] = log_sum; }

    if args.targets.rows > 0u {
        let gap = gaps[at(args.gaps, row)];
        let level = min(heads[at(args.heads, row)], 20.0);
        let flat = exp(level) * gap;
        let fired = f32(chosen != NONE);
        var mean = 0.0;
        for (var column = lane; column < min(cols, args.count); column += LANES) {
            mean += chance(row, column, log_sum) * mean_exp(rise(column, gap)).x;
        }
        mean = sum_lanes(own, vec4f(mean), LANES).x;

        var d_pull = 0.0;
        for (var column = lane; column < cols; column += LANES) {
            // Of the logit and the growth.
            var gradients = vec2f(0.0);
            if column < args.count {
                let grown = mean_exp(rise(column, gap));
                let slopes = vec2f(fired + flat * (grown.x - mean), flat * grown.y);
                let at_target = f32(column == chosen) * vec2f(1.0, f32(rise(column, gap) < MOST_RISE));
                gradients = args.weight * (chance(row, column, log_sum) * slopes - at_target);
                d_pull += gradients.x * closeness(row, column);
            }
            logits[first + column] = gradients.x;
            d_growth[at(args.d_growth, row) + column] = gradients.y * gap;
        }
        d_pull = sum_lanes(own, vec4f(d_pull), LANES).x;
        if leads {
            var loss = flat * mean;
            if chosen != NONE { loss -= level + min(rise(chosen, gap), MOST_RISE) + whole.z - log_sum; }
            let d_level = args.weight * (flat * mean - fired);
            d_heads[quad_at(args.d_heads, row)] = vec4f(d_level, select(0.0, d_pull, pull > 0.0), 0.0, 0.0);
            nll[at(args.nll, row)] = loss;
        }
    }
    check_loops();
}
