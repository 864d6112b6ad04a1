//! Man pages and shell completions, made from the definitions that parse the command line.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// An installation's `share` folder.
    share: PathBuf,
}

pub fn run(Args { share }: Args) -> anyhow::Result<ExitCode> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(crate::Keel::command(), &pages)?;

    for (shell, file) in [
        (Shell::Bash, "bash-completion/completions/keel"),
        (Shell::Zsh, "zsh/vendor-completions/_keel"),
        (Shell::Fish, "fish/vendor_completions.d/keel.fish"),
    ] {
        let (path, mut script) = (share.join(file), Vec::new());
        clap_complete::generate(shell, &mut crate::Keel::command(), "keel", &mut script);
        fs::create_dir_all(path.parent().unwrap_or(&share))?;
        fs::write(path, script)?;
    }
    Ok(ExitCode::SUCCESS)
}
