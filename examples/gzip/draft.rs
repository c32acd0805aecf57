//! A result that gets its name only when it is whole, and is never more readable than its input.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tempfile::NamedTempFile;

/// A temporary file beside the output. It is removed on a failure, and on Unix also on Ctrl-C,
/// `kill` or a hangup.
pub struct Draft {
    part: NamedTempFile,
    output: PathBuf,
    /// The file whose permissions it takes.
    model: Option<Metadata>,
    may_overwrite: bool,
    is_interrupted: Arc<AtomicBool>,
}

impl Draft {
    /// `None` for an output that cannot be replaced, such as a pipe, and so must be written in place.
    pub fn of(output: &Path, input: &Path, may_overwrite: bool) -> io::Result<Option<Self>> {
        if output == "-" {
            return Ok(None);
        } else if !may_overwrite && output.exists() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        // A link like `/dev/stdout` stands for a file that somebody has open.
        let is_descriptor =
            output.is_symlink() && ["/dev", "/proc"].iter().any(|root| output.starts_with(root));
        let output = match output.symlink_metadata() {
            Err(_) => output.into(),
            Ok(_) if is_descriptor || !output.is_file() => return Ok(None),
            // A rename would not ask whether the file is read-only.
            Ok(_) => File::options().append(true).open(output).and(output.canonicalize())?,
        };
        let model = [input, &output].into_iter().find(|&path| path != "-" && path.is_file());
        let model = model.map(Path::metadata).transpose()?;

        let (mut builder, folder) = (tempfile::Builder::new(), output.parent().unwrap_or(&output));
        builder.prefix("parallel_gzip-").suffix(".part");
        let part = match model {
            // Until it has the model's permissions, only its owner can read it.
            Some(_) => builder.tempfile_in(folder),
            None => builder.make_in(folder, |path| File::create_new(path)),
        };
        let part = match part {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(None),
            part => part?,
        };
        let draft = Self { part, output, model, may_overwrite, is_interrupted: Arc::default() };
        #[cfg(unix)]
        draft.remove_on_signal()?;
        Ok(Some(draft))
    }

    pub fn file(&mut self) -> &mut File {
        self.part.as_file_mut()
    }

    pub fn publish(self) -> io::Result<()> {
        // Ctrl-C also ends a program that feeds this one, which looks like the end of the input.
        if self.is_interrupted.load(SeqCst) {
            return Err(ErrorKind::Interrupted.into());
        }
        // Some file systems have no modes, and refuse this.
        _ = self.model.map(|model| copy_permissions(&model, self.part.as_file()));
        match self.may_overwrite {
            true => self.part.persist(self.output)?,
            false => self.part.persist_noclobber(self.output)?,
        };
        Ok(())
    }

    #[cfg(unix)]
    fn remove_on_signal(&self) -> io::Result<()> {
        use signal_hook::{flag, iterator::Signals, low_level};
        let ending = crate::signals::ending();
        let (mut signals, part) = (Signals::new(&ending)?, self.part.path().to_owned());
        for signal in ending {
            flag::register(signal, self.is_interrupted.clone())?;
        }
        std::thread::spawn(move || {
            let signal = signals.forever().next();
            _ = std::fs::remove_file(part);
            signal.map(low_level::emulate_default_handler)
        });
        Ok(())
    }
}

#[cfg(unix)]
fn copy_permissions(model: &Metadata, file: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    // What the model's group may do must not pass to another group.
    let kept = if fchown(file, None, Some(model.gid())).is_ok() { 0o777 } else { 0o707 };
    file.set_permissions(PermissionsExt::from_mode(model.mode() & kept))
}

#[cfg(not(unix))]
fn copy_permissions(model: &Metadata, file: &File) -> io::Result<()> {
    file.set_permissions(model.permissions())
}
