// Sums rows of `sources` into rows of `out` without atomics, in two levels, since a row may have thousands of entries.
// `sum_runs` overwrites a quad of `partial`, which has a row for every RUN entries, for each of `runs`.
// `sum_rows` overwrites a quad of `out`, from those and from the entries on either side of them.

struct Args {
    sources: array<View, 8>, first_columns: array<vec4u, 8>, weights: View, starts: View, entries: View, runs: View,
    partial: View, out: View,
}

@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read> starts: array<u32>;
@group(0) @binding(4) var<storage, read> entries: array<u32>;
@group(0) @binding(5) var<storage, read> runs: array<u32>;
@group(0) @binding(6) var<storage, read_write> partial: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(8) var<storage, read> sources_0: array<vec4f>;
@group(0) @binding(9) var<storage, read> sources_1: array<vec4f>;
@group(0) @binding(10) var<storage, read> sources_2: array<vec4f>;
@group(0) @binding(11) var<storage, read> sources_3: array<vec4f>;
@group(0) @binding(12) var<storage, read> sources_4: array<vec4f>;
@group(0) @binding(13) var<storage, read> sources_5: array<vec4f>;
@group(0) @binding(14) var<storage, read> sources_6: array<vec4f>;
@group(0) @binding(15) var<storage, read> sources_7: array<vec4f>;

const RUN = 32u;
const SOURCE_SHIFT = 29u;

// What an entry gives to one quad of its row.
fn share_of(entry: u32, out_quad: u32) -> vec4f {
    let part = entry >> SOURCE_SHIFT;
    let row = entry % (1u << SOURCE_SHIFT);
    let source = args.sources[part];
    let is_weighted = part == 0u && args.weights.rows > 0u;
    let quads = source.cols / select(4u, 8u, is_weighted);
    let quad = out_quad - args.first_columns[part].x / 4u;
    let index = quad_at(source, select(row, row / NEIGHBOURS, is_weighted)) + quad;
    var share = ZERO;
    if quad < quads {
        switch part {
            case 0u: {
                share = sources_0[index];
                let weight = at(args.weights, row);
                if is_weighted { share = weights[weight] * share + weights[weight + 1u] * sources_0[index + quads]; }
            }
            case 1u: { share = sources_1[index]; }
            case 2u: { share = sources_2[index]; }
            case 3u: { share = sources_3[index]; }
            case 4u: { share = sources_4[index]; }
            case 5u: { share = sources_5[index]; }
            case 6u: { share = sources_6[index]; }
            default: { share = sources_7[index]; }
        }
    }
    return share;
}

// Four at a time, so that their waits for memory overlap.
fn sum_entries(first: u32, end: u32, quad: u32) -> vec4f {
    var sum = ZERO;
    for (var start = first; start < end; start += 4u) {
        var four = vec4u();
        for (var n = 0u; n < 4u; n++) { // unrolled
            four[n] = entries[at(args.entries, min(start + n, end - 1u))];
        }
        var shares = mat4x4f();
        for (var n = 0u; n < 4u; n++) { // unrolled
            if start + n < end { shares[n] = share_of(four[n], quad); }
        }
        sum += (shares[0] + shares[1]) + (shares[2] + shares[3]);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn sum_runs(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.out.cols);
    if own.x >= args.runs.rows { return; }
    let run = runs[at(args.runs, own.x)];
    partial[quad_at(args.partial, run) + own.y] = sum_entries(run * RUN, (run + 1u) * RUN, own.y);
}

@compute @workgroup_size(THREADS)
fn sum_rows(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.out.cols);
    if own.x >= args.out.rows { return; }
    let first = starts[at(args.starts, own.x)];
    let end = starts[at(args.starts, own.x + 1u)];
    let first_run = (first + RUN - 1u) / RUN;
    let end_run = max(end / RUN, first_run);
    var sum = sum_entries(first, min(end, first_run * RUN), own.y) + sum_entries(end_run * RUN, end, own.y);
    for (var run = first_run; run < end_run; run += 8u) {
        for (var n = 0u; n < 8u; n++) { // unrolled
            sum += select(ZERO, partial[quad_at(args.partial, min(run + n, end_run - 1u)) + own.y], run + n < end_run);
        }
    }
    out[quad_at(args.out, own.x) + own.y] = sum;
    if end_run - first_run > 1024u { check_loops(); }
}
