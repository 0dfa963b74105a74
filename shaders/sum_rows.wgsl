// Column sums, weighted or of squares. Workgroup (x, y) owns `lanes` columns of row y of `out`, and sums every
// `out.rows`-th band of rows. The engine runs it twice: into partial sums, then into one row.

struct Args {
    source: View, weights: View, out: View, lanes: u32, square: u32, add: u32,
}

@group(0) @binding(2) var<storage, read> source: array<f32>;
@group(0) @binding(3) var<storage, read> weights: array<f32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

var<workgroup> sums: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn sum_rows(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let column = group.x * args.lanes + thread % args.lanes;
    let band = THREADS / args.lanes;
    var sum = 0.0;
    if column < args.source.cols {
        for (var row = group.y * band + thread / args.lanes; row < args.source.rows; row += band * args.out.rows) {
            var value = source[at(args.source, row) + column];
            if args.square != 0u { value *= value; }
            if args.weights.rows > 0u { value *= weights[at(args.weights, row)]; }
            sum += value;
        }
    }
    sums[thread] = sum;
    for (var reach = THREADS / 2u; reach >= args.lanes; reach /= 2u) {
        workgroupBarrier();
        if thread < reach { sums[thread] += sums[thread + reach]; }
    }
    if thread < args.lanes && column < args.source.cols {
        let index = at(args.out, group.y) + column;
        out[index] = sums[thread] + select(0.0, out[index], args.add != 0u);
    }
    check_loops();
}
