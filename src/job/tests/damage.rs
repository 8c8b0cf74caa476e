//! The loss of any file or folder: it is never passed off as sound, and costs only its own vectors.

use std::{collections::BTreeSet, ffi::OsStr, sync::atomic::AtomicUsize};

use serde_json::Value;

use super::{
    disks::{Operation, Tree, restore, snapshot},
    *,
};
use crate::ErrorKind;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Remove,
    Empty,
    /// One bit of a file, or of every file in a folder.
    Garble,
}

impl Harm {
    fn apply(self, tree: &Tree, target: &Path) -> Tree {
        let mut harmed = tree.clone();
        harmed.retain(|path, bytes| {
            match (self, bytes) {
                _ if !path.starts_with(target) => {}
                (Self::Remove, _) => return false,
                (Self::Empty, _) if path != target => return false,
                (Self::Empty, Some(bytes)) => bytes.clear(),
                (Self::Garble, Some(bytes)) => {
                    let middle = bytes.len() / 2;
                    bytes[middle] ^= 1;
                }
                (_, None) => {}
            }
            true
        });
        harmed
    }
}

/// The block of a chunk of vectors or of a record. The only per-residue chunk is the first block's.
fn block_of(path: &Path) -> Option<u64> {
    let folder = path.parent()?.file_name()?;
    (folder == "data" || folder == "blocks").then_some(path.file_stem()?.to_str()?.parse().ok()?)
}

/// The blocks that have a file at or under `target`.
fn blocks_under(tree: &Tree, target: &Path) -> BTreeSet<u64> {
    tree.keys().filter(|path| path.starts_with(target)).filter_map(|path| block_of(path)).collect()
}

/// The tokens that `blocks` take, given those of each. The first block's per-residue chunk reaches
/// into all the others.
fn tokens_for(blocks: &BTreeSet<u64>, tokens: &[u64]) -> u64 {
    let is_needed = |block: &u64| blocks.contains(block) || blocks.contains(&0);
    (0..tokens.len() as u64).filter(is_needed).map(|block| tokens[block as usize]).sum()
}

/// Of the scene's blocks: the residues of two proteins each, with BOS and EOS.
const TOKENS: [u64; 3] = [10 + 5, 5 + 9, 5];

/// All that is for readers, by path within the archive.
fn for_readers(mut tree: Tree) -> Tree {
    let is_bookkeeping = |part: &OsStr| part == ".infer" || part == "infer-checksums.json";
    tree.retain(|path, _| !path.iter().any(is_bookkeeping));
    tree
}

/// The same of a scene that is mended. Garbled metadata may be an edit, so a copy of it is kept.
fn mended(scene: &Scene, case: &str) -> Tree {
    let mut tree = for_readers(snapshot(&scene.disk()));
    if case.starts_with("Garble") {
        tree.retain(|path, _| !path.to_string_lossy().contains(".displaced-"));
    }
    tree
}

fn chunks(tree: &Tree) -> BTreeSet<&Vec<u8>> {
    let is_chunk = |path: &Path| path.extension().is_some_and(|end| end == "0");
    tree.iter().filter(|(path, _)| is_chunk(path)).filter_map(|(_, bytes)| bytes.as_ref()).collect()
}

/// Calls `trial` on each harm to each file and folder of the scene, with what was harmed.
fn for_each_harm(scene: &Scene, mut trial: impl FnMut(&Tree, &Path, &str)) {
    let start = snapshot(&scene.disk());
    assert!(start.len() > 90, "only {} files and folders", start.len());
    for target in start.keys() {
        for harm in [Harm::Remove, Harm::Empty, Harm::Garble] {
            restore(&scene.disk(), &harm.apply(&start, target));
            trial(&start, target, &format!("{harm:?} {}", target.display()));
        }
    }
}

/// Deletes what a job has kept because nothing told whose it was. Returns whether there was any.
fn delete_unknown(scene: &Scene) -> bool {
    let entries = fs::read_dir(scene.disk()).unwrap().map(|entry| entry.unwrap().path());
    let kept: Vec<_> =
        entries.filter(|path| path.to_string_lossy().contains(".unknown-")).collect();
    kept.iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
    !kept.is_empty()
}

