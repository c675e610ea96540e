//! Runs the examples as a user would.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use tokio::process::Command;

/// Builds the examples first, since `cargo test --test NAME` does not.
pub fn example(name: &str, folder: &Path, arguments: &str) -> Command {
    static BUILT: OnceLock<Vec<PathBuf>> = OnceLock::new();
    let built = BUILT.get_or_init(|| {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        // The packages and features of the README's test command, so that nothing is compiled twice.
        cargo.args(["build", "--message-format=json", "--workspace", "--all-features", "--examples"]);
        // Build scripts watch these, and would run again here and once more for the next test run.
        for (name, _) in std::env::vars_os() {
            if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                cargo.env_remove(name);
            }
        }
        let output = cargo.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
        messages.filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from)).collect()
    });
    let mut command = Command::new(built.iter().find(|path| path.ends_with(name)).unwrap());
    command.args(arguments.split_whitespace()).current_dir(folder).kill_on_drop(true);
    command
}

/// What it printed: to stdout if it succeeded, else to stderr.
pub async fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}
