// One chunk of a streaming softmax over logits + relu(strength) * sigmoid(affinity). Sixty-four invocations share
// a row, and overwrite its `logits`, `log_total` and `d_strength`.

struct Args {
    logits: View, column_weights: View, dead: View, affinity: View, strength: View, log_total: View, targets: View,
    d_strength: View, count: u32, add: u32, weight: f32,
}

@group(0) @binding(2) var<storage, read_write> logits: array<f32>;
@group(0) @binding(3) var<storage, read> column_weights: array<f32>;
@group(0) @binding(4) var<storage, read> dead: array<u32>;
@group(0) @binding(5) var<storage, read> affinity: array<f32>;
@group(0) @binding(6) var<storage, read> strength: array<f32>;
@group(0) @binding(7) var<storage, read_write> log_total: array<f32>;
@group(0) @binding(8) var<storage, read> targets: array<u32>;
@group(0) @binding(9) var<storage, read_write> d_strength: array<f32>;

const LANES = 64u;

var<workgroup> parts: array<vec3f, THREADS>;

// Joins parts of (the largest logit, the sum of exponentials below it, a plain sum).
fn join(a: vec3f, b: vec3f) -> vec3f {
    let top = max(a.x, b.x);
    return vec3f(top, a.y * exp(max(a.x - top, -80.0)) + b.y * exp(max(b.x - top, -80.0)), a.z + b.z);
}

// Every invocation must call it.
fn join_row(thread: u32, part: vec3f) -> vec3f {
    workgroupBarrier();
    parts[thread] = part;
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if thread % LANES < reach { parts[thread] = join(parts[thread], parts[thread + reach]); }
    }
    workgroupBarrier();
    return parts[thread - thread % LANES];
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

@compute @workgroup_size(THREADS)
fn softmax(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = flat_group(group) * (THREADS / LANES) + thread / LANES;
    let row = min(own, args.logits.rows - 1u);
    let first = at(args.logits, row);
    let cols = select(0u, args.logits.cols, own == row);
    let pull = max(strength[at(args.strength, row)], 0.0);
    var chosen = NONE;
    if args.targets.rows > 0u { chosen = targets[at(args.targets, row)]; }

    var part = vec3f(-1e30, 0.0, 0.0);
    if args.add != 0u && thread % LANES == 0u { part = vec3f(log_total[at(args.log_total, row)], 1.0, 0.0); }
    for (var column = thread % LANES; column < cols; column += LANES) {
        var logit = 0.0;
        if column < args.count {
            logit = logits[first + column] + pull * closeness(row, column);
            let weight = column_weight(row, column);
            if weight > 0.0 { part = join(part, vec3f(logit, weight, select(0.0, logit, column == chosen))); }
        }
        logits[first + column] = logit;
    }
    let whole = join_row(thread, part);
    var result = whole.x + log(max(whole.y, 1e-30));

    var d_pull = 0.0;
    for (var column = thread % LANES; args.targets.rows > 0u && column < min(cols, args.count); column += LANES) {
        let chance = column_weight(row, column) * exp(clamp(logits[first + column] - result, -60.0, 0.0));
        let gradient = select(args.weight * (chance - f32(column == chosen)), 0.0, chosen == NONE);
        logits[first + column] = gradient;
        d_pull += gradient * closeness(row, column);
    }
    d_pull = join_row(thread, vec3f(0.0, 0.0, d_pull)).z;
    if own == row && thread % LANES == 0u {
        if args.targets.rows > 0u { result = select(result - whole.z, 0.0, chosen == NONE); }
        log_total[at(args.log_total, row)] = result;
        if args.d_strength.rows > 0u { d_strength[at(args.d_strength, row)] = select(0.0, d_pull, pull > 0.0); }
    }
    check_loops();
}