fn is_anything_left(scene: &Scene) -> bool {
    fs::read_dir(scene.output()).is_ok_and(|mut entries| entries.next().is_some())
}

/// Repairs the scene, which must not cost it a chunk.
fn repair_and_keep_chunks(scene: &Scene, case: &str) {
    let before = snapshot(&scene.disk());
    scene.repair(&Unsynced);
    assert_eq!(chunks(&snapshot(&scene.disk())), chunks(&before), "{case}");
}

#[test]
fn any_harm_to_a_finished_archive_is_named_and_costs_only_the_vectors_that_it_hit() {
    let scene = Scene::new();
    scene.run(&Unsynced).unwrap();
    let (expected, files) = (uninterrupted(), for_readers(snapshot(&scene.disk())));
    for_each_harm(&scene, |start, target, case| {
        if is_anything_left(&scene) {
            let refusals = [scene.run(&Unsynced), finish(scene.output(), &Unsynced, &Silent)];
            for refusal in refusals {
                let error = refusal.expect_err(case);
                assert_eq!(error.kind(), ErrorKind::Data, "{case}: {error}");
                assert!(error.to_string().contains("is damaged"), "{case}: {error}");
            }
            repair_and_keep_chunks(&scene, case);
        }
        let summary = scene.run(&Unsynced).expect(case);
        let lost = blocks_under(start, target);
        assert_eq!(summary.blocks_found_done, 3 - lost.len() as u64, "{case}");
        assert_eq!(summary.tokens, tokens_for(&lost, &TOKENS), "{case}");
        assert!(!delete_unknown(&scene) || lost.len() == 3, "{case}");
        scene.assert_done(&expected);
        assert!(mended(&scene, case) == files, "{case}");
    });
}

#[test]
fn any_harm_to_an_unfinished_archive_is_mended_by_its_job_and_costs_only_the_blocks_that_it_hit() {
    let (scene, expected) = (Scene::new(), uninterrupted());
    scene.run(&Unsynced).unwrap();
    let files = for_readers(snapshot(&scene.disk()));
    fs::remove_dir_all(scene.output()).unwrap();
    scene.half_done();
    let mut random = fastrand::Rng::with_seed(13);
    for_each_harm(&scene, |start, target, case| {
        // A repair is not needed, and does no harm.
        if random.bool() && Found::find(scene.output()).is_ok() {
            repair_and_keep_chunks(&scene, case);
        }
        let summary = scene.run(&Unsynced).expect(case);
        let mut lost = blocks_under(start, target);
        lost.insert(1);
        assert_eq!(summary.blocks_found_done, 3 - lost.len() as u64, "{case}");
        assert_eq!(summary.tokens, tokens_for(&lost, &TOKENS), "{case}");
        assert!(!delete_unknown(&scene) || lost.len() == 3, "{case}");
        scene.assert_done(&expected);
        assert!(mended(&scene, case) == files, "{case}");
    });
}

/// The job of the first release's archive, with that archive in place.
fn first_release() -> Scene {
    let mut scene = Scene::new();
    let input = ">a first protein\nMKTAYIAKQR\n>bad\nMK:T\n>b β-strand\nGSHMW\n>c\nM\n";
    fs::write(&scene.settings.input.fasta[0], input).unwrap();
    (scene.settings.input.max_residues, scene.settings.output.layers) = (8, vec![1]);
    let fixture =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/archives/layout1.zspy");
    fs::create_dir(scene.output()).unwrap();
    restore(scene.output(), &snapshot(&fixture));
    scene
}

#[test]
fn no_harm_to_an_archive_of_the_first_release_is_a_dead_end() {
    let scene = first_release();
    let sequences = scene.arrays().unwrap().0;
    for_each_harm(&scene, |start, target, case| {
        if is_anything_left(&scene) {
            scene.run(&Unsynced).expect_err(case);
            repair_and_keep_chunks(&scene, case);
        }
        let summary = scene.run(&Unsynced).expect(case);
        assert_eq!(scene.arrays().expect(case).0, sequences, "{case}");
        // That release kept one header and one manifest, without which no vector can be checked.
        let is_hit = |key: &str| Path::new("out.zspy/.infer").join(key).starts_with(target);
        if !is_hit("job.json") && !is_hit("manifest.json") {
            let tokens = tokens_for(&blocks_under(start, target), &[10 + 7, 3]);
            assert_eq!(summary.tokens, tokens, "{case}");
        }
    });
}

