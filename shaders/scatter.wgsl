// Adds rows of `source` to rows of `out` without atomics, in two levels, since one row may have thousands of entries.
// `sum_chunks` overwrites a quad of `partial` (chunks x width); `add_chunks` adds to a quad of `out`.

struct Args {
    source: View, weights: View, rows: View, row_chunks: View, chunks: View, entries: View, partial: View, out: View,
}

@group(0) @binding(2) var<storage, read> source: array<vec4f>;
@group(0) @binding(3) var<storage, read> weights: array<f32>;
@group(0) @binding(4) var<storage, read> rows: array<u32>;
@group(0) @binding(5) var<storage, read> row_chunks: array<u32>;
@group(0) @binding(6) var<storage, read> chunks: array<u32>;
@group(0) @binding(7) var<storage, read> entries: array<u32>;
@group(0) @binding(8) var<storage, read_write> partial: array<vec4f>;
@group(0) @binding(9) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(THREADS)
fn sum_chunks(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.partial.cols);
    if own.x >= args.partial.rows { return; }
    let end = chunks[at(args.chunks, own.x + 1u)];
    var sum = ZERO;
    for (var index = chunks[at(args.chunks, own.x)]; index < end; index++) {
        let entry = entries[at(args.entries, index)];
        if args.weights.rows > 0u {
            let left = quad_at(args.source, entry / NEIGHBOURS) + own.y;
            let weight = at(args.weights, entry);
            sum += weights[weight] * source[left] + weights[weight + 1u] * source[left + args.partial.cols / 4u];
        } else {
            sum += source[quad_at(args.source, entry) + own.y];
        }
    }
    partial[quad_at(args.partial, own.x) + own.y] = sum;
}

@compute @workgroup_size(THREADS)
fn add_chunks(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.partial.cols);
    if own.x >= args.rows.rows { return; }
    let end = row_chunks[at(args.row_chunks, own.x + 1u)];
    var sum = ZERO;
    for (var chunk = row_chunks[at(args.row_chunks, own.x)]; chunk < end; chunk++) {
        sum += partial[quad_at(args.partial, chunk) + own.y];
    }
    out[quad_at(args.out, rows[at(args.rows, own.x)]) + own.y] += sum;
    if end - row_chunks[at(args.row_chunks, own.x)] > 1024u { check_loops(); }
}
