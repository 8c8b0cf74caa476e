//! Disks that fail, pause, or lose power.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::OsString,
    fs::{self, File},
    io::{self, Seek},
    os::{
        fd::{AsRawFd, RawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicIsize, Ordering},
    },
};

use crate::archive::Disk;

/// The real file system without its syncs, which only a power cut could tell apart.
pub(super) struct Unsynced;

impl Disk for Unsynced {
    fn sync_file(&self, _: &File, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        fs::metadata(path).map(drop)
    }
}

/// Drops the bytes of one write, as a network file system over its quota does, and says so only
/// to the descriptor that wrote them: when it is synced, or else when it is closed.
pub(super) struct LateFailure {
    /// The writes that are yet to succeed.
    pub(super) countdown: AtomicIsize,
    pub(super) is_told_at_sync: bool,
    pub(super) owed: Mutex<Option<RawFd>>,
}

impl LateFailure {
    fn tell(&self, file: &File) -> io::Result<()> {
        match self.owed.lock().unwrap().take_if(|owed| *owed == file.as_raw_fd()) {
            Some(_) => Err(io::ErrorKind::QuotaExceeded.into()),
            None => Ok(()),
        }
    }
}

impl Disk for LateFailure {
    fn append(&self, file: &File, path: &Path, bytes: &[u8]) -> io::Result<()> {
        if self.countdown.fetch_sub(1, Ordering::SeqCst) != 0 {
            return Unsynced.append(file, path, bytes);
        }
        *self.owed.lock().unwrap() = Some(file.as_raw_fd());
        Ok(())
    }

    fn sync_file(&self, file: &File, _: &Path) -> io::Result<()> {
        if self.is_told_at_sync { self.tell(file) } else { Ok(()) }
    }

    fn close(&self, file: File, _: &Path) -> io::Result<()> {
        self.tell(&file)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        Unsynced.sync_folder(path)
    }
}

/// Passes each operation through a hook, with its name and path, and a way to carry it out.
pub(super) struct Hooked<F>(pub(super) F);

pub(super) type Operation<'a> = &'a dyn Fn() -> io::Result<()>;

impl<F: Fn(&str, &Path, Operation) -> io::Result<()> + Sync> Disk for Hooked<F> {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.0("create_folder", path, &|| Unsynced.create_folder(path))
    }

    fn create_file(&self, path: &Path) -> io::Result<File> {
        let file = OnceCell::new();
        self.0("create_file", path, &|| Unsynced.create_file(path).map(|it| drop(file.set(it))))?;
        Ok(file.into_inner().expect("a hook that succeeds has carried the operation out"))
    }

    fn append(&self, file: &File, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.0("append", path, &|| Unsynced.append(file, path, bytes))
    }

    /// The hook gets the descriptor's own file, and "sync" only if it wrote all of that.
    fn sync_file(&self, mut file: &File, _: &Path) -> io::Result<()> {
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let wrote_all = file.stream_position()? == file.metadata()?.len();
        self.0(if wrote_all { "sync" } else { "sync of another's writes" }, &path, &|| Ok(()))
    }

    fn close(&self, _: File, path: &Path) -> io::Result<()> {
        self.0("close", path, &|| Ok(()))
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.0("sync", path, &|| Unsynced.sync_folder(path))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0("link", to, &|| Unsynced.link(from, to))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0("rename", to, &|| Unsynced.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0("remove", path, &|| Unsynced.remove(path))
    }
}

/// The contents of a folder by relative path: a file's bytes, or `None` for a folder.
pub(super) type Tree = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// A folder's entries: the inode of each, and whether it is a folder.
type Listing = BTreeMap<OsString, (u64, bool)>;

/// Files and folders by inode, each as it was when it was last looked at.
#[derive(Default)]
struct Inodes {
    files: HashMap<u64, Vec<u8>>,
    folders: HashMap<u64, Listing>,
    /// Held open, so that no inode number is used twice.
    pins: HashMap<u64, File>,
}

impl Inodes {
    fn look_at(&mut self, path: &Path, is_deep: bool) {
        let inode = self.pin(path);
        if path.is_file() {
            self.files.insert(inode, fs::read(path).unwrap());
            return;
        }
        let mut listing = Listing::new();
        for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
            listing.insert(entry.file_name(), (self.pin(&entry.path()), entry.path().is_dir()));
            if is_deep {
                self.look_at(&entry.path(), true);
            }
        }
        self.folders.insert(inode, listing);
    }

    fn pin(&mut self, path: &Path) -> u64 {
        let inode = fs::metadata(path).unwrap().ino();
        self.pins.entry(inode).or_insert_with(|| File::open(path).unwrap());
        inode
    }
}

/// Adds the tree under `folder`, taking each inode from where `source` says.
fn walk<'a>(
    folder: u64,
    path: &Path,
    source: &mut impl FnMut(bool) -> &'a Inodes,
    tree: &mut Tree,
) {
    for (name, &(inode, is_folder)) in source(true).folders.get(&folder).into_iter().flatten() {
        let bytes =
            (!is_folder).then(|| source(false).files.get(&inode).cloned().unwrap_or_default());
        tree.insert(path.join(name), bytes);
        if is_folder {
            walk(inode, &path.join(name), source, tree);
        }
    }
}

/// Runs `work`, and returns what `root` could hold after a crash that follows any one operation:
/// with nothing lost, as by a kill; with all that was not synced lost; and with the unsynced
/// bytes lost but a seeded choice of folders written early.
pub(super) fn crash_states(root: &Path, work: impl FnOnce(&dyn Disk)) -> BTreeSet<Tree> {
    let mut durable = Inodes::default();
    durable.look_at(root, true);
    let top = durable.pin(root);
    let state = Mutex::new((durable, BTreeSet::new(), fastrand::Rng::with_seed(1)));
    work(&Hooked(|name: &str, path: &Path, operation: Operation| {
        let (durable, states, random) = &mut *state.lock().unwrap();
        operation()?;
        if name == "close" {
            return Ok(());
        }
        if name == "sync" {
            durable.look_at(path, false);
        }
        let mut current = Inodes::default();
        current.look_at(root, true);
        for early in [1.0, 0.0, 0.7] {
            let mut source =
                |is_folder: bool| match early == 1.0 || is_folder && random.f32() < early {
                    true => &current,
                    false => &*durable,
                };
            let mut tree = Tree::new();
            walk(top, Path::new(""), &mut source, &mut tree);
            states.insert(tree);
        }
        Ok(())
    }));
    state.into_inner().unwrap().1
}

/// Makes `root` hold `tree` and nothing else.
pub(super) fn restore(root: &Path, tree: &Tree) {
    fs::remove_dir_all(root).unwrap();
    fs::create_dir(root).unwrap();
    for (path, bytes) in tree {
        match bytes {
            Some(bytes) => fs::write(root.join(path), bytes).unwrap(),
            None => fs::create_dir(root.join(path)).unwrap(),
        }
    }
}

/// What `root` holds now.
pub(super) fn snapshot(root: &Path) -> Tree {
    let (mut current, mut tree) = (Inodes::default(), Tree::new());
    current.look_at(root, true);
    let top = current.pin(root);
    walk(top, Path::new(""), &mut |_| &current, &mut tree);
    tree
}
