//! A crash after, and a failure of, every file operation in turn.

use std::{io, sync::atomic::AtomicUsize};

use super::{
    disks::{LateFailure, Operation, crash_states, restore, snapshot},
    *,
};
use crate::ErrorKind;

fn survives_every_crash(scene: &Scene) {
    let (old, expected) = (scene.arrays(), uninterrupted());
    let states = crash_states(&scene.disk(), |disk| assert!(scene.run(disk).unwrap().complete));
    assert!(states.len() > 200, "only {} states", states.len());
    for state in &states {
        restore(&scene.disk(), state);
        let found = scene.arrays();
        assert!(found.is_none() || found == old || found.as_ref() == Some(&expected));
        let recorded = Store::find(&archive::partial_path(scene.output())).ok();
        let missing = recorded.map_or(3, |partial| partial.missing_blocks().len() as u64);
        assert!(3 - scene.run(&Unsynced).unwrap().blocks_found_done <= missing);
        scene.assert_done(&expected);
    }
}

#[test]
fn a_job_recovers_from_a_crash_after_any_operation() {
    survives_every_crash(&Scene::new());
}

#[test]
fn an_overwriting_job_recovers_from_a_crash_after_any_operation() {
    survives_every_crash(&Scene::overwriting());
}

#[test]
fn a_job_that_reported_success_survives_a_power_cut() {
    let scene = Scene::new();
    let mut before_the_end = Default::default();
    let states = crash_states(&scene.disk(), |disk| {
        scene.run(disk).unwrap();
        // A mark that is durable at once shows which states come after the job's end.
        before_the_end = snapshot(&scene.disk());
        disk.create_folder(&scene.output().join("mark")).unwrap();
        disk.sync_folder(scene.output()).unwrap();
    });
    let marked: Vec<_> =
        states.iter().filter(|tree| tree.keys().any(|path| path.ends_with("mark"))).collect();
    assert!(!marked.is_empty());
    for state in marked {
        assert!(before_the_end.iter().all(|(path, bytes)| state.get(path) == Some(bytes)));
    }
}

#[test]
fn the_failure_of_any_operation_is_reported_as_the_disks_and_loses_nothing() {
    let (scene, expected) = (Scene::overwriting(), uninterrupted());
    let (start, old) = (snapshot(&scene.disk()), scene.arrays());
    for_each_operation(|failing| {
        restore(&scene.disk(), &start);
        let count = AtomicUsize::new(0);
        let outcome = scene.run(&Hooked(|_: &str, _: &Path, operation: Operation| {
            match count.fetch_add(1, Ordering::SeqCst) == failing {
                true => Err(io::ErrorKind::StorageFull.into()),
                false => operation(),
            }
        }));
        match outcome {
            // What failed was tidying up, or a step that was then repeated.
            Ok(_) => assert_eq!(scene.arrays().as_ref(), Some(&expected)),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Environment, "{error}");
                assert!(error.to_string().contains("no storage space"), "{error}");
                assert_eq!(scene.arrays(), old, "operation {failing}");
            }
        }
        scene.run(&Unsynced).unwrap();
        scene.assert_done(&expected);
        count.into_inner() > failing
    });
}

#[test]
fn a_write_that_is_reported_lost_at_sync_or_at_close_is_the_disks_failure() {
    let (scene, expected) = (Scene::new(), uninterrupted());
    let start = snapshot(&scene.disk());
    for is_told_at_sync in [true, false] {
        for_each_operation(|failing| {
            restore(&scene.disk(), &start);
            let countdown = (failing as isize).into();
            let disk = LateFailure { countdown, is_told_at_sync, owed: None.into() };
            let outcome = scene.run(&disk);
            let has_failed = disk.countdown.into_inner() < 0;
            if has_failed {
                let error = outcome.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Environment, "{error}");
                assert!(error.to_string().contains("quota"), "{error}");
                assert!(!scene.output().exists());
                scene.run(&Unsynced).unwrap();
            }
            scene.assert_done(&expected);
            has_failed
        });
    }
}

#[test]
fn a_disk_without_hard_links_works() {
    for refusal in [io::ErrorKind::Unsupported, io::ErrorKind::CrossesDevices] {
        let scene = Scene::new();
        let disk = Hooked(|name: &str, _: &Path, operation: Operation| match name {
            "link" => Err(refusal.into()),
            _ => operation(),
        });
        scene.run(&disk).unwrap();
        scene.assert_done(&uninterrupted());
    }
}

#[test]
fn a_repair_recovers_from_a_crash_after_any_operation() {
    let (scene, expected) = (Scene::new(), uninterrupted());
    scene.run(&Unsynced).unwrap();
    let signal = Archive::open(scene.output()).unwrap().signals().remove(0);
    let chunk = scene.output().join(format!("Experiments/{signal}/data/1.0"));
    // Another chunk's bytes decode without complaint.
    fs::copy(chunk.with_file_name("0.0"), &chunk).unwrap();
    let repair = |disk: &dyn Disk| scene.repair(disk);
    for state in &crash_states(&scene.disk(), repair) {
        restore(&scene.disk(), state);
        // A run too early may refuse, but must not pass the damage off as sound.
        let _ = scene.run(&Unsynced);
        repair(&Unsynced);
        scene.run(&Unsynced).unwrap();
        scene.assert_done(&expected);
    }
}
