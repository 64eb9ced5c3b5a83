//! The private folder of one run: the driver, its settings, and the messages of the processes that load it.

use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::protocol::{MESSAGES_FILE, SETTINGS_FILE, Settings};

static DRIVER: &[u8] = include_bytes!(env!("DRIVER_LIBRARY"));

/// Dropping it removes it.
pub struct Folder(TempDir);

impl Folder {
    pub fn unpack(settings: &Settings) -> Result<Self> {
        let parent = env::temp_dir();
        let folder = tempfile::Builder::new()
            .prefix("gpu-stream-check-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .map(Self)
            .and_then(|folder| folder.fill(settings).map(|()| folder))
            .with_context(|| format!("cannot unpack the driver in {parent:?}"))?;
        ensure!(
            !folder.0.path().to_string_lossy().contains([':', ';']),
            "the loader's path cannot hold {parent:?}: set TMPDIR to a folder with no ':' or ';' in its name"
        );
        Ok(folder)
    }

    fn fill(&self, settings: &Settings) -> io::Result<()> {
        let path = self.0.path();
        fs::write(path.join("libcuda.so.1"), DRIVER)?;
        // One file, so that a process that opens both names has one driver.
        symlink("libcuda.so.1", path.join("libcuda.so"))?;
        fs::write(path.join(SETTINGS_FILE), serde_json::to_vec(settings)?)?;
        fs::write(path.join(MESSAGES_FILE), [])
    }

    pub fn open_messages(&self) -> io::Result<File> {
        File::open(self.0.path().join(MESSAGES_FILE))
    }

    /// Makes the loader and the linker find this driver before any other.
    pub fn put_first_on_paths(&self, command: &mut Command) {
        for variable in ["LD_LIBRARY_PATH", "LIBRARY_PATH"] {
            let mut paths = self.0.path().as_os_str().to_owned();
            // An empty entry would stand for the working directory.
            if let Some(others) = env::var_os(variable).filter(|others| !others.is_empty()) {
                paths.push(":");
                paths.push(others);
            }
            command.env(variable, paths);
        }
    }
}
