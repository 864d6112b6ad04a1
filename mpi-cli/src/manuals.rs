//! Man pages and shell completions, made from the definitions that parse the command line.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::{Keel, compiler, run};

#[derive(clap::Args)]
pub struct Args {
    /// An installation's `share` folder.
    share: PathBuf,
}

pub fn run(Args { share }: Args) -> anyhow::Result<ExitCode> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(Keel::command(), &pages)?;
    let launchers = run::NAMES.map(|name| run::Args::command().name(name));
    for command in
        compiler::WRAPPERS.map(|(name, _)| compiler::manual(name)).iter().chain(&launchers)
    {
        Man::new(command.clone()).generate_to(&pages)?;
    }

    for mut command in [Keel::command()].into_iter().chain(launchers) {
        let name = command.get_name().to_owned();
        for (shell, file) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/vendor-completions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            let (path, mut script) = (share.join(file), Vec::new());
            clap_complete::generate(shell, &mut command, &name, &mut script);
            fs::create_dir_all(path.parent().unwrap_or(&share))?;
            fs::write(path, script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
