// An elementwise function; the cases follow `Function`. One invocation overwrites one quad of `out`.

struct Args {
    a: View, b: View, out: View, function: u32, factor: f32,
}

@group(0) @binding(2) var<storage, read> a: array<vec4f>;
@group(0) @binding(3) var<storage, read> b: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(THREADS)
fn map(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.out.cols);
    if own.x >= args.out.rows { return; }
    let index = quad_at(args.out, own.x) + own.y;
    var first = ZERO;
    var second = ZERO;
    if args.a.rows > 0u { first = a[quad_at(args.a, own.x) + own.y]; }
    if args.b.rows > 0u { second = b[quad_at(args.b, own.x) + own.y]; }
    let gate = sigmoid(second);
    switch args.function {
        case 1u: { out[index] *= 1.0 - first * first; }
        case 2u: { out[index] = first * gate * (1.0 + second * (1.0 - gate)); }
        case 3u: { out[index] += args.factor * (first - out[index]); }
        default: { out[index] = ZERO; }
    }
}
