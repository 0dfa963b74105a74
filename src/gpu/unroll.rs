//! Writes out the loops that a shader marks as unrolled. WGSL has no way to ask a compiler for that.

const MARK: &str = "{ // unrolled";

/// A marked loop is `for (var NAME = 0u; NAME < COUNT; NAME++) { // unrolled`, and ends at the next line with its own
/// indentation. `constant` gives the value of a named COUNT.
pub fn unroll(source: &str, constant: &dyn Fn(&str) -> u32) -> String {
    let (mut lines, mut text) = (source.lines(), String::new());
    while let Some(line) = lines.next() {
        if !line.ends_with(MARK) {
            text.extend([line, "\n"]);
            continue;
        }
        let (indent, head) = line.split_once("for (var ").expect("a marked loop");
        let (name, head) = head.split_once(" = 0u; ").expect("a loop from 0");
        let count = head.split_once(" < ").and_then(|bound| bound.1.split_once(';')).expect("a bound").0;
        let end = format!("{indent}}}");
        let body = unroll(&lines.by_ref().take_while(|line| *line != end).collect::<Vec<_>>().join("\n"), constant);
        for index in 0..count.trim_end_matches('u').parse().unwrap_or_else(|_| constant(count)) {
            text += &format!("{indent}{{ const {name} = {index}u;\n{body}{end}\n");
        }
    }
    text
}
