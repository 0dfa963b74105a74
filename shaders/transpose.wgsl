// out = source transposed, for the recurrences to read their weights in order. One invocation writes one quad.

struct Args {
    source: View, out: View,
}

@group(0) @binding(2) var<storage, read> source: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(THREADS)
fn flip(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.out.cols);
    if own.x >= args.out.rows { return; }
    let first = at(args.source, 4u * own.y) + own.x;
    let step = args.source.stride;
    out[quad_at(args.out, own.x) + own.y] =
        vec4f(source[first], source[first + step], source[first + 2u * step], source[first + 3u * step]);
}
