//! What the summary says when the disk sets the pace.

use std::{fs::File, io, thread, time::Duration};

use super::*;

/// Takes its time over each chunk of vectors.
struct SlowChunks;

impl Disk for SlowChunks {
    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        if to.extension().is_some_and(|column| column == "0") {
            thread::sleep(Duration::from_millis(100));
        }
        fs::hard_link(from, to)
    }

    fn sync_file(&self, _: &File, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_device_that_waits_for_the_writers_is_reported_with_the_flags_that_help() {
    let mut scene = Scene::new();
    fs::write(scene.folder.path().join("in.fasta"), ">p\nMKTAYIAK\n".repeat(30)).unwrap();
    scene.settings.run.batch_tokens = Some(1);
    scene.settings.output.chunk_rows = Some(1);
    scene.settings.output.dtype = archive::Storage::F16;
    let mut summary = scene.run(&SlowChunks).unwrap();

    let said = summary.slowdowns().concat();
    assert!(
        said.contains("waited") && said.contains("--compression none, --per-residue=false"),
        "{said}"
    );
    assert!(summary.writer_wait_seconds < summary.embed_seconds);
    summary.writer_wait_seconds = 0.0;
    assert!(summary.slowdowns().is_empty());
}
