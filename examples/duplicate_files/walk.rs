//! One step of the walk through a tree of folders and symbolic links.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use concrt_example_support::with_path;

/// A file, folder or link that is still to be visited.
pub struct Place {
    /// A path with no link before its last part.
    path: PathBuf,
    /// The links that were followed on the way here.
    links: Arc<[PathBuf]>,
}

impl Place {
    pub fn root(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.canonicalize().map_err(with_path(path))?, links: Arc::default() })
    }
}

/// The links that have been followed. Links between many folders, as package managers make them,
/// can form billions of paths, so each link is followed only once.
pub type Followed = Mutex<HashSet<PathBuf>>;

/// Returns the size and the path of a regular file. For a folder or a link, this adds the places
/// that it leads to to `more`. Anything else, such as a named pipe, is ignored.
pub fn visit(
    place: Place,
    more: &mut Vec<Place>,
    followed: &Followed,
) -> io::Result<Option<(u64, PathBuf)>> {
    let Place { path, links } = place;
    let explain = with_path(path.clone());
    let metadata = path.symlink_metadata().map_err(&explain)?;
    if metadata.is_dir() {
        for entry in path.read_dir().map_err(&explain)? {
            more.push(Place { path: entry.map_err(&explain)?.path(), links: links.clone() });
        }
    } else if metadata.is_symlink() {
        let target = path.canonicalize().map_err(&explain)?;
        let links: Arc<[_]> = links.iter().cloned().chain([path.clone()]).collect();
        if links.iter().any(|link| link.starts_with(&target)) {
            return Err(explain(io::Error::other("the link closes a loop, and is not followed")));
        }
        if followed.lock().expect("nothing panics under it").insert(path) {
            more.push(Place { path: target, links });
        }
    } else if metadata.is_file() {
        return Ok(Some((metadata.len(), path)));
    }
    Ok(None)
}
