// h(tau) = o tanh(goal + (cell - goal) exp(-delta tau)). One invocation owns one quad of one interval. It overwrites
// `hidden` or, given `d_state`, reads the gradient from `hidden` and overwrites that.

struct Args {
    state: View, tau: View, hidden: View, d_state: View,
}

@group(0) @binding(2) var<storage, read> state: array<vec4f>;
@group(0) @binding(3) var<storage, read> tau: array<f32>;
@group(0) @binding(4) var<storage, read_write> hidden: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> d_state: array<vec4f>;

@compute @workgroup_size(THREADS)
fn nhp_hidden(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quads = args.state.cols / 16u;
    let own = owned_quad(group, thread, 4u * quads);
    if own.x >= args.state.rows { return; }
    let index = quad_at(args.state, own.x) + own.y;
    let goal = state[index + quads];
    let excess = state[index] - goal;
    let output = state[index + 3u * quads];
    var sums = mat4x4f();
    for (var point = 0u; point < args.tau.cols; point++) {
        let exponent = min(state[index + 2u * quads] * tau[at(args.tau, own.x) + point], vec4f(44.0));
        let left = decay(exponent);
        let shown = safe_tanh(goal + excess * left);
        let place = quad_at(args.hidden, own.x) + point * quads + own.y;
        if args.d_state.rows == 0u {
            hidden[place] = output * shown;
        } else {
            let d_cell = hidden[place] * output * (1.0 - shown * shown);
            sums += mat4x4f(d_cell * left, d_cell * (1.0 - left), -d_cell * excess * left * exponent, hidden[place] * shown);
        }
    }
    if args.d_state.rows == 0u { return; }
    for (var part = 0u; part < 4u; part++) { // unrolled
        d_state[quad_at(args.d_state, own.x) + part * quads + own.y] = sums[part];
    }
}
