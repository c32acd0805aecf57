//! The examples that read users' files.

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use concrt_testing::watchdog;
use support::example;
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    fn email(&self, text: impl AsRef<[u8]>, dictionary: impl AsRef<[u8]>) -> Command {
        let mut command = example("email_pipeline");
        command
            .arg(self.file("text", text))
            .arg("--dictionary")
            .arg(self.file("dictionary", dictionary));
        command
    }
}

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    output.stdout
}

#[track_caller]
fn fails_with(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && error.lines().count() == 1 && error.contains(cause),
        "{error}"
    );
}

fn piped(name: &str) -> Child {
    example(name)
        .arg("-")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn the_built_in_message_is_censored() {
    let _watchdog = watchdog();
    assert_eq!(
        output(&mut example("email_pipeline")),
        b"DEAR TEAM,\n\nTHE DEAR PRINTER IS ON FIRE AGAIN. WHAT THE DICKENS?\n"
    );
}

#[test]
fn case_and_punctuation_are_ignored_and_everything_else_comes_out_as_it_went_in() {
    let (_watchdog, folder) = (watchdog(), Folder::new());
    let dictionary = "\u{feff}\r\nDarn = dear me\r\n\r\nschei\u{df}e=mist\rчёрт=ой\r\ngone=\r\n";
    let text = "\u{feff}\"dARN!\"\t darned\r\n\r\n«Чёрт»,\u{3000}SCHEISSE  (gone) 你好 darn";
    let expected = "\"DEAR ME!\"\t DARNED\r\n\r\n«ОЙ»,\u{3000}MIST  () 你好 DEAR ME";
    assert_eq!(String::from_utf8(output(&mut folder.email(text, dictionary))).unwrap(), expected);
    assert_eq!(output(&mut folder.email("", "")), b"");

    let long = "x".repeat(4096) + "darn darn";
    assert_eq!(
        output(&mut folder.email(long, "darn=dear")),
        ("X".repeat(4096) + "DARN DEAR").as_bytes()
    );
}

#[test]
fn bad_input_gives_one_line_that_names_the_cause() {
    let (_watchdog, folder) = (watchdog(), Folder::new());
    fails_with(example("email_pipeline").arg("no\nsuch"), r#""no\nsuch""#);
    fails_with(example("email_pipeline").arg(folder.0.path()), "directory");
    fails_with(&mut folder.email(b"caf\xe9 au lait", ""), "UTF-8");
    fails_with(&mut folder.email(b"cut \xe4\xbd", ""), "UTF-8");
    fails_with(&mut folder.email("", b"caf\xe9=x"), "UTF-8");
    for line in ["no sign", "=x", "two words=x"] {
        fails_with(&mut folder.email("", format!("a=b\n\n{line}\n")), "line 3");
    }
    fails_with(
        folder.email("keep", "").arg("--output").arg(folder.0.path().join("text")),
        "overwrite",
    );
    assert_eq!(std::fs::read(folder.0.path().join("text")).unwrap(), b"keep");
    if cfg!(target_os = "linux") {
        fails_with(
            folder.email("word ".repeat(100_000), "").args(["--output", "/dev/full"]),
            "No space",
        );
        fails_with(
            example("parallel_gzip").arg(folder.file("data", "x")).args(["--output", "/dev/full"]),
            "No space",
        );
    }
}

#[test]
fn output_begins_before_input_ends_and_a_closed_pipe_ends_it_quietly() {
    let (_watchdog, mut child) = (watchdog(), piped("email_pipeline"));
    let (mut input, mut results) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    input.write_all(b"oh darn\n").unwrap();
    assert_eq!(results.next().unwrap().unwrap(), "OH DEAR");
    drop(results);
    while input.write_all(b"more\n").is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn memory_is_flat_even_without_line_ends_or_spaces() {
    let _watchdog = watchdog();
    for (name, piece, megabytes) in [
        ("email_pipeline", "word ", 2),
        ("email_pipeline", "wordy", 20),
        ("parallel_gzip", "\0\0\0\0\0", 60),
    ] {
        let mut child = piped(name);
        let (mut input, mut results) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let reader =
            std::thread::spawn(move || std::io::copy(&mut results, &mut std::io::sink()).unwrap());
        (0..megabytes).for_each(|_| input.write_all(piece.repeat(200_000).as_bytes()).unwrap());
        let peak: usize = concrt_testing::status_of(format!("/proc/{}", child.id()), "VmHWM")
            .unwrap()
            .trim_end_matches(" kB")
            .parse()
            .unwrap();
        drop(input);
        let limit = if name == "email_pipeline" {
            20_000
        } else {
            20_000 + 8000 * concrt::resource::budget()
        };
        assert!(
            child.wait().unwrap().success() && reader.join().unwrap() > 0 && peak < limit,
            "{name}: {peak} kB"
        );
    }
}

#[test]
fn gzip_restores_what_was_compressed() {
    let (_watchdog, folder) = (watchdog(), Folder::new());
    for size in [0, 1, 1 << 20, 2_500_000] {
        let data: Vec<u8> = (0..size).map(|n: u32| (n.wrapping_mul(n) >> 9) as u8).collect();
        let path = folder.file(&format!("a file.{size}"), &data);
        output(example("parallel_gzip").arg(&path));
        let mut restored = Vec::new();
        let compressed = std::fs::File::open(path.with_added_extension("gz")).unwrap();
        flate2::read::MultiGzDecoder::new(compressed).read_to_end(&mut restored).unwrap();
        assert!(restored == data);
        if cfg!(unix) {
            assert!(
                output(Command::new("gzip").arg("-dc").arg(path.with_added_extension("gz")))
                    == data
            );
        }
        fails_with(example("parallel_gzip").arg(&path), "exists");
    }
    let partial = folder.0.path().join("partial.gz");
    fails_with(
        example("parallel_gzip").arg(folder.0.path()).arg("--output").arg(&partial),
        "directory",
    );
    let names = std::fs::read_dir(&folder.0).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.count(), 8, "only the four files and their results are there");
}

/// Starts `parallel_gzip` by `env` with this `option`, and waits until it has written a part.
#[cfg(target_os = "linux")]
fn gzip_under_way(option: &str, output: &std::path::Path) -> concrt_testing::nats::Running {
    let mut command = Command::new("env");
    command.arg(option).arg(example("parallel_gzip").get_program()).args(["-", "--output"]);
    let mut child = command.arg(output).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(&vec![0; 3 << 20]).unwrap();
    concrt_testing::eventually(|| {
        let mut files = std::fs::read_dir(output.parent().unwrap()).unwrap();
        files.any(|file| std::fs::read(file.unwrap().path()).unwrap().starts_with(b"\x1f\x8b"))
    });
    concrt_testing::nats::Running(child)
}

#[test]
#[cfg(target_os = "linux")]
fn gzip_that_is_interrupted_leaves_only_the_old_output() {
    let (_watchdog, folder) = (watchdog(), Folder::new());
    let old = folder.file("old.gz", "the old one");
    for signal in ["INT", "TERM", "HUP"] {
        let mut running = gzip_under_way("--default-signal", &old);
        let _open = running.0.stdin.take();
        running.signal(signal);
        assert_eq!(running.0.wait().unwrap().code(), None);
        assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 1, "{signal}");
        assert_eq!(std::fs::read(&old).unwrap(), b"the old one");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn gzip_under_nohup_outlasts_a_hangup() {
    let (_watchdog, folder) = (watchdog(), Folder::new());
    let output = folder.file("old.gz", "the old one");
    let mut running = gzip_under_way("--ignore-signal=HUP", &output);
    running.signal("HUP");
    assert!(running.0.wait().unwrap().success());
    assert!(std::fs::read(output).unwrap().starts_with(b"\x1f\x8b"));
}

#[test]
#[cfg(unix)]
fn gzip_gives_its_output_the_mode_of_its_input() {
    use std::os::unix::fs::PermissionsExt;
    let (_watchdog, folder) = (watchdog(), Folder::new());
    for mode in [0o600, 0o640, 0o444, 0o4755] {
        let path = folder.file(&mode.to_string(), "a secret");
        std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        output(example("parallel_gzip").current_dir(&folder.0).arg(mode.to_string()));
        let permissions = path.with_added_extension("gz").metadata().unwrap().permissions();
        assert_eq!(permissions.mode() & 0o7777, mode & 0o777);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn gzip_writes_through_a_link_and_into_a_file_that_its_caller_has_open() {
    let (_watchdog, folder) = (watchdog(), Folder::new());
    let (input, held) = (folder.file("input", "text"), folder.file("held", ""));
    let compress_to = |path: &std::path::Path| {
        let stdout = std::fs::File::options().write(true).open(&held).unwrap();
        output(example("parallel_gzip").arg(&input).arg("--output").arg(path).stdout(stdout));
    };
    let mut open = std::fs::File::open(&held).unwrap();
    compress_to("/proc/self/fd/1".as_ref());
    let mut result = Vec::new();
    std::io::Read::read_to_end(&mut open, &mut result).unwrap();
    assert!(result.starts_with(b"\x1f\x8b"));

    let [link, target] = ["link", "target"].map(|name| folder.0.path().join(name));
    std::os::unix::fs::symlink(&target, &link).unwrap();
    // The first time it leads nowhere.
    for _ in 0..2 {
        compress_to(&link);
        assert!(link.is_symlink() && std::fs::read(&target).unwrap() == result);
        std::fs::write(&target, "").unwrap();
    }
}
