//! Where the bytes come from: a file, a pipe, or a generator.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use gpu_stream::{Error, Result};
use rayon::prelude::*;

/// One thread cannot read as fast as a GPU uploads, so each takes this much of a chunk.
const SHARE: usize = 512 << 10;
const GENERATED_LEN: u64 = 256 << 20;
/// Generated data repeats after this many bytes. It is odd, so no two of its blocks are alike.
const PERIOD: usize = 100_003;

pub enum Input {
    Generated {
        pattern: Vec<u8>,
        len: u64,
    },
    File {
        path: PathBuf,
        file: File,
        len: u64,
    },
    /// A pipe, a device, or a file that does not know its length, as in `/proc`. It can be read only once.
    Stream {
        path: PathBuf,
        file: File,
    },
}

impl Input {
    pub fn generated() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self::Generated { pattern: (0..PERIOD).map(|_| random.u8(..)).collect(), len: GENERATED_LEN }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let (path, file) = (path.to_owned(), File::open(path)?);
            let metadata = file.metadata()?;
            match metadata.len() {
                _ if metadata.is_dir() => Err(io::Error::from(io::ErrorKind::IsADirectory)),
                len if metadata.is_file() && ends_at(&file, len) => Ok(Self::File { path, file, len }),
                _ => Ok(Self::Stream { path, file }),
            }
        };
        open().map_err(|error| unreadable(path, &error))
    }

    /// The length, which is known exactly if the input can be read again.
    pub fn len(&self) -> Option<u64> {
        match self {
            Self::Generated { len, .. } | Self::File { len, .. } => Some(*len),
            Self::Stream { .. } => None,
        }
    }

    /// Reads on from `offset`, and gives the number of bytes. Only the end of the input leaves `chunk` less than full.
    pub fn read(&self, offset: u64, chunk: &mut [u8]) -> Result<usize> {
        match self {
            Self::Generated { pattern, len } => in_shares(chunk, offset, *len, |share, offset| {
                repeat(pattern, offset, share);
                Ok(())
            }),
            Self::File { path, file, len } => in_shares(chunk, offset, *len, |share, offset| {
                let read = fill(share, |rest, done| read_at(file, rest, offset + done as u64));
                match read.map_err(|error| unreadable(path, &error))? {
                    read if read < share.len() => Err(unreadable(path, &"it shrank while it was being read")),
                    _ => Ok(()),
                }
            }),
            Self::Stream { path, file } => {
                fill(chunk, |rest, _| (&*file).read(rest)).map_err(|error| unreadable(path, &error))
            }
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Generated { len, .. } => write!(f, "generated data, {len} bytes"),
            Self::File { path, len, .. } => write!(f, "{}, {len} bytes", path.display()),
            Self::Stream { path, .. } => write!(f, "{}, of unknown length", path.display()),
        }
    }
}

fn unreadable(path: &Path, cause: &dyn fmt::Display) -> Error {
    Error::other(format!("cannot read {}: {cause}", path.display()))
}

/// Whether the byte before `len` is the file's last.
fn ends_at(file: &File, len: u64) -> bool {
    read_at(file, &mut [0; 2], len.saturating_sub(1)).is_ok_and(|read| read as u64 == len.min(1))
}

/// Has several threads produce the bytes from `offset`, up to `end` or until `chunk` is full.
fn in_shares(
    chunk: &mut [u8],
    offset: u64,
    end: u64,
    produce: impl Fn(&mut [u8], u64) -> Result<()> + Sync,
) -> Result<usize> {
    let len = (end - offset).min(chunk.len() as u64) as usize;
    let shares = chunk[..len].par_chunks_mut(SHARE).enumerate();
    shares.try_for_each(|(index, share)| produce(share, offset + (index * SHARE) as u64))?;
    Ok(len)
}

fn repeat(pattern: &[u8], offset: u64, target: &mut [u8]) {
    let rest = &pattern[(offset % pattern.len() as u64) as usize..];
    let (first, later) = target.split_at_mut(rest.len().min(target.len()));
    first.copy_from_slice(&rest[..first.len()]);
    later.chunks_mut(pattern.len()).for_each(|part| part.copy_from_slice(&pattern[..part.len()]));
}

/// Calls `read`, with what is left of `target` and the bytes so far, until `target` is full or the input ends.
fn fill(target: &mut [u8], mut read: impl FnMut(&mut [u8], usize) -> io::Result<usize>) -> io::Result<usize> {
    let mut done = 0;
    while done < target.len() {
        match read(&mut target[done..], done) {
            Ok(0) => break,
            Ok(more) => done += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}

fn read_at(file: &File, target: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, target, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, target, offset);
}
