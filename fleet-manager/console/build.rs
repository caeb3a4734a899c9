//! Compresses `web/` and the chart library, and lists them for `include!`.

use std::error::Error;
use std::fmt::Write as _;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write as _;
use std::path::PathBuf;
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;
use walkdir::WalkDir;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=web");
    let mut files = vec![("plotly.js".to_owned(), chart_library()?)];
    for entry in WalkDir::new("web").sort_by_file_name() {
        let path = entry?.into_path();
        if path.is_file() {
            files.push((path.strip_prefix("web")?.display().to_string(), fs::read(&path)?));
        }
    }
    let (out, mut list) = (PathBuf::from(env::var("OUT_DIR")?), String::new());
    for (number, (path, content)) in files.iter().enumerate() {
        let kind = match path.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            // An editor's leftovers.
            _ => continue,
        };
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(content)?;
        fs::write(out.join(format!("{number}.gz")), packed.finish()?)?;
        let tag = format!("W/\"{:x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(content));
        writeln!(
            list,
            "File {{ path: {path:?}, kind: {kind:?}, tag: {tag:?}, gzip: include_bytes!(\"{number}.gz\") }},"
        )?;
    }
    Ok(fs::write(out.join("files.rs"), format!("&[{list}]"))?)
}

/// Its makers' crate gives it as the first of two script elements.
fn chart_library() -> Result<Vec<u8>, Box<dyn Error>> {
    let elements = plotly::Plot::offline_js_sources();
    let first = elements.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    let script = first.map(|(script, _)| script).filter(|script| script.contains("plotly.js v"));
    Ok(script.ok_or("the plotly crate does not give plotly.js first")?.into())
}
