//! Programs and libraries of the system that a check needs.

use xshell::Shell;

pub struct Tool<'a> {
    /// A command that succeeds if the tool is there.
    pub probe: &'a [&'a str],
    pub install: &'a str,
}

pub const HWLOC: Tool = Tool {
    probe: &["pkg-config", "--exists", "hwloc >= 2.5", "libudev"],
    install: "apt install pkg-config libhwloc-dev libudev-dev",
};

impl Tool<'_> {
    pub fn require(&self, sh: &Shell) -> Result<(), String> {
        let answer = sh.cmd(self.probe[0]).args(&self.probe[1..]).quiet().output();
        answer.map(drop).map_err(|_| format!("a tool is missing; `{}` installs it", self.install))
    }
}
