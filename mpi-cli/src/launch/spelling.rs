//! Turns the one-dash long flags of other launchers into what clap parses.

use std::ffi::OsString;

use clap::Command;

/// Rewrites `-np` as `--np`, and `-env A=1` as `--env A 1`. Values stay as they are, and so does
/// everything from the program on, if `command` ends in one.
pub fn respell(command: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let ends_in_program = command.get_positionals().any(|last| last.is_trailing_var_arg_set());
    let (mut words, mut respelt) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let flag = text.trim_start_matches('-');
        if flag.is_empty() || flag.len() == text.len() {
            let is_last = ends_in_program || word == "--";
            respelt.push(word);
            if is_last {
                break;
            }
            continue;
        }
        let name = flag.split('=').next().unwrap_or(flag);
        // `-n4` is a short flag with its value. `-foo` must not become `-f oo`.
        let is_short = name.chars().skip(1).all(|character| character.is_ascii_digit());
        respelt.push(if is_short { format!("-{flag}") } else { format!("--{flag}") }.into());

        let mut values = if name == flag { values_of(command, name) } else { 0 };
        if matches!(name, "env" | "genv") && values > 0 {
            let Some(first) = words.next() else { break };
            let (name, value) = super::environment::split(&first);
            values = usize::from(value.is_none());
            respelt.extend([name].into_iter().chain(value));
        }
        respelt.extend(words.by_ref().take(values));
    }
    respelt.extend(words);
    respelt
}

fn values_of(command: &Command, name: &str) -> usize {
    let argument = command.get_arguments().find(|argument| {
        let longs = argument.get_all_aliases().into_iter().flatten().chain(argument.get_long());
        let shorts =
            argument.get_all_short_aliases().into_iter().flatten().chain(argument.get_short());
        longs.map(String::from).chain(shorts.map(String::from)).any(|known| known == name)
    });
    let takes_values = argument.filter(|argument| argument.get_action().takes_values());
    takes_values.map_or(0, |argument| argument.get_num_args().map_or(1, |range| range.min_values()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Args;

    fn respelt(line: &str) -> String {
        let command = crate::run::Args::augment_args(Command::new("mpiexec"));
        let words = respell(&command, line.split(' ').map(OsString::from));
        words.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn long_flags_get_two_dashes_up_to_the_program() {
        assert_eq!(respelt("-np 2 -verbose a.out -np 3"), "--np 2 --verbose a.out -np 3");
        assert_eq!(respelt("--n 2 -n4 -foo a.out"), "-n 2 -n4 --foo a.out");
    }

    #[test]
    fn values_that_look_like_flags_are_left_alone() {
        assert_eq!(respelt("-env A -np -ppn 2 x"), "--env A -np --ppn 2 x");
        assert_eq!(respelt("-genv A=b=c -ppn 2 x"), "--genv A b=c --ppn 2 x");
    }
}
