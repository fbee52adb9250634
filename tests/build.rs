//! Copies examples out of the manual, so that the tests run the very code that it shows.
//!
//! `PAGE.rs` gets all Rust blocks of a page, and `PAGE.first.rs` the first.

use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../docs");
    let directory = PathBuf::from(env::var("OUT_DIR")?);
    for file in fs::read_dir("../docs")? {
        let file = file?;
        if file.path().extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let (page, copy) = (fs::read_to_string(file.path())?, directory.join(file.file_name()));
        let blocks = page.split("```").filter(|block| block.starts_with("rust"));
        let blocks: Vec<_> = blocks.filter_map(|block| Some(block.split_once('\n')?.1)).collect();
        if let Some(first) = blocks.first() {
            fs::write(copy.with_extension("first.rs"), first)?;
            fs::write(copy.with_extension("rs"), blocks.concat())?;
        }
    }
    Ok(())
}
