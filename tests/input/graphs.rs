use grpp_gpu::input::read_edges_from;

fn edges(text: &str) -> String {
    match read_edges_from(text.as_bytes(), "graph") {
        Ok(edges) => edges.iter().map(|edge| format!("{}>{}:{} ", edge.source, edge.target, edge.weight)).collect(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn edge_lists_with_and_without_headers_and_weights() {
    for text in
        ["1,2\n2,3", "# FromNodeId\tToNodeId\n1\t2\n2\t3\n", "u v\n1 2\n2 3\n", "1 2 {}\n2 3 {}\n", "1,2\n\n2,3\n"]
    {
        assert_eq!(edges(text), "1>2:1 2>3:1 ", "{text:?}");
    }
    for text in [
        "u v 0.5\nv u 2\n",
        "Title\n\nWeight;Target;Source;Note\n0,5;v;u;x\n2;u;v;\n",
        "who,whom,much\nu,v,0.5\nv,u,2\n",
        "0,u\n1,v\n\n0,1,0.5\n1,0,2\n",
        "0,u\n1,v\n\n0,1,0,0.25,10,0.75\n1,0,0,2\n",
    ] {
        assert_eq!(edges(text), "u>v:0.5 v>u:2 ", "{text:?}");
    }
    assert_eq!(edges("source,target\n'@a,b\n"), "@a>b:1 ");
    assert_eq!(edges("0,0\n1,1\n\n1,0\n"), "1>0:1 ");
    assert_eq!(edges("0,1\n1,0\n\n0,0\n"), "0>1:1 1>0:1 0>0:1 ");
}

#[test]
fn bad_edge_lists_are_refused() {
    for (text, cause) in [
        ("a,b,1\na,c,-1\n", "graph, line 2: the weight \"-1\""),
        ("a,b,NaN\na,c,1\n", "graph, line 1: the weight \"NaN\""),
        ("a,b,1\na,c", "graph, line 2: the row has 2 cells"),
        ("0,u\n1,v\n\n0,1,0,0.5,10\n", "graph, line 4: the edge should have pairs"),
        ("target,weight\nb,1\n", "use a header"),
        ("0 1 0 1\n1 0 0 0\n", "use a header"),
        ("source,target\n", "no edges"),
    ] {
        assert!(edges(text).contains(cause), "{}", edges(text));
    }
}
