// out[i] = dropout(table[rows[i] - first_row]) + feature[i] * direction
// One invocation overwrites one quad of `out`, unless its row lies outside this part of the table.

struct Args {
    table: View, rows: View, keys: View, feature: View, direction: View, out: View, first_row: u32, purpose: u32,
    dropout: f32,
}

@group(0) @binding(2) var<storage, read> table: array<vec4f>;
@group(0) @binding(3) var<storage, read> rows: array<u32>;
@group(0) @binding(4) var<storage, read> keys: array<u32>;
@group(0) @binding(5) var<storage, read> feature: array<f32>;
@group(0) @binding(6) var<storage, read> direction: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(THREADS)
fn gather(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = owned_quad(group, thread, args.out.cols);
    if own.x >= args.out.rows { return; }
    var row = own.x;
    if args.rows.rows > 0u { row = rows[at(args.rows, own.x)]; }
    row -= args.first_row;
    if row >= args.table.rows { return; }
    var value = table[quad_at(args.table, row) + own.y];
    if args.keys.rows > 0u { value *= dropout_scales(keys[at(args.keys, own.x)], args.purpose, own.y, args.dropout); }
    if args.direction.rows > 0u {
        value += feature[at(args.feature, own.x)] * direction[quad_at(args.direction, 0u) + own.y];
    }
    out[quad_at(args.out, own.x) + own.y] = value;
}