#[test]
fn an_unfinished_archive_of_the_first_release_is_resumed() {
    let scene = first_release();
    let (old, partial) = (scene.arrays().unwrap(), archive::partial_path(scene.output()));
    fs::rename(scene.output(), &partial).unwrap();
    let manifest = partial.join(".infer/manifest.json");
    let blocks = &serde_json::from_slice::<Value>(&fs::read(&manifest).unwrap()).unwrap()["blocks"];
    let records = partial.join(".infer/work-ed0eca03469d7ede/blocks");
    fs::create_dir_all(&records).unwrap();
    fs::write(records.join("0"), blocks[0].to_string()).unwrap();
    fs::remove_file(manifest).unwrap();
    let start = snapshot(&scene.disk());
    assert_eq!(scene.run(&Unsynced).unwrap().tokens, 3);
    assert_eq!(scene.arrays().unwrap().2, old.2);

    // Its records do not check themselves, and one that has lost a chunk must not count.
    restore(&scene.disk(), &start);
    let mut record = blocks[0].clone();
    record.as_object_mut().unwrap().retain(|key, _| !key.starts_with("residues"));
    fs::write(records.join("0"), record.to_string()).unwrap();
    assert_eq!(scene.run(&Unsynced).unwrap().tokens, 3 + 20);
    assert_eq!(scene.arrays().unwrap().0, old.0);
}

/// As a scratch disk's purge does: all that is older than the first block, and empty folders.
fn purge(partial: &Path) {
    let mut tree = snapshot(partial);
    tree.retain(|path, _| block_of(path).is_some());
    let folders: Vec<_> = tree.keys().flat_map(|path| path.ancestors().skip(1)).collect();
    let folders: Vec<_> = folders.into_iter().map(|folder| (folder.to_owned(), None)).collect();
    tree.extend(folders);
    tree.remove(Path::new(""));
    restore(partial, &tree);
}

#[test]
fn a_purge_of_all_that_ingest_wrote_costs_no_vector_and_lets_no_other_job_in() {
    let scene = Scene::new();
    purge(&scene.half_done().root);
    let mut other = scene.settings.clone();
    other.input.max_residues = 9;
    let error = run_on(&other, &Unsynced).unwrap_err();
    assert!(error.to_string().contains("holds a different job"), "{error}");
    assert_eq!(scene.run(&Unsynced).unwrap().tokens, TOKENS[1]);
    scene.assert_done(&uninterrupted());
}

#[test]
fn mending_a_purged_archive_recovers_from_a_crash_after_any_operation() {
    let (scene, expected) = (Scene::new(), uninterrupted());
    purge(&scene.half_done().root);
    let work = |disk: &dyn Disk| assert!(scene.run(disk).unwrap().complete);
    let states = disks::crash_states(&scene.disk(), work);
    let is_mending =
        |tree: &&Tree| tree.keys().any(|path| path.ends_with("out.zspy.partial/.zgroup"));
    for state in states.iter().filter(is_mending).step_by(5) {
        restore(&scene.disk(), state);
        assert!(scene.run(&Unsynced).unwrap().tokens <= TOKENS[1]);
        scene.assert_done(&expected);
    }
}

#[test]
fn a_chunk_without_a_record_gives_way_to_the_fresh_one() {
    let scene = Scene::new();
    let store = scene.half_done();
    fs::remove_file(store.root.join(store.record_key(2))).unwrap();
    let chunk = store.root.join("Experiments/mean_layer03/data/2.0");
    fs::write(&chunk, vec![0; fs::read(&chunk).unwrap().len()]).unwrap();
    assert_eq!(scene.run(&Unsynced).unwrap().tokens, TOKENS[1] + TOKENS[2]);
    scene.assert_done(&uninterrupted());
}

