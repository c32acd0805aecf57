//! `duplicate_files`, on trees with links, loops and files that cannot be read.

use std::fs;
use std::process::Command;

use concrt_testing::watchdog;

use crate::support::{Folder, assert_fails_with, example, output_of};

fn search(folder: &Folder) -> Command {
    let mut command = example("duplicate_files");
    command.current_dir(folder.path());
    command
}

#[test]
fn equal_files_are_grouped_once_and_the_largest_come_first() {
    let _watchdog = watchdog();
    let folder = Folder::new();
    fs::create_dir_all(folder.join("sub/deep")).unwrap();
    let large = "x".repeat(3 << 20);
    let files = [
        ("a", "same"),
        ("sub/deep/b", "same"),
        ("c", "size"),
        ("empty", ""),
        ("sub/empty", ""),
        ("large", &large),
        ("sub/large", &large),
        ("other", &(large[1..].to_owned() + "y")),
    ];
    for (name, text) in files {
        folder.write(name, text);
    }
    let output = String::from_utf8(output_of(search(&folder).args([".", "sub"]))).unwrap();
    assert_eq!(output.replace('\\', "/"), "large\nsub/large\n\na\nsub/deep/b\n\n");
    assert_fails_with(search(&folder).arg("missing"), r#""missing""#);
}

#[test]
#[cfg(target_os = "linux")]
fn loops_and_unreadable_files_are_reported_and_a_link_is_no_duplicate() {
    use std::os::unix::fs::symlink;

    let _watchdog = watchdog();
    let folder = Folder::new();
    for name in ["left", "right"] {
        fs::create_dir(folder.join(name)).unwrap();
    }
    folder.write("left/file", "same");
    folder.write("new\nline", "same");
    let links = [
        ("..", "left/up"),
        ("../right", "left/across"),
        ("../left", "right/back"),
        ("itself", "itself"),
        ("nowhere", "broken"),
        ("left/file", "alias"),
        // Even root cannot read these files, which have the same size.
        ("/sys/bus/platform/uevent", "write-only"),
        ("/sys/bus/cpu/uevent", "write-only too"),
    ];
    for (target, link) in links {
        symlink(target, folder.join(link)).unwrap();
    }
    assert!(Command::new("mkfifo").arg(folder.join("pipe")).status().unwrap().success());

    let output = search(&folder).output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(0), &b"left/file\n\"new\\nline\"\n\n"[..])
    );
    let problems = String::from_utf8(output.stderr).unwrap();
    let expected = [
        r#"up": the link closes a loop"#,
        r#"back": the link closes a loop"#,
        r#"itself": Too many levels"#,
        r#"broken": No such file"#,
    ];
    concrt_testing::assert_says(&problems, &expected);
    assert!(problems.contains("uevent\": ") || problems.contains("write-only\": "), "{problems}");
}

#[test]
#[cfg(unix)]
fn links_that_form_a_trillion_paths_are_walked_at_once_and_a_problem_is_reported_once() {
    use std::os::unix::fs::symlink;

    let _watchdog = watchdog();
    let folder = Folder::new();
    for level in 0..=40 {
        fs::create_dir(folder.join(&level.to_string())).unwrap();
        for name in ["a", "b"] {
            symlink(format!("../{}", level + 1), folder.join(&format!("{level}/{name}"))).unwrap();
        }
    }
    let output = search(&folder).output().unwrap();
    let problems = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), problems.lines().count()), (Some(0), 2), "{problems}");
}

#[test]
#[cfg(target_os = "linux")]
fn ctrl_c_ends_it_in_the_middle_of_a_huge_file() {
    use std::process::Stdio;

    let _watchdog = watchdog();
    let folder = Folder::new();
    for name in ["a", "b"] {
        fs::File::create(folder.join(name)).unwrap().set_len(1 << 40).unwrap();
    }
    let job = search(&folder).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    concrt_testing::eventually(|| {
        let mut open = fs::read_dir(format!("/proc/{}/fd", job.id())).unwrap().flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|path| path.ends_with("a")))
    });
    concrt_testing::signal(&job, "INT");
    let output = job.wait_with_output().unwrap();
    crate::support::assert_reports_failure(&output, "interrupted");
    assert!(output.stdout.is_empty());
}
