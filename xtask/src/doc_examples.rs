//! The examples in the documentation, as one program for a GPU host that has no rustdoc.
//!
//! With no argument the program lists them, and with one it runs that example as its `main`. It
//! holds the `no_run` examples too, since all that they lack is a GPU.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use xshell::Shell;

/// The pages that src/lib.rs hands to rustdoc.
fn pages(library: &str) -> impl Iterator<Item = &str> {
    library
        .lines()
        .filter_map(|line| line.strip_prefix("#[doc = include_str!(\"../")?.strip_suffix("\")]"))
}

/// The Rust blocks of a Markdown text that should run, each with the line that it starts on.
fn runnable_blocks<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<(usize, String)> {
    let (mut blocks, mut lines) = (Vec::new(), (1..).zip(lines));
    while let Some((number, line)) = lines.next() {
        let Some(attributes) = line.strip_prefix("```") else { continue };
        let code = lines.by_ref().map(|(_, line)| line).take_while(|&line| line != "```");
        let code: Vec<_> = code.map(|line| line.strip_prefix("# ").unwrap_or(line)).collect();
        if attributes.split(',').all(|word| ["", "rust", "no_run"].contains(&word)) {
            blocks.push((number, code.join("\n")));
        }
    }
    blocks
}

fn doc_text(source_line: &str) -> &str {
    let line = source_line.trim_start();
    line.strip_prefix("/// ").or_else(|| line.strip_prefix("//! ")).unwrap_or_default()
}

pub fn source(shell: &Shell) -> Result<String> {
    let sources = xshell::cmd!(shell, "git ls-files src/*.rs").quiet().read()?;
    let (library, mut examples) = (shell.read_file("src/lib.rs")?, String::new());
    for path in sources.lines().chain(pages(&library)) {
        let text = shell.read_file(path)?;
        let blocks = match Path::new(path).extension().is_some_and(|extension| extension == "rs") {
            true => runnable_blocks(text.lines().map(doc_text)),
            false => runnable_blocks(text.lines()),
        };
        for (line, code) in blocks {
            let call = if code.contains("fn main(") { "main()" } else { "" };
            writeln!(examples, "(\"{path}:{line}\", || (|| {{\n{code}\n{call}}})().report()),")?;
        }
    }
    Ok(format!(
        "use std::process::{{ExitCode, Termination}};
        const EXAMPLES: &[(&str, fn() -> ExitCode)] = &[{examples}];
        fn main() -> ExitCode {{
            let Some(wanted) = std::env::args().nth(1) else {{
                return EXAMPLES.iter().for_each(|(name, _)| println!(\"{{name}}\")).report();
            }};
            EXAMPLES.iter().find(|(name, _)| *name == wanted).expect(\"no such example\").1()
        }}"
    ))
}