#[test]
fn what_is_lost_while_the_job_runs_is_made_again_before_it_ends() {
    let lost = [
        ("Sequences/id/0", 0),
        (".infer/job.json", 0),
        (".zattrs", 0),
        ("Experiments/mean_layer03/data/2.0", TOKENS[2]),
    ];
    for (key, tokens) in lost {
        let scene = Scene::new();
        let (root, links) = (scene.half_done().root, AtomicUsize::new(0));
        let summary = scene.run(&Hooked(|name: &str, path: &Path, operation: Operation| {
            if name == "link"
                && path.ends_with("blocks/1")
                && links.fetch_add(1, Ordering::SeqCst) == 0
            {
                fs::remove_file(root.join(key)).unwrap();
            }
            operation()
        }));
        assert_eq!(summary.expect(key).tokens, TOKENS[1] + tokens, "{key}");
        scene.assert_done(&uninterrupted());
    }
}

#[test]
fn a_folder_in_the_place_of_a_file_and_the_reverse_are_moved_and_kept() {
    let scene = Scene::new();
    let root = scene.half_done().root;
    fs::remove_dir_all(root.join("Sequences/id")).unwrap();
    fs::write(root.join("Sequences/id"), "mine").unwrap();
    for key in [".zattrs", "Experiments/mean_layer03/data/2.0"] {
        fs::remove_file(root.join(key)).unwrap();
        fs::create_dir(root.join(key)).unwrap();
        fs::write(root.join(key).join("notes"), "mine").unwrap();
    }
    scene.run(&Unsynced).unwrap();
    scene.assert_done(&uninterrupted());
    let tree = snapshot(scene.output());
    assert_eq!(tree.values().flatten().filter(|bytes| *bytes == b"mine").count(), 3);
}

#[test]
fn only_a_check_of_everything_reads_a_large_file_that_nothing_has_touched() {
    struct BytesRead(AtomicUsize);
    impl Progress for BytesRead {
        fn advance(&self, amount: u64) {
            self.0.fetch_add(amount as usize, Ordering::SeqCst);
        }
    }
    const CHUNK_BYTES: usize = 4096 * 48 * 4;
    let mut scene = Scene::new();
    scene.settings.output.compression = archive::Compression::None;
    scene.run(&Unsynced).unwrap();
    let store = Store::find(scene.output()).unwrap();
    let check = |depth| {
        let read = BytesRead(AtomicUsize::new(0));
        let findings = archive::check(&store, depth, &read).unwrap();
        (read.0.into_inner() / CHUNK_BYTES, findings.damage.len())
    };
    assert_eq!([check(Depth::Touched), check(Depth::Everything)], [(0, 0), (1, 0)]);

    // Another file of the same size and the same modification time.
    let chunk = store.root.join("residues.zspy/Experiments/layer03/data/0.0");
    let other = scene.folder.path().join("other");
    fs::write(&other, vec![0; CHUNK_BYTES]).unwrap();
    let modified = fs::metadata(&chunk).unwrap().modified().unwrap();
    fs::File::open(&other).unwrap().set_modified(modified).unwrap();
    fs::rename(other, chunk).unwrap();
    assert_eq!([check(Depth::Touched), check(Depth::Glance)], [(1, 1), (1, 1)]);
}

#[test]
fn chunks_of_a_job_that_nothing_names_are_kept_unless_overwritten() {
    for overwrite in [false, true] {
        let mut scene = Scene::new();
        fs::remove_dir_all(scene.half_done().root.join(".infer")).unwrap();
        (scene.settings.input.max_residues, scene.settings.run.overwrite) = (4, overwrite);
        scene.run(&Unsynced).unwrap();
        scene.run(&Unsynced).unwrap();
        assert_eq!(delete_unknown(&scene), !overwrite);
        assert_eq!(fs::read_dir(scene.disk()).unwrap().count(), 1);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_given_up_by_a_repair() {
    let scene = Scene::new();
    scene.run(&Unsynced).unwrap();
    for key in
        ["Experiments/mean_layer03/data/1.0", "Experiments/mean_layer03/data/2.0", "Sequences/id/0"]
    {
        let path = scene.output().join(key);
        fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink(&path, &path).unwrap();
    }
    assert!(scene.run(&Unsynced).unwrap_err().to_string().contains("verify --repair"));
    scene.repair(&Unsynced);
    assert_eq!(scene.run(&Unsynced).unwrap().tokens, TOKENS[1] + TOKENS[2]);
    scene.assert_done(&uninterrupted());
}
